#include "common.cuh"

// One view of a batch, with its request's settings. records.py writes it.
struct Slot {
  const void* source;             // the view's top left pixel; null if the slot is unused
  int channels;                   // bytes a pixel; 0 for FP32 planes that the CPU has resized
  int pixel_step, row_step;       // bytes; negative in a mirrored picture
  int width, height;
  // `Placement` in imaging/resize.py: where it lies in the network's input.
  int inner_left, inner_top, inner_width, inner_height;
  float origin_x, origin_y, span_x, span_y;
  int limit;                      // of detections
  int by_class;                   // each class has a threshold of its own, in this slot's row
  int agnostic;                   // a box suppresses those of other classes too
  float confidence;               // no class has a lower threshold
  float iou;

  // For a video frame, `source` is its luma, and these give its colours.
  const unsigned char* chroma;    // the whole frame's Cb and Cr; null for any other picture
  int left, top;                  // where `source` lies in the frame as it is stored
  int full_range;
  float red_share, blue_share;    // in the luma
};
