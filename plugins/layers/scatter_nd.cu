#include "common.cuh"

// A slice of the data is `steps` long: in packs if `packed`, and otherwise in single values.

__device__ inline i64 index_at(const void* indices, bool wide, i64 i) {
  return wide ? ((const i64*)indices)[i] : ((const int*)indices)[i];
}

__device__ inline i64 divide(i64 a, i64 b) { return (a | b) >> 32 ? a / b : (unsigned)a / (unsigned)b; }

__device__ inline void move(const T* from, i64 source, T* to, i64 target, bool packed) {
  if (packed)
    ((Pack*)to)[target] = ((const Pack*)from)[source];
  else
    to[target] = from[source];
}

// ONNX's form, onto a copy of the data. A negative index counts from the end.
extern "C" __global__ void scatter(i64 items, const void* indices, i64 wide, Shape shape, i64 depth,
                                   const T* updates, T* y, i64 steps, i64 packed) {
  i64 i = thread_index();
  if (i >= items) return;
  i64 update = divide(i, steps), slice = 0;
#pragma unroll
  for (int axis = 0; axis < 8; ++axis) {
    if (axis >= depth) break;
    i64 index = index_at(indices, wide, update * depth + axis);
    if (index < 0) index += shape.at[axis];
    if (index < 0 || index >= shape.at[axis]) return;
    slice = slice * shape.at[axis] + index;
  }
  move(updates, i, y, (slice - update) * steps + i, packed);
}

// The pillar form, onto zeros. Updates first claim their rows, so that duplicates cannot mix
// within a row. Only claimed entries of `owners` are read, so it needs no clearing.
__device__ inline i64 row_of(const void* indices, bool wide, i64 update, i64 per_sample, i64 rows) {
  i64 row = index_at(indices, wide, 2 * update + 1);
  return row >= 0 && row < rows ? divide(update, per_sample) * rows + row : -1;
}

extern "C" __global__ void claim_rows(i64 items, const void* indices, i64 wide, i64 per_sample,
                                      i64 rows, int* owners) {
  i64 i = thread_index(), row = i < items ? row_of(indices, wide, i, per_sample, rows) : -1;
  if (row >= 0) owners[row] = i;
}

extern "C" __global__ void fill_rows(i64 items, const void* indices, i64 wide, i64 per_sample,
                                     i64 rows, const int* owners, const T* updates, T* y,
                                     i64 steps, i64 packed) {
  i64 i = thread_index(), update = divide(i, steps);
  i64 row = i < items ? row_of(indices, wide, update, per_sample, rows) : -1;
  if (row >= 0 && owners[row] == update) move(updates, i, y, (row - update) * steps + i, packed);
}
