// Runs the real kernel source on a CPU, with waves of SIMSEARCH_EMULATED_WAVE lanes.
//
// Each GPU thread is a fiber, and one block runs at a time. Blocks are 1-D, and every live lane of a wave must reach
// each collective. x86-64 only.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct ThreadIndex {
  unsigned x;
};
inline ThreadIndex threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr unsigned kWave = SIMSEARCH_EMULATED_WAVE;

// swapcontext would do, but its system calls make it far slower.
__attribute__((naked, noinline)) inline void switch_stack(void** /* save */, void* /* to */) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi); mov %rsi, %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

enum State { running, at_wave, at_block, done };

struct Fiber {
  void* context;
  State state;
  uint64_t offered, published;
  bool took_part;
  char* stack;
};

constexpr size_t kStackBytes = 1 << 16;
inline Fiber fibers[1024];
inline void* scheduler;
inline std::function<void()> body;

inline void wait(State state) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state;
  switch_stack(&self.context, scheduler);
}

// Returns the wave's fibers, once all have offered a value.
inline const Fiber* exchange(uint64_t value) {
  fibers[threadIdx.x].offered = value;
  wait(at_wave);
  return fibers + threadIdx.x / kWave * kWave;
}

// Runs one wave until it ends or reaches __syncthreads, and returns whether it did the latter.
inline bool run_wave(unsigned first) {
  for (;;) {
    int at[4] = {};
    for (unsigned t = first; t < first + kWave; ++t) {
      threadIdx.x = t;
      if (fibers[t].state == running) switch_stack(&scheduler, fibers[t].context);
      ++at[fibers[t].state];
    }
    if (!at[at_wave]) return at[at_block];
    if (at[at_block]) fputs("emulator: a wave diverged at a collective\n", stderr), abort();
    for (unsigned t = first; t < first + kWave; ++t) {
      Fiber& fiber = fibers[t];
      if ((fiber.took_part = fiber.state == at_wave)) fiber.published = fiber.offered, fiber.state = running;
    }
  }
}

inline void run_block() {
  for (unsigned t = 0; t < blockDim.x; ++t) {
    Fiber& fiber = fibers[t];
    if (!fiber.stack) fiber.stack = static_cast<char*>(malloc(kStackBytes));
    void** top = reinterpret_cast<void**>(fiber.stack + kStackBytes - t % 64 * 64);  // staggered for the cache
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void*>(+[] { body(), wait(done); });
    fiber.context = top - 8;
    fiber.state = running;
  }
  for (bool live = true; live;) {
    live = false;
    for (unsigned first = 0; first < blockDim.x; first += kWave) live |= run_wave(first);
    for (unsigned t = 0; t < blockDim.x; ++t) {
      if (fibers[t].state == at_block) fibers[t].state = running;
    }
  }
}

inline void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  body = kernel;
  gridDim.x = blocks;
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block();
}

}  // namespace emulator

inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __syncthreads() { emulator::wait(emulator::at_block); }

template <class T>
T __shfl(T value, int lane) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  memcpy(&value, &emulator::exchange(bits)[lane % emulator::kWave].published, sizeof value);
  return value;
}

template <class T>
T __shfl_xor(T value, int mask) {
  return __shfl(value, threadIdx.x ^ mask);
}

inline uint64_t __ballot(bool vote) {
  const emulator::Fiber* wave = emulator::exchange(vote);
  uint64_t votes = 0;
  for (unsigned i = 0; i < emulator::kWave; ++i) votes |= uint64_t(wave[i].took_part && wave[i].published) << i;
  return votes;
}

inline double rsqrt(double x) { return 1 / std::sqrt(x); }
inline int __popcll(uint64_t bits) { return __builtin_popcountll(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }

template <class T>
T atomicAdd(T* at, T value) {
  const T old = *at;
  *at += value;
  return old;
}

inline uint32_t atomicCAS(uint32_t* at, uint32_t expected, uint32_t value) {
  const uint32_t old = *at;
  if (old == expected) *at = value;
  return old;
}

inline void atomicMax(uint32_t* at, uint32_t value) {
  if (value > *at) *at = value;
}

template <class T>
void atomicMin(T* at, T value) {
  if (value < *at) *at = value;
}
