// Darknet's resize and letterbox, and the network's layout, in one pass. See imaging/resize.py.
#include "slot.cuh"

struct Tap {
  int near, far;
  float weight;  // of the far one

  __device__ Tap(int i, int count, int size) {
    float place = i == count - 1 ? size - 1 : __fmul_rn(i, (float)(size - 1) / (count - 1));
    near = min((int)place, size - 1);
    far = min(near + 1, size - 1);
    weight = place - near;
  }
  __device__ float mix(float a, float b) const { return a + weight * (b - a); }
};

__device__ inline void sample(const Slot& slot, int x, int y, int width, int height, int channels,
                              float (&value)[3]) {
  if (!slot.channels) {
#pragma unroll
    for (int c = 0; c < 3; ++c)
      if (c < channels) value[c] = ((const float*)slot.source)[((i64)c * height + y) * width + x];
    return;
  }
  x -= (width - slot.inner_width) / 2;
  y -= (height - slot.inner_height) / 2;
  value[0] = value[1] = value[2] = 0.5f;
  if (x < 0 || y < 0 || x >= slot.inner_width || y >= slot.inner_height) return;
  Tap across(x, slot.inner_width, slot.width), down(y, slot.inner_height, slot.height);
  auto upper = (const unsigned char*)slot.source + (i64)down.near * slot.row_step;
  auto lower = (const unsigned char*)slot.source + (i64)down.far * slot.row_step;
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    int channel = slot.channels == 1 ? 0 : c;
    int left = across.near * slot.pixel_step + channel, right = across.far * slot.pixel_step + channel;
    value[c] = down.mix(across.mix(upper[left], upper[right]), across.mix(lower[left], lower[right]));
    value[c] *= 1.0f / 255;
  }
  if (channels == 1) value[0] = 0.299f * value[0] + 0.587f * value[1] + 0.114f * value[2];
}

extern "C" __global__ void resize(const Slot* slots, T* input, i64 width, i64 height, i64 channels) {
  Slot slot = slots[blockIdx.y];
  int i = thread_index(), area = width * height;
  if (!slot.source || i >= area) return;
  float value[3];
  sample(slot, i % (int)width, i / (int)width, width, height, channels, value);
#pragma unroll
  for (int c = 0; c < 3; ++c)
    if (c < channels) input[(blockIdx.y * channels + c) * area + i] = value[c];
}

// Notes the GPU's clock, in nanoseconds, between two stages.
extern "C" __global__ void stamp(u64* time) { asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*time)); }
