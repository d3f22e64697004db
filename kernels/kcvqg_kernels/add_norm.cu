// A residual sum, the LayerNorm or RMSNorm after it, and the cast to fp16 for the next matrix product.

#include "common.cuh"

__device__ inline float sum_block(float value, float* of_warps) {
  value = sum_lanes(value, WARP);
  if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = value;
  __syncthreads();
  float sum = 0;
  for (unsigned warp = 0; warp < blockDim.x / WARP; ++warp) sum += of_warps[warp];
  return sum;
}

// One block of whole warps for each row, with a thread for each of its `packs`. `change` may be null. Without
// `bias` it is RMSNorm. `residual` gets the sum or, with `post_norm`, its norm.
extern "C" __global__ void add_norm(const Floats* x, const Halves* change, const Floats* weight,
                                    const Floats* bias, float epsilon, int packs, int post_norm,
                                    Floats* residual, Halves* normed) {
  __shared__ float sums[WARP], squares[WARP];
  const bool inside = static_cast<int>(threadIdx.x) < packs;
  const int pack = inside ? threadIdx.x : 0;
  const long long place = static_cast<long long>(blockIdx.x) * packs + pack;
  const Floats scale = weight[pack], shift = bias ? bias[pack] : Floats{};
  await_inputs();

  Floats sum = x[place];
  const Floats added = change ? widen(change[place]) : Floats{};
  float total = 0, square = 0;
  for (int i = 0; i < PACK; ++i) total += sum.at[i] += added.at[i];
  const float mean = bias ? sum_block(inside ? total : 0, sums) / (packs * PACK) : 0;
  for (int i = 0; i < PACK; ++i) square += (sum.at[i] - mean) * (sum.at[i] - mean);
  const float factor = rsqrtf(sum_block(inside ? square : 0, squares) / (packs * PACK) + epsilon);
  if (!inside) return;

  Floats result;
  for (int i = 0; i < PACK; ++i) result.at[i] = (sum.at[i] - mean) * factor * scale.at[i] + shift.at[i];
  residual[place] = post_norm ? result : sum;
  normed[place] = narrow(result);
}
