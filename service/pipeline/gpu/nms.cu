// Thresholding and NMS, with the same answers as imaging/nms.py.
#include "slot.cuh"

constexpr int BLOCK = 1024;  // threads in `suppress`, candidates in a round, and the most it keeps

struct Heads {
  Shape addresses, rows;
};

// A row of one picture, counting through all heads. Null past the last.
__device__ inline const float* find_row(const Heads& heads, int picture, i64 row, int entries) {
#pragma unroll
  for (int h = 0; h < 8; ++h) {
    if (row < heads.rows.at[h])
      return (const float*)heads.addresses.at[h] + (picture * heads.rows.at[h] + row) * entries;
    row -= heads.rows.at[h];
  }
  return nullptr;
}

__device__ inline bool is_likely(const float* row, const Slot& slot) {
  bool likely = row && row[4] > slot.confidence;
  for (int i = 0; likely && i < 4; ++i) likely = fabsf(row[i]) < 1e15f;
  return likely;
}

// A candidate's score, then its inverted position among all pairs of box and class. Keys are
// distinct, so their order is the same in every run.
__device__ inline u64 key_of(float score, unsigned position) {
  return (u64)__float_as_uint(fminf(score, 1.0f)) << 32 | ~position;
}

// Lists the key of each pair of box and class above its threshold.
extern "C" __global__ void collect(const Slot* slots, const float* thresholds, Shape addresses,
                                   Shape rows, i64 classes, u64* keys, int* counts, i64 capacity) {
  int picture = blockIdx.y, lane = threadIdx.x % 32;
  Slot slot = slots[picture];
  if (!slot.source) return;
  const float* own = find_row({addresses, rows}, picture, thread_index(), 5 + classes);
  bool likely = is_likely(own, slot);
  for (unsigned left = __ballot_sync(~0u, likely); left; left &= left - 1) {
    int owner = __ffs(left) - 1;
    auto row = (const float*)__shfl_sync(~0u, (u64)own, owner);
    unsigned position = (thread_index() - lane + owner) * classes;
    for (int c = lane; c - lane < classes; c += 32) {
      // A lane past the last class gets a score of 0, which exceeds no threshold.
      float score = c < classes ? row[4] * row[5 + c] : 0.0f;
      float threshold = c < classes && slot.by_class ? thresholds[picture * classes + c] : slot.confidence;
      unsigned passing = __ballot_sync(~0u, score > threshold);
      if (!passing) continue;
      int at = lane ? 0 : atomicAdd(counts + picture, __popc(passing));
      at = __shfl_sync(~0u, at, 0) + __popc(passing & ((1u << lane) - 1));
      if (score > threshold && at < capacity) keys[picture * capacity + at] = key_of(score, position + c);
    }
  }
}

// The same for a model whose boxes each stand only for their best class.
extern "C" __global__ void collect_best(const Slot* slots, const float* thresholds, Shape addresses,
                                        Shape rows, i64 classes, u64* keys, int* counts, i64 capacity) {
  int picture = blockIdx.y, best = 0;
  Slot slot = slots[picture];
  if (!slot.source) return;
  const float* row = find_row({addresses, rows}, picture, thread_index(), 5 + classes);
  if (!is_likely(row, slot)) return;
  float highest = 0.0f;
#pragma unroll 8
  for (int c = 0; c < classes; ++c)
    if (row[5 + c] > highest) highest = row[5 + c], best = c;
  float score = row[4] * highest;
  if (!(score > (slot.by_class ? thresholds[picture * classes + best] : slot.confidence))) return;
  int at = atomicAdd(counts + picture, 1);
  if (at < capacity) keys[picture * capacity + at] = key_of(score, thread_index() * classes + best);
}

// A bound that leaves from BLOCK / 2 to BLOCK keys between itself and `ceiling`: a radix select.
__device__ inline u64 next_floor(const u64* keys, int count, u64 ceiling) {
  __shared__ int histogram[256];
  u64 prefix = 0;
  int room = BLOCK;
  for (int shift = 56; shift >= 0; shift -= 8) {
    __syncthreads();
    if (threadIdx.x < 256) histogram[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += BLOCK) {
      u64 key = keys[i];
      if (key < ceiling && (key ^ prefix) >> shift < 256) atomicAdd(histogram + (key >> shift & 255), 1);
    }
    __syncthreads();
    int bin = 255;
    while (bin >= 0 && histogram[bin] <= room) room -= histogram[bin--];
    if (bin < 0 || room <= BLOCK / 2) return prefix + ((u64)(bin + 1) << shift);
    prefix += (u64)bin << shift;
  }
  return prefix;
}

