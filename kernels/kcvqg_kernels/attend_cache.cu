// A language model's attention in one launch: rotary positions, the write to the KV cache, the causal mask
// and the softmax. It reads only the part of the cache that is in use.

#include "common.cuh"

constexpr int MOST_THREADS = 512;

// One of a head's `packs`. `turn` is null, or the cosines and then the sines of the head's position.
__device__ inline Halves rotated(const Halves* head, const Floats* turn, int pack, int packs) {
  if (!turn) return head[pack];
  const int half = packs / 2, angle = pack & (half - 1);
  const Floats other = widen(head[pack ^ half]), cosine = turn[angle], sine = turn[half + angle];
  Floats own = widen(head[pack]);
  for (int i = 0; i < PACK; ++i)
    own.at[i] = own.at[i] * cosine.at[i] + (pack < half ? -other.at[i] : other.at[i]) * sine.at[i];
  return narrow(own);
}

// One block for each head of `mixed`. A head is `packs` wide, a power of two from 2 to WARP, and that many
// threads make a team that takes one key at a time.
//
//   projected     [rows, tokens, heads + 2 * kv_heads, packs]: queries, keys, values
//   turns         [rows, tokens, packs], or null
//   start         [rows]: where the tokens go in the cache. If null, this is cross-attention: `projected` has
//                 queries alone, which attend to all of `keys` and `values`
//   keys, values  [rows, kv_heads, length, packs]
//   mixed         [rows, tokens, heads, packs * PACK]
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    attend_cache(const Halves* projected, const Floats* turns, const long long* start, Halves* keys,
                 Halves* values, int tokens, int heads, int kv_heads, int length, int packs,
                 unsigned short* mixed) {
  __shared__ Floats sums[MOST_THREADS];
  __shared__ float peaks[MOST_THREADS / 2], totals[MOST_THREADS / 2];
  const int pack = threadIdx.x % packs, team = threadIdx.x / packs, teams = blockDim.x / packs;
  const int head = blockIdx.x % heads, token = blockIdx.x / heads % tokens, row = blockIdx.x / heads / tokens;
  const int group = heads / kv_heads, kv_head = head / group, stride = start ? heads + 2 * kv_heads : heads;
  const long long cached = (static_cast<long long>(row) * kv_heads + kv_head) * length * packs + pack;
  const auto fresh = [=](int at, int slot) { return projected + ((row * tokens + at) * stride + slot) * packs; };
  const auto turn = [=](int at) { return turns ? turns + (row * tokens + at) * packs : nullptr; };
  await_inputs();

  const int old = start ? start[row] : length, count = start ? old + token + 1 : length;
  const Floats query = widen(rotated(fresh(token, head), turn(token), pack, packs));
  const float scale = rsqrtf(packs * PACK);
  float peak = -3e38f, total = 0;
  Floats sum{};
  for (int first = 0; first < count; first += teams) {
    const int place = first + team;
    Halves key{}, value{};
    if (place < old) {
      key = keys[cached + place * packs], value = values[cached + place * packs];
    } else if (place < count) {  // not from the cache, which other blocks are still writing
      value = fresh(place - old, heads + kv_heads + kv_head)[pack];
      key = rotated(fresh(place - old, heads + kv_head), turn(place - old), pack, packs);
      if (place == count - 1 && head % group == 0)
        keys[cached + place * packs] = key, values[cached + place * packs] = value;
    }
    const Floats wide_key = widen(key), wide_value = widen(value);
    float score = 0;
    for (int i = 0; i < PACK; ++i) score += query.at[i] * wide_key.at[i];
    score = scale * sum_lanes(score, packs);
    if (place >= count) continue;
    const float higher = fmaxf(peak, score), kept = expf(peak - higher), weight = expf(score - higher);
    for (int i = 0; i < PACK; ++i) sum.at[i] = sum.at[i] * kept + wide_value.at[i] * weight;
    peak = higher, total = total * kept + weight;
  }

  // Each team has a softmax over its own keys. Bring them to the same peak and add them up.
  const int busy = count < teams ? count : teams;
  if (pack == 0) peaks[team] = peak;
  __syncthreads();
  float highest = peak;
  for (int other = pack; other < busy; other += packs) highest = fmaxf(highest, peaks[other]);
  for (int step = packs / 2; step > 0; step /= 2) highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, step));
  const float share = expf(peak - highest);
  for (int i = 0; i < PACK; ++i) sum.at[i] *= share;
  sums[threadIdx.x] = sum;
  if (pack == 0) totals[team] = total * share;
  __syncthreads();
  for (int channel = threadIdx.x; channel < packs * PACK; channel += blockDim.x) {
    float above = 0, below = 0;
#pragma unroll 8
    for (int other = 0; other < busy; ++other)
      above += sums[other * packs + channel / PACK].at[channel % PACK], below += totals[other];
    mixed[static_cast<long long>(blockIdx.x) * packs * PACK + channel] = to_half(above / below);
  }
}
