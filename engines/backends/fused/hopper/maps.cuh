// Which values of a tile a thread holds, and where they lie in a map.

constexpr int LINKS = sizeof(CHAIN) / sizeof(Link);

struct Map {
  void* data;
  i64 pitch, channels;
};

// A thread holds two rows, 8 apart, and of each 32 filters the 8 neighbours that start at `quad()`.
// The tensor cores would give it four scattered pairs, so the filters reach them in another order.
// That way it reads and writes memory 8 values at a time, with no exchange between threads.
__device__ inline int quad() { return 8 * (threadIdx.x % 4); }

// `Eight` is a type as large as 8 of the map's values. Layers with few filters are bound by the count
// of their instructions, so this is in 32 bits, and a row's blocks differ by a constant.
struct Place {
  int pixels[2], column;  // a pixel is -1 if its row is dropped

  template <typename Eight>
  __device__ Eight* in(const Map& map, int block, int half_row) const {
    constexpr int VALUE = sizeof(Eight) / 8;
    char* first = (char*)map.data + (column + quad()) * VALUE;
    return (Eight*)(first + (i64)pixels[half_row] * (int)(map.pitch * VALUE)) + 4 * block;
  }

  __device__ bool is_in(const Map& map, int block, int half_row) const {
    return (pixels[half_row] >= 0) & (column + quad() + 32 * block < (int)map.channels);
  }

  template <typename Eight>
  __device__ Eight load(const Map& map, int block, int half_row) const {
    Eight values{};
    load_if(is_in(map, block, half_row), in<Eight>(map, block, half_row), values);
    return values;
  }

  template <typename Eight>
  __device__ void store(const Map& map, int block, int half_row, Eight values) const {
    store_if(is_in(map, block, half_row), in<Eight>(map, block, half_row), values);
  }

  // The values are needed only after the products, and this spares the wait for them then.
  template <typename Eight, int CHANNELS>
  __device__ void prefetch(const Map& map) const {
#pragma unroll
    for (int i = 0; i < CHANNELS / 16; ++i) prefetch_if(is_in(map, i / 2, i % 2), in<Eight>(map, i / 2, i % 2));
  }
};

// x * sigmoid(2 y). The special functions' unit is the slowest, and this calls it once, not twice.
__device__ inline float gated(float x, float y) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(y));
  return fmaf(0.5f * x, y, 0.5f * x);
}

// A fit that is within 0.0016 of Mish, which is far less than a level of INT8.
__device__ inline float rough_mish(float x) {
  return gated(x, fmaf(x, fmaf(x, fmaf(x, 0.004255266f, 0.0464599f), 0.6666517f), 0.2107501f));
}

template <Kind KIND, bool FOR_INT8 = false>
__device__ inline float activate(float x, float slope) {
  if (KIND == MISH) return FOR_INT8 ? rough_mish(x) : mish(x);
  if (KIND == LEAKY) return fmaxf(x, slope * x);
  if (KIND == SWISH) return gated(x, 0.5f * x);
  return KIND == SIGMOID ? sigmoid(x) : x;
}
