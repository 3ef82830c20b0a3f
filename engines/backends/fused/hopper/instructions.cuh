// Hopper's asynchronous copies, barriers and matrix products, as NVIDIA's PTX manual names them.
// Shared memory is addressed by 32-bit offsets.

struct alignas(64) TensorMap {
  unsigned char opaque[128];
};

// A barrier's phase ends once `count` threads have arrived, and all announced bytes have.
__device__ inline void barrier_init(unsigned barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}

__device__ inline void barrier_arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ inline void barrier_arrive_expecting(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ inline void barrier_wait(unsigned barrier, int parity) {
  int done;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
  } while (!done);
}

// Copies one cell of the windows of many pixels, with zeros for padding. It starts with the window
// whose corner is at x and y, and runs on through the rows and the images.
__device__ inline void copy_cells(unsigned target, const TensorMap& map, unsigned barrier, int channel, int x, int y,
                                  int image, unsigned short across, unsigned short down) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
               ::"r"(target), "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(across), "h"(down)
               : "memory");
}

// Copies a box of a tensor of five dimensions, of which the middle three are taken whole.
__device__ inline void copy_box(unsigned target, const TensorMap& map, unsigned barrier, int first, int last) {
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %5, %5, %5, %4}], [%2];"
               ::"r"(target), "l"(&map), "r"(barrier), "r"(first), "r"(last), "r"(0) : "memory");
}

__device__ inline void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// With an `if`, the compiler would branch round each of these, and work its address out anew.
#define IF(instruction) "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p " instruction "; }"

__device__ inline void prefetch_if(int wanted, const void* address) {
  asm volatile(IF("prefetch.global.L2 [%0]") ::"l"(address), "r"(wanted));
}

__device__ inline void store_if(int wanted, uint2* address, uint2 v) {
  asm volatile(IF("st.global.v2.b32 [%0], {%2, %3}") ::"l"(address), "r"(wanted), "r"(v.x), "r"(v.y));
}

__device__ inline void store_if(int wanted, uint4* address, uint4 v) {
  asm volatile(IF("st.global.v4.b32 [%0], {%2, %3, %4, %5}") ::"l"(address), "r"(wanted), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}

__device__ inline void load_if(int wanted, const uint2* address, uint2& v) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.b32 {%0, %1}, [%2]; }"
               : "+r"(v.x), "+r"(v.y) : "l"(address), "r"(wanted));
}

__device__ inline void load_if(int wanted, const uint4* address, uint4& v) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w) : "l"(address), "r"(wanted));
}

// Makes ordinary writes to shared memory visible to the copy engine and the tensor cores.
__device__ inline void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Waits for the kernel before this one, and lets the next one start to set itself up.
__device__ inline void await_inputs() {
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
}

// Tells the tensor cores of a matrix in shared memory, whose swizzled rows have 32, 64 or 128 bytes.
// The swizzle follows the address, so they may start at any row. Descriptions count in 16 bytes.
template <int ROW_BYTES>
struct Matrix {
  static constexpr u64 SWIZZLE = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3, EIGHT_ROWS = 8 * ROW_BYTES / 16;
  unsigned start;

  __device__ Matrix(unsigned address) : start(1 << 16 | (address & 0x3ffff) >> 4) {}
  __device__ u64 from(unsigned byte) const { return SWIZZLE << 62 | EIGHT_ROWS << 32 | (start + byte / 16); }
};

// Products start after `begin_products`, and run on by themselves until they are waited for.
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int STILL_RUNNING>
__device__ inline void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_RUNNING) : "memory");
}

// Keeps the compiler from moving the use of these registers past a point that orders products.
template <int COUNT>
__device__ inline void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int COUNT>
__device__ inline void pin(int (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+r"(sums[i])::"memory");
}
