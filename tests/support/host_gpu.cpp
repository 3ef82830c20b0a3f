// Just enough of CUDA to run a lane's kernels on the CPU. host_gpu.py compiles it with one .cu file.
//
// Each thread of a block is a coroutine. A warp runs as far as it can before the next one starts,
// so a missing __syncthreads() gives wrong answers here, where a GPU might hide it.
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <utility>

#define __device__
#define __global__ inline
#define __shared__ static
#define __launch_bounds__(threads)
#define ELEMENT float

struct { unsigned x, y; } blockIdx, blockDim, threadIdx;
struct float4 { float x, y, z, w; };

namespace host {
constexpr unsigned WARP = 32, MOST_THREADS = 1024;
enum Stop { AT_WARP, AT_BLOCK, ENDED };

struct Thread {
  ucontext_t context;
  Stop stop;
  unsigned long long offered;  // to the other lanes of its warp
  char stack[32 << 10];
} threads[MOST_THREADS];
ucontext_t scheduler;
unsigned long long exchanged[WARP];
std::function<void()> kernel;

void pause(Stop stop) {
  threads[threadIdx.x].stop = stop;
  swapcontext(&threads[threadIdx.x].context, &scheduler);
}

const unsigned long long* exchange(unsigned long long value) {
  threads[threadIdx.x].offered = value;
  pause(AT_WARP);
  return exchanged;
}

// Up to the block's next barrier. False if only some of its lanes come to an exchange.
bool run_warp(unsigned first) {
  for (;;) {
    unsigned waiting = 0;
    for (threadIdx.x = first; threadIdx.x < first + WARP; ++threadIdx.x) {
      Thread& thread = threads[threadIdx.x];
      if (thread.stop != ENDED) swapcontext(&scheduler, &thread.context);
      waiting += thread.stop == AT_WARP;
    }
    if (waiting < WARP) return waiting == 0;
    for (unsigned lane = 0; lane < WARP; ++lane) exchanged[lane] = threads[first + lane].offered;
  }
}

// False if its threads disagree about a barrier, which may hang a GPU.
bool run_block() {
#ifdef INDEPENDENT_THREADS  // which need no coroutines, and run many times as fast without
  for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) kernel();
  return true;
#endif
  for (Thread* thread = threads; thread < threads + blockDim.x; ++thread) {
    getcontext(&thread->context);
    thread->context.uc_stack = {.ss_sp = thread->stack, .ss_size = sizeof thread->stack};
    thread->stop = AT_BLOCK;
    makecontext(&thread->context, [] { kernel(), pause(ENDED); }, 0);
  }
  for (;;) {
    for (unsigned first = 0; first < blockDim.x; first += WARP)
      if (!run_warp(first)) return false;
    auto has_ended = [](const Thread& thread) { return thread.stop == ENDED; };
    unsigned ended = std::count_if(threads, threads + blockDim.x, has_ended);
    if (ended) return ended == blockDim.x;
  }
}

// As in cuLaunchKernel, `arguments` points to each value.
template <class... Types>
bool launch(void (*function)(Types...), unsigned x, unsigned y, unsigned block, void** arguments) {
  kernel = [=] {
    [=]<size_t... i>(std::index_sequence<i...>) {
      function(*(Types*)arguments[i]...);
    }(std::index_sequence_for<Types...>());
  };
  blockDim.x = block;
  for (blockIdx.y = 0; blockIdx.y < y; ++blockIdx.y)
    for (blockIdx.x = 0; blockIdx.x < x; ++blockIdx.x)
      if (!run_block()) return false;
  return true;
}
}  // namespace host

using std::max, std::min;
void __syncthreads() { host::pause(host::AT_BLOCK); }
template <class Value>
Value __shfl_sync(unsigned, Value value, int lane) { return host::exchange(value)[lane]; }
unsigned __ballot_sync(unsigned, bool vote) {
  auto votes = host::exchange(vote);
  unsigned bits = 0;
  for (unsigned lane = 0; lane < host::WARP; ++lane) bits |= votes[lane] << lane;
  return bits;
}
int atomicAdd(int* total, int more) { return std::exchange(*total, *total + more); }
int __ffs(unsigned bits) { return __builtin_ffs(bits); }
int __popc(unsigned bits) { return std::popcount(bits); }
unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
float __fmul_rn(float a, float b) { return a * b; }
float __fdividef(float a, float b) { return a / b; }
#define __expf expf
float __saturatef(float value) { return fminf(fmaxf(value, 0.0f), 1.0f); }

#include SOURCE

#define EXPORT(name)                                                                      \
  extern "C" bool launch_##name(unsigned x, unsigned y, unsigned block, void** arguments) { \
    return host::launch(name, x, y, block, arguments);                                    \
  }
EXPORTS
#ifdef HAS_SLOTS
extern "C" int slot_bytes() { return sizeof(Slot); }
#endif
