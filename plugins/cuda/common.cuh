// What every kernel shares. It includes nothing, so compiling needs no CUDA toolkit.
typedef long long i64;
typedef unsigned long long u64;

// A storage type only: all arithmetic is done in FP32.
struct half {
  unsigned short bits;
  half() = default;
  __device__ half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

typedef ELEMENT T;

// Sixteen bytes: the widest load or store that one thread can make.
constexpr int WIDTH = 16 / sizeof(T);
struct alignas(16) Pack {
  T at[WIDTH];
};

struct Shape {
  i64 at[8];
};

__device__ inline bool packable(const void* a, const void* b) { return ((u64)a | (u64)b) % 16 == 0; }

__device__ inline i64 thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
