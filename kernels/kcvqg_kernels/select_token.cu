// One decoding step's bookkeeping, so that the host need not look between steps. See select_token.py.

#include "common.cuh"

constexpr int NO_REPEAT = 3, MIN_TOKENS = 2, MAX_TOKENS = 32, MAX_BANNED = 64, SPACE = 1, THREADS = 1024;
constexpr int AT_ONCE = 17;  // three rounds cover 52,000 tokens
enum State { LIVE, ENDED, CUT, BROKEN };

struct Sequence {
  int position, count, limit, ends, state, bans, written[MAX_TOKENS], banned[MAX_BANNED];
};

// One block of THREADS for each sequence. `tokens`, `start` and `last` are the next step's graph inputs.
extern "C" __global__ void __launch_bounds__(THREADS)
    select_token(float* logits, const unsigned char* kinds, int vocabulary, Sequence* sequences,
                 long long* tokens, long long* start, long long* last) {
  __shared__ float best_scores[THREADS];
  __shared__ int best_tokens[THREADS];
  const float infinity = __int_as_float(0x7f800000);
  const int row = blockIdx.x, thread = threadIdx.x;
  Sequence& sequence = sequences[row];
  float* scores = logits + static_cast<long long>(row) * vocabulary;
  await_inputs();
  const int count = sequence.count, ends = sequence.ends;

  if (thread == 0) last[row] = 0;
  if (sequence.state != LIVE) return;  // its row goes on running, on inputs that are still in range

  if (thread >= NO_REPEAT - 1 && thread < count) {
    bool repeats = true;
    for (int back = 1; back < NO_REPEAT; ++back)
      repeats &= sequence.written[thread - back] == sequence.written[count - back];
    if (repeats) scores[sequence.written[thread]] = -infinity;
  }
  if (thread < sequence.bans) scores[sequence.banned[thread]] = -infinity;
  __syncthreads();

  float best = -infinity;
  int chosen = 0;
  const int refused = count < MIN_TOKENS ? ends : 0, required = count == 0 ? SPACE : 0;
  for (int first = thread; first < vocabulary; first += AT_ONCE * THREADS) {
    float read[AT_ONCE];  // all asked for before any is looked at, so that the waits overlap
    int kind[AT_ONCE];
    for (int i = 0; i < AT_ONCE; ++i) {
      const int token = first + i * THREADS;
      read[i] = token < vocabulary ? scores[token] : -infinity;
      kind[i] = token < vocabulary && (refused | required) ? kinds[token] : 0;
    }
    for (int i = 0; i < AT_ONCE; ++i) {
      const float score = read[i] == read[i] ? read[i] : infinity;  // NaN must be noticed
      const bool allowed = !(kind[i] & refused) && (kind[i] & required) == required;
      if (allowed && score > best) best = score, chosen = first + i * THREADS;
    }
  }
  for (int half = THREADS / 2; half > 0; half /= 2) {
    if (thread >= half && thread < 2 * half) best_scores[thread] = best, best_tokens[thread] = chosen;
    __syncthreads();
    if (thread < half) {
      const float score = best_scores[thread + half];
      const int token = best_tokens[thread + half];
      if (score > best || (score == best && token < chosen)) best = score, chosen = token;
    }
  }
  if (thread != 0) return;

  if (best == infinity || best == -infinity) {
    sequence.state = BROKEN;
    return;
  }
  sequence.written[count] = chosen;
  sequence.position += 1;
  sequence.count = count + 1;
  sequence.state = kinds[chosen] & ends ? ENDED : count + 1 == sequence.limit ? CUT : LIVE;
  if (sequence.state == LIVE) tokens[row] = chosen, start[row] = sequence.position;
}
