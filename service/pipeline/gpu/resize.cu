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

struct Rgb {
  float at[3];  // from 0 to 255
};

__device__ inline float clip(float level) { return fminf(fmaxf(level, 0.0f), 255.0f); }

// As in FFmpeg's conversion on the CPU, 2 x 2 pixels share their chroma, with no smoothing.
__device__ inline Rgb from_video(const Slot& slot, float luma, int x, int y) {
  auto chroma = slot.chroma + (i64)((slot.top + y) / 2) * slot.row_step + (slot.left + x) / 2 * 2;
  float cb = chroma[0] - 128, cr = chroma[1] - 128;
  if (!slot.full_range) {
    luma = (luma - 16) * (255.0f / 219);
    cb *= 255.0f / 224;
    cr *= 255.0f / 224;
  }
  float red = luma + 2 * (1 - slot.red_share) * cr, blue = luma + 2 * (1 - slot.blue_share) * cb;
  float green_share = 1 - slot.red_share - slot.blue_share;
  float green = (luma - slot.red_share * red - slot.blue_share * blue) / green_share;
  return {clip(red), clip(green), clip(blue)};
}

__device__ inline Rgb pixel(const Slot& slot, int x, int y) {
  auto bytes = (const unsigned char*)slot.source + (i64)y * slot.row_step + x * slot.pixel_step;
  float first = bytes[0];
  if (slot.channels == 3) return {first, (float)bytes[1], (float)bytes[2]};
  return slot.chroma ? from_video(slot, first, x, y) : Rgb{first, first, first};
}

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
  Rgb upper_left = pixel(slot, across.near, down.near), upper_right = pixel(slot, across.far, down.near);
  Rgb lower_left = pixel(slot, across.near, down.far), lower_right = pixel(slot, across.far, down.far);
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    value[c] = down.mix(across.mix(upper_left.at[c], upper_right.at[c]),
                        across.mix(lower_left.at[c], lower_right.at[c]));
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
