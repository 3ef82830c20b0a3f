// What comes before and after the products of a chain in INT8. fp16.cuh has the same names.

using Sum = int;
using Eight = uint2;

struct Layer {
  const float* bias;
  Map output, shortcut, joined;
  const float *scales, *shortcut_factors, *factors;  // as planner/steps.py describes them
};

struct Values {
  Eight at[4][2];  // for each 32 channels, for each row
};

// The sums are whole numbers, and get their bias at the end.
template <int COUNT>
__device__ inline void start_sums(int (&sums)[COUNT], const float*) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) sums[i] = 0;
  pin(sums);
}

struct Four {
  float at[4];
};

// Volatile, or the compiler would keep every link's vectors in registers from tile to tile.
__device__ inline Four load_four(const float* address) {
  Four four;
  asm volatile("ld.global.ca.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(four.at[0]), "=f"(four.at[1]), "=f"(four.at[2]), "=f"(four.at[3]) : "l"(address));
  return four;
}

// The nearest levels, from -128 to 127. Each instruction shifts two more in from the right.
__device__ inline unsigned to_int8(Four four) {
  unsigned packed = 0;
#pragma unroll
  for (int i = 2; i >= 0; i -= 2)
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(packed) : "r"(__float2int_rn(four.at[i + 1])), "r"(__float2int_rn(four.at[i])));
  return packed;
}

// From a `signed char` the compiler would convert to float in the unit that Mish keeps busy.
__device__ inline int signed_byte(unsigned word, int index) {
  int value;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(value) : "r"(word), "r"(0x8880 + 0x1111 * index));
  return value;
}

__device__ inline unsigned to_fp16(float low, float high) {
  unsigned packed;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
  return packed;
}

// Scale, activation, shortcut, rounding and store. It keeps the result in `kept` if a later link may want it.
template <int INDEX, int COUNT>
__device__ inline void finish(const int (&sums)[COUNT], const Layer& layer, Place place, Values& kept) {
  constexpr Link LINK = CHAIN[INDEX];
#pragma unroll
  for (int block = 0; block < COUNT / 16; ++block) {
    Eight shortcut[2], levels[2];
    uint4 halves[2];
#pragma unroll
    for (int half_row = 0; half_row < 2; ++half_row)
      shortcut[half_row] = LINK.has_shortcut ? place.load<Eight>(layer.shortcut, block, half_row) : Eight{};
#pragma unroll
    for (int run = 0; run < 2; ++run) {  // four filters at a time, which spares registers
      int filter = place.column + 32 * block + quad() + 4 * run;
      Four scales = load_four(layer.scales + filter), bias = load_four(layer.bias + filter);
      Four shortcut_factors = LINK.has_shortcut ? load_four(layer.shortcut_factors + filter) : Four{};
      Four factors = LINK.writes_int8 ? load_four(layer.factors + filter) : Four{};
#pragma unroll
      for (int half_row = 0; half_row < 2; ++half_row) {
        Four result;
#pragma unroll
        for (int i = 0; i < 4; ++i) {  // pairs of filters alternate between the two rows
          int sum = sums[16 * block + 8 * run + 4 * (i / 2) + 2 * half_row + i % 2];
          float value = activate<LINK.kind, LINK.writes_int8>(fmaf(sum, scales.at[i], bias.at[i]), LINK.slope);
          int level = signed_byte((&shortcut[half_row].x)[run], i);
          if (LINK.has_shortcut) value = fmaf(level, shortcut_factors.at[i], value);
          result.at[i] = LINK.writes_int8 ? value * factors.at[i] : value;
        }
        (&levels[half_row].x)[run] = to_int8(result);
        (&halves[half_row].x)[2 * run] = to_fp16(result.at[0], result.at[1]);
        (&halves[half_row].x)[2 * run + 1] = to_fp16(result.at[2], result.at[3]);
      }
    }
#pragma unroll
    for (int half_row = 0; half_row < 2; ++half_row)
      if constexpr (LINK.writes_int8) {
        if constexpr (INDEX + 1 < LINKS) kept.at[block][half_row] = levels[half_row];
        if (LINK.is_stored) place.store(layer.output, block, half_row, levels[half_row]);
      } else if (LINK.is_stored) {
        place.store(layer.output, block, half_row, halves[half_row]);
      }
  }
}

// Adds the product of values in registers and the next matrix in shared memory, which has a row of
// 128 bytes for each filter.
template <int CHANNELS, int COUNT>
__device__ inline void multiply_values(int (&sums)[COUNT], const Values& values, unsigned& matrix) {
#pragma unroll
  for (int k = 0; k < CHANNELS / 32; ++k) {
    const Eight &upper = values.at[k][0], &lower = values.at[k][1];
    multiply(sums, uint4{upper.x, lower.x, upper.y, lower.y}, Matrix<128>(matrix).from(32 * k));
  }
  if (CHANNELS) matrix += 2 * COUNT * 128;
}
