// A chain of convolutions, as kernels/convolution.py has it.
//
// A block stays on its multiprocessor and works through many tiles. One of its threads keeps a ring
// of stages full, each with a piece of the pixels' windows and of the weights. Each group of four
// warps multiplies 64 of the tile's pixels by all its filters. While the groups finish a tile, the
// ring already fills with the next.
//
// With a stride of 1, a window's three cells across are the same pixels, shifted by one. Then SHIFTS
// is 3: a stage has one copy of them, and the weights of all three. Each line of the map counts one
// more pixel for that, which holds the padding's zeros, and whose result is dropped.
//
// source.py puts before this file the constants that calls.py gives, the `multiply` functions,
// maps.cuh, and either fp16.cuh or int8.cuh.

constexpr int ROWS = 64 * GROUPS, COLUMNS = CHAIN[0].filters, ROW_BYTES = VALUE_BYTES * DEPTH;
constexpr int CELL_BYTES = (ROWS + SHIFTS - 1) * ROW_BYTES, WEIGHT_BYTES = COLUMNS * ROW_BYTES;
constexpr int WEIGHTS_AT = (CELL_BYTES + 1023) & ~1023, STAGE_BYTES = WEIGHTS_AT + SHIFTS * WEIGHT_BYTES;

struct Geometry {
  i64 rows, height, width;  // of the output, with the pixels that are dropped
  i64 window_height, window_width, stride_y, stride_x, pad_top, pad_left, dilation_y, dilation_x;
  i64 pieces;       // of DEPTH channels, in each cell
  i64 cell_values;  // from one cell's weights to the next
  i64 column_tiles, tiles;
};

struct Layers {
  Layer at[LINKS];
};

// The 1 x 1 convolutions from link INDEX on.
template <int INDEX>
__device__ inline void follow(const Layers& layers, Place place, Values (&results)[LINKS], unsigned matrix) {
  if constexpr (INDEX < LINKS) {
    constexpr Link LINK = CHAIN[INDEX];
    const Layer& layer = layers.at[INDEX];
    Values joined;
#pragma unroll
    for (int i = 0; i < LINK.joined_channels / 16; ++i) joined.at[i / 2][i % 2] = place.load<Eight>(layer.joined, i / 2, i % 2);
    Sum sums[LINK.filters / 2];
    start_sums(sums, layer.bias);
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
  __device__ unsigned full() const { return barriers + 16 * stage; }
  __device__ unsigned empty() const { return full() + 8; }
  __device__ void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

// A tile's first row and first filter.
__device__ inline int2 corner_of(unsigned tile, const Geometry& g) {
  unsigned across = LINKS > 1 ? 1 : g.column_tiles;
  return {(int)(tile / across) * ROWS, (int)(tile % across) * COLUMNS};
}

// The output's pixel for a row of the product, or -1 for one that is dropped.
__device__ inline int pixel_of(unsigned row, const Geometry& g) {
  unsigned line = SHIFTS > 1 ? row / (unsigned)g.width : 0;
  bool is_padding = SHIFTS > 1 && row + 1 == (line + 1) * (unsigned)g.width;
  return is_padding || row >= (unsigned)g.rows ? -1 : row - line;
}

__device__ inline void fill_ring(Ring ring, const TensorMap& source, const TensorMap& weights, const Geometry& g,
                                 int tiles) {
  for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    auto [row, column] = corner_of(tile, g);
    int line = row / (int)g.width, image = line / (int)g.height;
    int x = row % (int)g.width * g.stride_x - g.pad_left, y = line % (int)g.height * g.stride_y - g.pad_top;
    for (int channel = 0; channel < (int)g.pieces * DEPTH; channel += DEPTH)
      for (int down = 0, offset = channel; down < (int)g.window_height; ++down)
        for (int across = 0; across < (int)g.window_width; across += SHIFTS) {
          barrier_wait(ring.empty(), ring.parity ^ 1);
          barrier_arrive_expecting(ring.full(), CELL_BYTES + SHIFTS * WEIGHT_BYTES);
          copy_cells(ring.cells(), source, ring.full(), channel, x, y, image, across * g.dilation_x, down * g.dilation_y);
#pragma unroll
          for (int shift = 0; shift < SHIFTS; ++shift, offset += g.cell_values)
            copy_box(ring.cells() + WEIGHTS_AT + shift * WEIGHT_BYTES, weights, ring.full(), offset, column / 32);
          ring.advance();
        }
  }
}

__device__ inline void multiply_ring(Sum (&sums)[COLUMNS / 2], Ring& ring, int group, int steps) {
  unsigned previous = 0;
  for (int step = 0; step < steps; ++step) {
    barrier_wait(ring.full(), ring.parity);
    Matrix<ROW_BYTES> stage(ring.cells());
    begin_products();
#pragma unroll
    for (int shift = 0; shift < SHIFTS; ++shift)
#pragma unroll
      for (int k = 0; k < ROW_BYTES; k += 32)
#pragma unroll
        for (int first = 0; first < COLUMNS; first += WIDEST)
          multiply(*(Sum(*)[WIDEST / 2])(sums + first / 2), stage.from((64 * group + shift) * ROW_BYTES + k),
                   stage.from(WEIGHTS_AT + shift * WEIGHT_BYTES + first * ROW_BYTES + k));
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

  int tiles = geometry.tiles;
  int group = __shfl_sync(~0u, threadIdx.x / 128, 0);  // so that the compiler knows it is the warp's
  if (group == GROUPS) {
    if constexpr (GROUP_REGISTERS > 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    if (copies) fill_ring(ring, source, weights, geometry, tiles);
  } else {
    if constexpr (GROUP_REGISTERS > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(GROUP_REGISTERS));
    int steps = geometry.pieces * geometry.window_height * geometry.window_width / SHIFTS;
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      auto [row, column] = corner_of(tile, geometry);
      row += threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
      Place place{{pixel_of(row, geometry), pixel_of(row + 8, geometry)}, column};
      constexpr Link FIRST = CHAIN[0], LAST = CHAIN[LINKS - 1];
      if (FIRST.has_shortcut) place.prefetch<Eight, COLUMNS>(layers.at[0].shortcut);
      place.prefetch<Eight, LAST.joined_channels>(layers.at[LINKS - 1].joined);
      Sum sums[COLUMNS / 2];
      Values results[LINKS];
      start_sums(sums, layers.at[0].bias + place.column);
      multiply_ring(sums, ring, group, steps);
      finish<0>(sums, layers.at[0], place, results[0]);
      follow<1>(layers, place, results, start);
    }
  }
}
