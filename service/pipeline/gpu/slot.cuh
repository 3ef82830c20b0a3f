#include "common.cuh"

// One picture of a batch, with its request's settings. `SLOT` in lane.py writes it.
struct Slot {
  const void* source;  // RGB bytes, or FP32 planes that the CPU has resized; null if unused
  int pitch;           // bytes a row; 0 for planes
  int width, height;
  int inner_width, inner_height;  // what it takes up in the network's input
  int limit;                      // of detections
  int filtered;                   // only the classes in this slot's mask count
  float confidence, iou;
};
