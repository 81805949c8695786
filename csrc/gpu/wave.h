// Work that the lanes of a wave do together.
#pragma once

#include "vendor.h"
#include "views.h"

namespace simsearch::gpu {

SS_DEVICE int lane() { return threadIdx.x % kWave; }

// Over each aligned group of kWidth lanes, in the order of the canonical fold. Every lane gets the result.
template <int kWidth = kWave, class T>
SS_DEVICE T lane_sum(T value) {
  SS_UNROLL for (int w = kWidth / 2; w; w /= 2) value += shuffle_xor(value, w);
  return value;
}

SS_DEVICE float lane_max(float value) {
  SS_UNROLL for (int w = kWave / 2; w; w /= 2) value = greater(value, shuffle_xor(value, w));
  return value;
}

SS_DEVICE uint32_t wave_total(uint32_t value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  return __reduce_add_sync(~0u, value);
#else
  return lane_sum(value);
#endif
}

SS_DEVICE uint32_t wave_largest(uint32_t value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0u, value);
#else
  SS_UNROLL for (int w = kWave / 2; w; w /= 2) value = greater(value, shuffle_xor(value, w));
  return value;
#endif
}

// Or -1.
SS_DEVICE int first_set(uint64_t bits) { return __ffsll(static_cast<long long>(bits)) - 1; }

// Of those in a ballot.
SS_DEVICE uint32_t lanes_before(uint64_t lanes) { return __popcll(lanes & ((uint64_t(1) << lane()) - 1)); }

// Gives each of `count` items to one wave of the grid.
template <class Work>
SS_DEVICE void for_each_by_wave(int64_t count, Work work) {
  const int64_t waves = int64_t(gridDim.x) * (kBlock / kWave);
  for (int64_t i = int64_t(blockIdx.x) * (kBlock / kWave) + threadIdx.x / kWave; i < count; i += waves) work(i);
}

// A grid for that, whatever the wave's width.
inline int64_t blocks_for_waves(int64_t count) { return lesser<int64_t>(ceil_div(count, kBlock / 32), 1 << 20); }

}  // namespace simsearch::gpu
