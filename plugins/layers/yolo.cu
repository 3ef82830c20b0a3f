#include "common.cuh"

constexpr int CELLS = 32;    // a block decodes this many neighbouring cells of one anchor
constexpr int ENTRIES = 96;  // and holds this many of each cell's values at a time

// The part of a head that one block works on.
struct Tile {
  const T* x;  // the first cell's first value
  i64 row;     // the first cell's row in the output
  int area, first, count, width, height, cell_step, entry_step;
  float anchor[2], scale;
  bool squashed;  // the convolution in front has applied the sigmoid already

  __device__ Tile(const T* head, const float* anchors, int width, int height, int num_anchors,
                  int entries, float scale, bool squashed, int pitch)
      : area(width * height), width(width), height(height), scale(scale), squashed(squashed) {
    int tiles = (area + CELLS - 1) / CELLS, plane = blockIdx.x / tiles;
    first = blockIdx.x % tiles * CELLS;
    count = min(CELLS, area - first);
    cell_step = pitch ? pitch : 1, entry_step = pitch ? 1 : area;  // a pitch means channels last
    x = head + (i64)first * cell_step;
    x += pitch ? (i64)(plane / num_anchors) * area * pitch + plane % num_anchors * entries
               : (i64)plane * entries * area;
    row = (i64)plane * area + first;
    anchor[0] = anchors[plane % num_anchors * 2];
    anchor[1] = anchors[plane % num_anchors * 2 + 1];
  }

  __device__ float raw(int cell, int entry) const { return x[entry * entry_step + cell * cell_step]; }

  __device__ float squash(float t) const {
    return squashed ? t : __fdividef(1.0f, 1.0f + __expf(-t));
  }

  __device__ float side(int cell, int axis) const {
    float t = raw(cell, 2 + axis);
    return (squashed ? 4.0f * t * t : __expf(t > 20.0f ? 20.0f : t)) * (axis ? anchor[1] : anchor[0]);
  }

  // Left, top, width, height, objectness, then each class.
  __device__ float value(int cell, int entry) const {
    if (entry >= 4) return squash(raw(cell, entry));
    if (entry >= 2) return side(cell, entry - 2);
    float origin = entry ? (first + cell) / width : (first + cell) % width;
    float centre = origin + scale * squash(raw(cell, entry)) - 0.5f * (scale - 1.0f);
    return centre / (entry ? height : width) - 0.5f * side(cell, entry);
  }
};

// Reads along cells and writes along entries, through shared memory, so both are coalesced.
extern "C" __global__ void yolo_all(const T* x, float* y, const float* anchors, i64 width,
                                    i64 height, i64 num_anchors, i64 classes, float scale,
                                    i64 squashed, i64 pitch, const float* threshold) {
  __shared__ float values[CELLS][ENTRIES + 1];
  int entries = 5 + classes, lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  Tile tile(x, anchors, width, height, num_anchors, entries, scale, squashed, pitch);
  if (pitch) {  // the output's order is the input's already
    y += tile.row * entries;
    if (warp < 5 && lane < tile.count) values[lane][warp] = tile.value(lane, warp);
    __syncthreads();
    for (int cell = warp; cell < tile.count; cell += warps) {
      int wanted = threshold && values[cell][4] <= *threshold ? 5 : entries;
#pragma unroll 3
      for (int e = lane; e < wanted; e += 32)
        y[cell * entries + e] = e < 5 ? values[cell][e] : tile.squash(tile.raw(cell, e));
    }
    return;
  }
  for (int begin = 0; begin < entries; begin += ENTRIES) {
    int held = min(ENTRIES, entries - begin), box = begin ? 0 : 4;
    if (lane < tile.count) {
      if (warp < box) values[lane][warp] = tile.value(lane, warp);
#pragma unroll 4
      for (int e = box + warp; e < held; e += warps)
        values[lane][e] = tile.squash(tile.raw(lane, begin + e));
    }
    __syncthreads();
    for (int cell = warp; cell < tile.count; cell += warps)
      for (int e = lane; e < held; e += 32) y[(tile.row + cell) * entries + begin + e] = values[cell][e];
    __syncthreads();
  }
}

extern "C" __global__ void yolo_best(const T* x, float* y, const float* anchors, i64 width,
                                     i64 height, i64 num_anchors, i64 classes, float scale,
                                     i64 squashed, i64 pitch, const float*) {
  Tile tile(x, anchors, width, height, num_anchors, 5 + classes, scale, squashed, pitch);
  int cell = threadIdx.x, best = 0;
  if (cell >= tile.count) return;
  float highest = tile.raw(cell, 5);
#pragma unroll 8
  for (int c = 1; c < classes; ++c) {
    float t = tile.raw(cell, 5 + c);
    if (t > highest) highest = t, best = c;
  }
  float* row = y + (tile.row + cell) * 7;
#pragma unroll
  for (int entry = 0; entry < 5; ++entry) row[entry] = tile.value(cell, entry);
  row[5] = best;
  row[6] = tile.squash(highest);
}
