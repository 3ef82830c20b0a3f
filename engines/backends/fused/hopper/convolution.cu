// A chain of convolutions, as kernels/convolution.py has it.
//
// A block stays on its multiprocessor and works through many tiles. One of its threads keeps a ring
// of stages full, each with a piece of the pixels' windows and of the weights. Each group of four
// warps multiplies 64 of the tile's pixels by all its filters. While the groups finish a tile, the
// ring already fills with the next.
//
// source.py puts before this file the constants GROUPS, DEPTH, STAGES, THREADS, BLOCKS_PER_SM,
// GROUP_REGISTERS, WIDEST and CHAIN, and the `multiply` functions.

constexpr int LINKS = sizeof(CHAIN) / sizeof(Link);
constexpr int ROWS = 64 * GROUPS, COLUMNS = CHAIN[0].filters, ROW_BYTES = 2 * DEPTH;
constexpr int CELL_BYTES = ROWS * ROW_BYTES, STAGE_BYTES = CELL_BYTES + COLUMNS * ROW_BYTES;

struct Geometry {
  i64 pixels, height, width;  // of the output
  i64 window_height, window_width, stride_y, stride_x, pad_top, pad_left, dilation_y, dilation_x;
  i64 pieces;       // of DEPTH channels, in each cell
  i64 cell_values;  // from one cell's weights to the next
  i64 column_tiles;
};

struct Map {
  half* data;
  i64 pitch, channels;
};

struct Layer {
  const float* bias;
  Map output, shortcut, joined;
};

struct Layers {
  Layer at[LINKS];
};

// A thread holds two rows, 8 apart, and of each 32 filters the 8 neighbours that start at `quad()`.
// The tensor cores would give it four scattered pairs, so the filters reach them in another order.
// That way it reads and writes memory 16 bytes at a time, with no exchange between threads.
__device__ inline int quad() { return 8 * (threadIdx.x % 4); }

struct Values {
  uint4 at[4][2];  // in FP16: for each 32 channels, for each row
};

struct Place {
  int row, column, pixels;

  __device__ uint4* in(const Map& map, int block, int half_row) const {
    int own_row = row + 8 * half_row, channel = column + 32 * block + quad();
    return own_row < pixels && channel < map.channels ? (uint4*)(map.data + own_row * map.pitch + channel) : nullptr;
  }

  __device__ uint4 load(const Map& map, int block, int half_row) const {
    const uint4* address = in(map, block, half_row);
    return address ? *address : uint4{};
  }

  // The values are needed only after the products, and this spares the wait for them then.
  template <int CHANNELS>
  __device__ void prefetch(const Map& map) const {
#pragma unroll
    for (int i = 0; i < CHANNELS / 16; ++i)
      if (const uint4* address = in(map, i / 2, i % 2)) asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
  }
};

template <Kind KIND>
__device__ inline float activate(float x, float slope) {
  if (KIND == MISH) return mish(x);
  if (KIND == LEAKY) return fmaxf(x, slope * x);
  if (KIND == SWISH) return x * sigmoid(x);
  return KIND == SIGMOID ? sigmoid(x) : x;
}

template <int COUNT>
__device__ inline void start_from_bias(float (&sums)[COUNT], const float* bias) {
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
      uint4 shortcut = LINK.has_shortcut ? place.load(layer.shortcut, block, half_row) : uint4{}, result;
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const float* own = sums + 16 * block + 4 * pair + 2 * half_row;
        float low = activate<LINK.kind>(own[0], LINK.slope), high = activate<LINK.kind>(own[1], LINK.slope);
        unsigned& packed = (&result.x)[pair];
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
        if (LINK.has_shortcut) asm("add.f16x2 %0, %0, %1;" : "+r"(packed) : "r"((&shortcut.x)[pair]));
      }
      if constexpr (INDEX + 1 < LINKS) kept.at[block][half_row] = result;
      if (uint4* address = place.in(layer.output, block, half_row); LINK.is_stored && address) *address = result;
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
    multiply(sums, operand, describe<128>(matrix + k / 4 * PLANE_BYTES + k % 4 * 32));
  }
  matrix += (CHANNELS + 63) / 64 * PLANE_BYTES;
}

// The 1 x 1 convolutions from link INDEX on.
template <int INDEX>
__device__ inline void follow(const Layers& layers, Place place, Values (&results)[LINKS], unsigned matrix) {
  if constexpr (INDEX < LINKS) {
    constexpr Link LINK = CHAIN[INDEX];
    const Layer& layer = layers.at[INDEX];
    Values joined;
#pragma unroll
    for (int i = 0; i < LINK.joined_channels / 16; ++i) joined.at[i / 2][i % 2] = place.load(layer.joined, i / 2, i % 2);
    float sums[LINK.filters / 2];
    start_from_bias(sums, layer.bias);
    begin_products();
    multiply_values<CHAIN[LINK.source].filters>(sums, results[LINK.source], matrix);
    multiply_values<LINK.joined_channels>(sums, joined, matrix);
    commit_products();
    wait_for_products<0>();
    pin(sums);
    finish<INDEX>(sums, layer, place, results[INDEX]);
    follow<INDEX + 1>(layers, place, results, matrix);
  }
}

