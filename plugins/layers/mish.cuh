// Mish and the sigmoid, for the plugin's kernel and the fused backend's.

__device__ inline float fast_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.442695041f));
  return x;
}

__device__ inline float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float sigmoid(float x) { return reciprocal(1.0f + fast_exp(-x)); }

// With e = exp(x), tanh(softplus(x)) is n / (n + 2) for n = e (e + 2), or 1 - 1 / (n / 2 + 1).
// In the second form an overflow of e does no harm: the quotient is 0, and the result is x.
__device__ inline float mish(float x) {
  float e = fast_exp(x);
  return x - x * reciprocal(fmaf(e, fmaf(e, 0.5f, 1.0f), 1.0f));
}
