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

// `Eight` is a type as large as 8 of the map's values.
struct Place {
  int row, column, pixels;

  template <typename Eight>
  __device__ Eight* in(const Map& map, int block, int half_row) const {
    using Value = char[sizeof(Eight) / 8];
    int own_row = row + 8 * half_row, channel = column + 32 * block + quad();
    return own_row < pixels && channel < map.channels ? (Eight*)((Value*)map.data + own_row * map.pitch + channel) : nullptr;
  }

  template <typename Eight>
  __device__ Eight load(const Map& map, int block, int half_row) const {
    const Eight* address = in<Eight>(map, block, half_row);
    return address ? *address : Eight{};
  }

  // The values are needed only after the products, and this spares the wait for them then.
  template <typename Eight, int CHANNELS>
  __device__ void prefetch(const Map& map) const {
#pragma unroll
    for (int i = 0; i < CHANNELS / 16; ++i)
      if (const Eight* address = in<Eight>(map, i / 2, i % 2)) asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
  }
};

template <Kind KIND>
__device__ inline float activate(float x, float slope) {
  if (KIND == MISH) return mish(x);
  if (KIND == LEAKY) return fmaxf(x, slope * x);
  if (KIND == SWISH) return x * sigmoid(x);
  return KIND == SIGMOID ? sigmoid(x) : x;
}