// The copying thread and each group walk round the ring at their own pace.
struct Ring {
  unsigned stages, barriers;
  int stage = 0, parity = 0;

  __device__ unsigned cells() const { return stages + stage * STAGE_BYTES; }
  __device__ unsigned weights() const { return cells() + CELL_BYTES; }
  __device__ unsigned full() const { return barriers + 16 * stage; }
  __device__ unsigned empty() const { return full() + 8; }
  __device__ void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

__device__ inline void fill_ring(Ring ring, const TensorMap& source, const TensorMap& weights, const Geometry& g,
                                 int tiles) {
  for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    int pixel = tile / (int)g.column_tiles * ROWS, column = tile % (int)g.column_tiles * COLUMNS;
    int line = pixel / (int)g.width, image = line / (int)g.height;
    int x = pixel % (int)g.width * g.stride_x - g.pad_left, y = line % (int)g.height * g.stride_y - g.pad_top;
    for (int channel = 0; channel < (int)g.pieces * DEPTH; channel += DEPTH)
      for (int down = 0, offset = channel; down < (int)g.window_height; ++down)
        for (int across = 0; across < (int)g.window_width; ++across, offset += g.cell_values) {
          barrier_wait(ring.empty(), ring.parity ^ 1);
          barrier_arrive_expecting(ring.full(), STAGE_BYTES);
          copy_cells(ring.cells(), source, ring.full(), channel, x, y, image, across * g.dilation_x, down * g.dilation_y);
          copy_box(ring.weights(), weights, ring.full(), offset, column / 32);
          ring.advance();
        }
  }
}

__device__ inline void multiply_ring(float (&sums)[COLUMNS / 2], Ring& ring, int group, int steps) {
  unsigned previous = 0;
  for (int step = 0; step < steps; ++step) {
    barrier_wait(ring.full(), ring.parity);
    u64 cells = describe<ROW_BYTES>(ring.cells() + group * 64 * ROW_BYTES), weights = describe<ROW_BYTES>(ring.weights());
    begin_products();
#pragma unroll
    for (int k = 0; k < DEPTH / 16; ++k)
#pragma unroll
      for (int first = 0; first < COLUMNS; first += WIDEST)  // descriptions count in 16 bytes
        multiply(*(float(*)[WIDEST / 2])(sums + first / 2), cells + 2 * k, weights + 2 * k + first * ROW_BYTES / 16);
    commit_products();
    wait_for_products<1>();
    if (step && threadIdx.x % 32 == 0) barrier_arrive(previous);
    previous = ring.empty();
    ring.advance();
  }
  wait_for_products<0>();
  pin(sums);
  if (threadIdx.x % 32 == 0) barrier_arrive(previous);
}

// `matrices` are the later links' weights, already as they are to lie in shared memory.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    convolution(const __grid_constant__ TensorMap source, const __grid_constant__ TensorMap weights,
                const __grid_constant__ Geometry geometry, const __grid_constant__ Layers layers,
                const uint4* matrices, int matrix_bytes) {
  extern __shared__ uint4 memory[];
  unsigned base = __cvta_generic_to_shared(memory), start = (base + 1023) & ~1023;  // as swizzles need
  Ring ring{start + matrix_bytes, start + matrix_bytes + STAGES * STAGE_BYTES};
  bool copies = threadIdx.x == 128 * GROUPS;
  if (copies) {
    prefetch_map(source), prefetch_map(weights);
    for (Ring each = ring; !each.parity; each.advance()) barrier_init(each.full(), 1), barrier_init(each.empty(), 4 * GROUPS);
  }
#pragma unroll 4
  for (int i = threadIdx.x; i < matrix_bytes / 16; i += THREADS) memory[(start - base) / 16 + i] = matrices[i];
  fence_async();
  __syncthreads();
  await_inputs();

  int tiles = ((int)geometry.pixels + ROWS - 1) / ROWS * geometry.column_tiles;
  int group = __shfl_sync(~0u, threadIdx.x / 128, 0);  // so that the compiler knows it is the warp's
  if (group == GROUPS) {
    if constexpr (GROUP_REGISTERS > 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    if (copies) fill_ring(ring, source, weights, geometry, tiles);
  } else {
    if constexpr (GROUP_REGISTERS > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(GROUP_REGISTERS));
    int steps = geometry.pieces * geometry.window_height * geometry.window_width;
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      int row = tile / (int)geometry.column_tiles * ROWS + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
      Place place{row, tile % (int)geometry.column_tiles * COLUMNS, (int)geometry.pixels};
      constexpr Link FIRST = CHAIN[0], LAST = CHAIN[LINKS - 1];
      if (FIRST.has_shortcut) place.prefetch<COLUMNS>(layers.at[0].shortcut);
      place.prefetch<LAST.joined_channels>(layers.at[LINKS - 1].joined);
      float sums[COLUMNS / 2];
      Values results[LINKS];
      start_from_bias(sums, layers.at[0].bias + place.column);
      multiply_ring(sums, ring, group, steps);
      finish<0>(sums, layers.at[0], place, results[0]);
      follow<1>(layers, place, results, start);
    }
  }
}
