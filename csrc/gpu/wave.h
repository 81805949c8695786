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

// Gives each of `count` items to one wave of the grid.
template <class Work>
SS_DEVICE void for_each_by_wave(int64_t count, Work work) {
  const int64_t waves = int64_t(gridDim.x) * (kBlock / kWave);
  for (int64_t i = int64_t(blockIdx.x) * (kBlock / kWave) + threadIdx.x / kWave; i < count; i += waves) work(i);
}

// A grid for that, whatever the wave's width.
inline int64_t blocks_for_waves(int64_t count) { return lesser<int64_t>(ceil_div(count, kBlock / 32), 1 << 20); }

}  // namespace simsearch::gpu
