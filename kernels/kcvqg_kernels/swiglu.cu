// The middle of a gated MLP: SiLU of the gate, times the values.

#include "common.cuh"

// `both` is [rows, 2, packs] and `gated` [rows, packs]. One thread for each pack of `gated`.
extern "C" __global__ void swiglu(const Halves* both, int rows, int packs, Halves* gated) {
  const int place = blockIdx.x * blockDim.x + threadIdx.x, row = place / packs;
  await_inputs();
  if (row >= rows) return;
  const Floats gate = widen(both[place + row * packs]);
  Floats values = widen(both[place + (row + 1) * packs]);
  for (int i = 0; i < PACK; ++i) values.at[i] *= gate.at[i] / (1 + expf(-gate.at[i]));
  gated[place] = narrow(values);
}
