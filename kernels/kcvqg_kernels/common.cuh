// What the kernels share. NVRTC comes without CUDA's headers, so fp16 is converted in PTX.
#pragma once

constexpr int WARP = 32, PACK = 8;  // a thread reads PACK values at once

struct alignas(16) Halves {
  unsigned short at[PACK];
};

struct alignas(16) Floats {
  float at[PACK];
};

#ifdef __CUDACC__  // the host build has its own
__device__ inline float from_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline unsigned short to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

// From Hopper on, a kernel starts while the one before it still runs. Every kernel calls this before it
// touches memory that another one writes.
__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline Floats widen(Halves halves) {
  Floats floats;
  for (int i = 0; i < PACK; ++i) floats.at[i] = from_half(halves.at[i]);
  return floats;
}

__device__ inline Halves narrow(Floats floats) {
  Halves halves;
  for (int i = 0; i < PACK; ++i) halves.at[i] = to_half(floats.at[i]);
  return halves;
}

// Over each run of `lanes` threads, a power of two up to WARP. The whole block must call it.
__device__ inline float sum_lanes(float value, int lanes) {
  for (int step = lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}
