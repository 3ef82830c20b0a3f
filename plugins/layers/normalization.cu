#include "common.cuh"

// A count, a mean, and the sum of squared distances from that mean. Merging these stays accurate
// where a sum of squares would cancel, as for a plane of mean 100.
struct Moments {
  float count, mean, spread;

  __device__ void add(Moments other) {
    float total = count + other.count, step = other.mean - mean;
    float share = count == 0.0f ? 1.0f : __fdividef(other.count, total);
    spread += other.spread + step * count * share * step;
    mean += step * share;
    count = total;
  }
};

__device__ inline Moments merge_warp(Moments m) {
  for (int distance = 16; distance; distance /= 2)
    m.add({__shfl_down_sync(~0u, m.count, distance), __shfl_down_sync(~0u, m.mean, distance),
           __shfl_down_sync(~0u, m.spread, distance)});
  return m;
}

__device__ inline Moments merge_block(Moments m) {
  __shared__ Moments warps[33];
  m = merge_warp(m);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = m;
  __syncthreads();
  if (blockDim.x == 32) return warps[0];
  if (threadIdx.x < 32) {
    m = merge_warp(threadIdx.x < blockDim.x / 32 ? warps[threadIdx.x] : Moments{});
    if (threadIdx.x == 0) warps[32] = m;
  }
  __syncthreads();
  return warps[32];
}

// This block's part of its group: whole packs in [packed, rest), single values around them.
struct Part {
  i64 group;
  int begin, packed, rest, end;

  __device__ Part(const T* x, const T* y, i64 length) : group(blockIdx.x * length) {
    begin = length * blockIdx.y / gridDim.y;
    end = length * (blockIdx.y + 1) / gridDim.y;
    packed = packable(x, y) ? min(end, begin + (int)(-(group + begin) & (WIDTH - 1))) : end;
    rest = packed + (end - packed) / WIDTH * WIDTH;
  }
  __device__ int singles() const { return packed - begin + end - rest; }
  __device__ int single(int i) const { return begin + i < packed ? begin + i : begin + i - packed + rest; }
};

__device__ inline Moments measure(const T* x, Part part) {
  Moments m{};
  x += part.group;
  for (int i = threadIdx.x; i < part.singles(); i += blockDim.x) m.add({1.0f, x[part.single(i)], 0.0f});
#pragma unroll 4
  for (int i = part.packed + threadIdx.x * WIDTH; i < part.rest; i += blockDim.x * WIDTH) {
    Pack pack = *(const Pack*)(x + i);
    Moments own{WIDTH, 0.0f, 0.0f};
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) own.mean += pack.at[j];
    own.mean /= WIDTH;
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) own.spread += (pack.at[j] - own.mean) * (pack.at[j] - own.mean);
    m.add(own);
  }
  return m;
}

extern "C" __global__ void __launch_bounds__(1024)
    measure_parts(const T* x, T* y, i64 length, Moments* parts) {
  Moments m = merge_block(measure(x, Part(x, y, length)));
  if (threadIdx.x == 0) parts[blockIdx.x * gridDim.y + blockIdx.y] = m;
}

extern "C" __global__ void __launch_bounds__(1024)
    normalize(const T* x, T* y, i64 length, const Moments* parts, const void* scales,
              const void* biases, i64 affine_in_fp32, i64 groups, i64 plane_size, float epsilon) {
  Part part(x, y, length);
  Moments m{};
  if (gridDim.y == 1)
    m = measure(x, part);
  else
    for (int i = threadIdx.x; i < gridDim.y; i += blockDim.x) m.add(parts[blockIdx.x * gridDim.y + i]);
  m = merge_block(m);

  float inverse = rsqrtf(m.spread / m.count + epsilon);
  unsigned plane = plane_size, first_channel = blockIdx.x % (unsigned)groups * ((unsigned)length / plane);
  auto affine = [&](const void* values, unsigned channel) -> float {
    channel += first_channel;
    return affine_in_fp32 ? ((const float*)values)[channel] : (float)((const T*)values)[channel];
  };
  auto one = [&](float value, unsigned i) {
    return (value - m.mean) * inverse * affine(scales, i / plane) + affine(biases, i / plane);
  };
  x += part.group;
  y += part.group;
  for (int i = threadIdx.x; i < part.singles(); i += blockDim.x)
    y[part.single(i)] = one(x[part.single(i)], part.single(i));
  // Backwards, because what was read last is the likeliest to be in the cache still.
#pragma unroll 2
  for (int i = part.rest - (threadIdx.x + 1) * WIDTH; i >= part.packed; i -= blockDim.x * WIDTH) {
    Pack pack = *(const Pack*)(x + i);
    unsigned channel = i / plane;
    if (i + WIDTH <= (channel + 1) * plane) {
      float scale = inverse * affine(scales, channel), bias = affine(biases, channel);
#pragma unroll
      for (int j = 0; j < WIDTH; ++j) pack.at[j] = (pack.at[j] - m.mean) * scale + bias;
    } else {
#pragma unroll
      for (int j = 0; j < WIDTH; ++j) pack.at[j] = one(pack.at[j], i + j);
    }
    *(Pack*)(y + i) = pack;
  }
}