// A bitonic sort, largest first. The values from `count` on are zeros.
__device__ inline void sort(u64* values, int count) {
  for (int run = 2; run < 2 * count; run *= 2)
    for (int gap = run / 2; gap; gap /= 2) {
      int i = threadIdx.x, j = i ^ gap;
      if (i < j && (values[i] < values[j]) == !(i & run)) {
        u64 held = values[i];
        values[i] = values[j], values[j] = held;
      }
      __syncthreads();
    }
}

// Corners are x, y, z, w. A negative beta means plain IoU.
__device__ inline float overlap(float4 a, float4 b, float beta) {
  float shared = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0.0f) * fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0.0f);
  float both = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - shared;
  float iou = both > 0.0f ? shared / both : 0.0f;
  if (beta < 0.0f || iou == 0.0f) return iou;
  float wide = fmaxf(a.z, b.z) - fminf(a.x, b.x), high = fmaxf(a.w, b.w) - fminf(a.y, b.y);
  float dx = (a.x + a.z - b.x - b.z) / 2, dy = (a.y + a.w - b.y - b.w) / 2;
  return iou - powf((dx * dx + dy * dy) / (wide * wide + high * high), beta);
}

// One block a picture goes down its candidates by score, a round at a time, until it has kept
// enough. It writes rows of class, score and corners, and their number, or -1 if they do not fit.
extern "C" __global__ void __launch_bounds__(BLOCK)
    suppress(const Slot* slots, Shape addresses, Shape rows, i64 classes, const u64* keys, int* counts,
             i64 capacity, i64 net_width, i64 net_height, float beta, float* results, int* sizes) {
  __shared__ u64 round[BLOCK];
  __shared__ float4 kept_box[BLOCK];
  __shared__ float kept_score[BLOCK];
  __shared__ int kept_class[BLOCK], taken;
  __shared__ unsigned living[BLOCK / 32];
  int picture = blockIdx.x, me = threadIdx.x, count = counts[picture], kept = 0;
  Slot slot = slots[picture];
  int most = min(slot.limit, BLOCK), left = count > capacity ? 0 : count;
  keys += picture * capacity;

  for (u64 ceiling = ~0ull; left > 0 && kept < most;) {
    u64 floor = left > BLOCK ? next_floor(keys, count, ceiling) : 0;
    round[me] = 0;
    if (me == 0) taken = 0;
    __syncthreads();
    for (int i = me; i < count; i += BLOCK)
      if (keys[i] >= floor && keys[i] < ceiling) round[atomicAdd(&taken, 1)] = keys[i];
    __syncthreads();
    int size = taken;
    sort(round, size);
    left -= size, ceiling = floor;

    bool alive = me < size;
    unsigned position = ~(unsigned)round[me];
    int own_class = position % (unsigned)classes;
    float4 box{};
    if (alive) {
      const float* row = find_row({addresses, rows}, picture, position / (unsigned)classes, 5 + classes);
      auto across = [&](float x) { return (x * net_width - slot.origin_x) / slot.span_x; };
      auto down = [&](float y) { return (y * net_height - slot.origin_y) / slot.span_y; };
      box = {across(row[0]), down(row[1]), across(row[0] + row[2]), down(row[1] + row[3])};
    }
    for (int checked = 0; kept < most; ++kept) {
      for (; alive && checked < kept; ++checked)
        if (slot.agnostic || kept_class[checked] == own_class)
          alive = !(overlap(kept_box[checked], box, beta) > slot.iou);
      unsigned votes = __ballot_sync(~0u, alive);
      if (me % 32 == 0) living[me / 32] = votes;
      __syncthreads();
      int warp = __ffs(__ballot_sync(~0u, living[me % 32] != 0)) - 1;
      if (warp >= 0 && me == warp * 32 + __ffs(living[warp]) - 1) {
        kept_box[kept] = box, kept_class[kept] = own_class, alive = false;
        kept_score[kept] = __uint_as_float(round[me] >> 32);
      }
      __syncthreads();
      if (warp < 0) break;
    }
  }

  for (int i = me; i < kept * 6; i += BLOCK) {
    int k = i / 6, column = i % 6;
    float value = column ? kept_score[k] : kept_class[k];
    if (column >= 2)
      value = __saturatef(((float*)kept_box)[4 * k + column - 2]) * (column % 2 ? slot.height : slot.width);
    results[picture * BLOCK * 6 + i] = value;
  }
  __syncthreads();
  if (me == 0) {
    sizes[picture] = count > capacity || (kept == BLOCK && slot.limit > BLOCK) ? -1 : kept;
    counts[picture] = 0;
  }
}
