// Runs the kernels' own source on the CPU, for tests. It shows their arithmetic, not their speed.
//
// A block's threads are coroutines that take turns between barriers. Odd blocks run theirs in reverse, so
// that a missing barrier is likely to show.

#include <ucontext.h>

#include <bit>
#include <cmath>
#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>

namespace {

constexpr std::size_t STACK_BYTES = 16 << 10;

struct Thread {
  ucontext_t context;
  bool done;
  float offered;  // to a shuffle
  std::byte stack[STACK_BYTES];
};

struct Index {
  unsigned x;
};

thread_local Index threadIdx, blockIdx, blockDim;
thread_local ucontext_t scheduler;
thread_local Thread* current;
thread_local std::function<void()> body;

void __syncthreads() { swapcontext(&current->context, &scheduler); }
float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
float rsqrtf(float value) { return 1 / std::sqrt(value); }
float from_half(unsigned short bits) { return std::bit_cast<_Float16>(bits); }
unsigned short to_half(float value) { return std::bit_cast<unsigned short>(static_cast<_Float16>(value)); }

float __shfl_xor_sync(unsigned, float value, int mask) {
  current->offered = value;
  __syncthreads();
  value = (current - threadIdx.x)[threadIdx.x ^ mask].offered;
  __syncthreads();
  return value;
}

}  // namespace

#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static thread_local
#include "add_norm.cu"
#include "attend_cache.cu"
#include "prepare_frame.cu"
#include "select_token.cu"
#include "swiglu.cu"

namespace {

void run_block(Thread* threads) {
  for (unsigned index = 0; index < blockDim.x; ++index) {
    Thread& thread = threads[index];
    getcontext(&thread.context);
    thread.context.uc_stack = {.ss_sp = thread.stack, .ss_flags = 0, .ss_size = STACK_BYTES};
    thread.context.uc_link = &scheduler;
    thread.done = false;
    makecontext(&thread.context, +[] { body(), current->done = true; }, 0);
  }
  for (bool waiting = true; std::exchange(waiting, false);) {
    for (unsigned turn = 0; turn < blockDim.x; ++turn) {
      threadIdx.x = blockIdx.x % 2 ? blockDim.x - 1 - turn : turn;
      current = &threads[threadIdx.x];
      if (!current->done) swapcontext(&scheduler, &current->context);
      waiting |= !current->done;
    }
  }
}

template <class... Parameters>
int run(void (*kernel)(Parameters...), unsigned blocks, unsigned count, void** arguments) {
  body = [=] {
    [=]<std::size_t... I>(std::index_sequence<I...>) {
      kernel(*static_cast<Parameters*>(arguments[I])...);
    }(std::index_sequence_for<Parameters...>{});
  };
  const auto threads = std::make_unique_for_overwrite<Thread[]>(count);
  blockDim.x = count;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block(threads.get());
  return 0;
}

}  // namespace

// `arguments` points to each parameter's value, as for cuLaunchKernel. Gives 0, or 1 for an unknown name.
extern "C" int launch(const char* name, unsigned blocks, unsigned threads, void** arguments) {
  if (name == std::string_view("add_norm")) return run(add_norm, blocks, threads, arguments);
  if (name == std::string_view("attend_cache")) return run(attend_cache, blocks, threads, arguments);
  if (name == std::string_view("prepare_frame")) return run(prepare_frame, blocks, threads, arguments);
  if (name == std::string_view("select_token")) return run(select_token, blocks, threads, arguments);
  if (name == std::string_view("swiglu")) return run(swiglu, blocks, threads, arguments);
  return 1;
}
