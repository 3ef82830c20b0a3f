// What comes before and after the products of a chain in FP16. int8.cuh has the same names.

using Sum = float;
using Eight = uint4;

struct Layer {
  const float* bias;
  Map output, shortcut, joined;
};

struct Values {
  Eight at[4][2];  // for each 32 channels, for each row
};

template <int COUNT>
__device__ inline void start_sums(float (&sums)[COUNT], const float* bias) {
#pragma unroll
  for (int i = 0; i < COUNT; i += 8) {  // pairs of filters alternate between the two rows
    float4 four;  // volatile, or the compiler would keep every link's bias in registers from tile to tile
    asm volatile("ld.global.ca.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(four.x), "=f"(four.y), "=f"(four.z), "=f"(four.w)
                 : "l"(bias + i / 16 * 32 + quad() + i % 16 / 2));
    sums[i] = sums[i + 2] = four.x, sums[i + 1] = sums[i + 3] = four.y;
    sums[i + 4] = sums[i + 6] = four.z, sums[i + 5] = sums[i + 7] = four.w;
  }
  pin(sums);
}

// Activation, shortcut and store. It keeps the result in `kept` if a later link may want it.
template <int INDEX, int COUNT>
__device__ inline void finish(const float (&sums)[COUNT], const Layer& layer, Place place, Values& kept) {
  constexpr Link LINK = CHAIN[INDEX];
#pragma unroll
  for (int block = 0; block < COUNT / 16; ++block)
#pragma unroll
    for (int half_row = 0; half_row < 2; ++half_row) {
      uint4 shortcut = LINK.has_shortcut ? place.load<Eight>(layer.shortcut, block, half_row) : uint4{}, result;
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const float* own = sums + 16 * block + 4 * pair + 2 * half_row;
        float low = activate<LINK.kind>(own[0], LINK.slope), high = activate<LINK.kind>(own[1], LINK.slope);
        unsigned& packed = (&result.x)[pair];
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
        if (LINK.has_shortcut) asm("add.f16x2 %0, %0, %1;" : "+r"(packed) : "r"((&shortcut.x)[pair]));
      }
      if constexpr (INDEX + 1 < LINKS) kept.at[block][half_row] = result;
      if (LINK.is_stored) place.store(layer.output, block, half_row, result);
    }
}

// Adds the product of values in registers and the next matrix in shared memory, which has a plane
// of 128-byte rows for each 64 channels.
template <int CHANNELS, int COUNT>
__device__ inline void multiply_values(float (&sums)[COUNT], const Values& values, unsigned& matrix) {
  constexpr int PLANE_BYTES = 2 * COUNT * 128;
#pragma unroll
  for (int k = 0; k < CHANNELS / 16; ++k) {
    const uint4 &upper = values.at[k / 2][0], &lower = values.at[k / 2][1];
    uint4 operand = k % 2 ? uint4{upper.z, lower.z, upper.w, lower.w} : uint4{upper.x, lower.x, upper.y, lower.y};
    multiply(sums, operand, Matrix<128>(matrix).from(k / 4 * PLANE_BYTES + k % 4 * 32));
  }
  matrix += (CHANNELS + 63) / 64 * PLANE_BYTES;
}
