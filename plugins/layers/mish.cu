#include "common.cuh"

constexpr int PACKS = 2;  // a thread keeps two loads in flight

// With e = exp(x), tanh(softplus(x)) is n / (n + 2) for n = e (e + 2), and tanh(x) is the same
// for n = e e - 1. The ratio is 1 long before x reaches 20, so the clamp only prevents overflow.
__device__ inline float activate(float x, float threshold) {
  float e = __expf(fminf(x, 20.0f));
  float n = fmaf(e, e, x > threshold ? -1.0f : e + e);
  return x * __fdividef(n, n + 2.0f);
}

extern "C" __global__ void mish(const T* x, T* y, i64 size, float threshold) {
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
