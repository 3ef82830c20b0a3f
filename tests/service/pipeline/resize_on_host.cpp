// Runs the resize kernel's threads one after the other, on the CPU.
#include <algorithm>
#include <cmath>

#define __device__
#define __global__ inline
#define ELEMENT float
using std::min;
struct { int x, y; } blockIdx, blockDim = {1, 1}, threadIdx;
inline float __fmul_rn(float a, float b) { return a * b; }

#include "resize.cu"

extern "C" int slot_bytes() { return sizeof(Slot); }

extern "C" void run(const Slot* slots, int batch, float* input, int width, int height, int channels) {
  for (blockIdx.y = 0; blockIdx.y < batch; ++blockIdx.y)
    for (blockIdx.x = 0; blockIdx.x < width * height; ++blockIdx.x)
      resize(slots, input, width, height, channels);
}
