#include "common.cuh"
#include "mish.cuh"

constexpr int PACKS = 2;  // a thread keeps two loads in flight

// Above the threshold softplus(x) counts as x, and tanh(x) is 2 sigmoid(2 x) - 1.
__device__ inline float activate(float x, float threshold) {
  return x > threshold ? x * (2.0f * sigmoid(2.0f * x) - 1.0f) : mish(x);
}

extern "C" __global__ void apply_mish(const T* x, T* y, i64 size, float threshold) {
  i64 span = (i64)blockDim.x * PACKS * WIDTH, begin = blockIdx.x * span;
  if (begin + span > size || !packable(x, y)) {
    for (i64 i = begin + threadIdx.x; i < min(begin + span, size); i += blockDim.x)
      y[i] = activate(x[i], threshold);
    return;
  }
  Pack packs[PACKS];
#pragma unroll
  for (int p = 0; p < PACKS; ++p) packs[p] = ((const Pack*)(x + begin))[p * blockDim.x + threadIdx.x];
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) packs[p].at[i] = activate(packs[p].at[i], threshold);
    ((Pack*)(y + begin))[p * blockDim.x + threadIdx.x] = packs[p];
  }
}
