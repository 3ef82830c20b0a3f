// A model's resize and letterbox, and the network's layout, in one pass. See imaging/resize.py.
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
  bool is_turned = slot.row_step == 1 || slot.row_step == -1;
  int column = slot.left + (is_turned ? y * slot.row_step : x * slot.pixel_step);
  int down = is_turned ? x : y, step = is_turned ? slot.pixel_step : slot.row_step;
  int row = slot.top + (step < 0 ? -down : down);
  auto chroma = slot.chroma + (i64)(row / 2) * (step < 0 ? -step : step) + column / 2 * 2;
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

// Each sampling gives the colour, in 0..1, of a pixel of the resized picture.
struct DarknetSampling {
  __device__ static Rgb at(const Slot& slot, int x, int y) {
    Tap across(x, slot.inner_width, slot.width), down(y, slot.inner_height, slot.height);
    Rgb upper_left = pixel(slot, across.near, down.near), upper_right = pixel(slot, across.far, down.near);
    Rgb lower_left = pixel(slot, across.near, down.far), lower_right = pixel(slot, across.far, down.far);
    Rgb value;
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      value.at[c] = down.mix(across.mix(upper_left.at[c], upper_right.at[c]),
                             across.mix(lower_left.at[c], lower_right.at[c]));
      value.at[c] *= 1.0f / 255;
    }
    return value;
  }
};

// From one pixel's centre to another's, with weights in 2048ths.
struct CentredTap {
  int near, far, near_weight, far_weight;

  __device__ CentredTap(int i, int count, int size) {
    float place = (float)((2 * i + 1) * (i64)size - count) / (2 * count), whole = floorf(place);
    near = max((int)whole, 0);
    far = min((int)whole + 1, size - 1);
    far_weight = rintf((place - whole) * 2048);
    near_weight = 2048 - far_weight;
  }
  __device__ int mix(float a, float b) const { return (int)rintf(a) * near_weight + (int)rintf(b) * far_weight; }
};

// It rounds where OpenCV does for 8 bits, as that moves a score by up to 0.015.
struct OpenCvSampling {
  __device__ static Rgb at(const Slot& slot, int x, int y) {
    CentredTap across(x, slot.inner_width, slot.width), down(y, slot.inner_height, slot.height);
    Rgb upper_left = pixel(slot, across.near, down.near), upper_right = pixel(slot, across.far, down.near);
    Rgb lower_left = pixel(slot, across.near, down.far), lower_right = pixel(slot, across.far, down.far);
    Rgb value;
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      int upper = across.mix(upper_left.at[c], upper_right.at[c]) >> 4;
      int lower = across.mix(lower_left.at[c], lower_right.at[c]) >> 4;
      int level = ((upper * down.near_weight >> 16) + (lower * down.far_weight >> 16) + 2) >> 2;
      value.at[c] = level * (1.0f / 255);
    }
    return value;
  }
};

template <class Sampling>
__device__ inline Rgb sample(const Slot& slot, int x, int y, int width, int height, int channels, float padding) {
  Rgb value{padding, padding, padding};
  if (!slot.channels) {
#pragma unroll
    for (int c = 0; c < 3; ++c)
      if (c < channels) value.at[c] = ((const float*)slot.source)[((i64)c * height + y) * width + x];
    return value;
  }
  x -= slot.inner_left;
  y -= slot.inner_top;
  if (x < 0 || y < 0 || x >= slot.inner_width || y >= slot.inner_height) return value;
  value = Sampling::at(slot, x, y);
  if (channels == 1) value.at[0] = 0.299f * value.at[0] + 0.587f * value.at[1] + 0.114f * value.at[2];
  return value;
}

template <class Sampling>
__device__ inline void resize(const Slot* slots, T* input, i64 width, i64 height, i64 channels, float padding) {
  Slot slot = slots[blockIdx.y];
  int i = thread_index(), area = width * height;
  if (!slot.source || i >= area) return;
  Rgb value = sample<Sampling>(slot, i % (int)width, i / (int)width, width, height, channels, padding);
#pragma unroll
  for (int c = 0; c < 3; ++c)
    if (c < channels) input[(blockIdx.y * channels + c) * area + i] = value.at[c];
}

extern "C" __global__ void resize_darknet(const Slot* slots, T* input, i64 width, i64 height, i64 channels,
                                          float padding) {
  resize<DarknetSampling>(slots, input, width, height, channels, padding);
}

extern "C" __global__ void resize_opencv(const Slot* slots, T* input, i64 width, i64 height, i64 channels,
                                         float padding) {
  resize<OpenCvSampling>(slots, input, width, height, channels, padding);
}

// Notes the GPU's clock, in nanoseconds, between two stages.
extern "C" __global__ void stamp(u64* time) { asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*time)); }
