// Selection and sorting by one block. They run inside the kernels that need them, one block
// for each query, where a library's device-wide sort would cost launches and a round trip for the counts.
#pragma once

#include "wave.h"

namespace simsearch::gpu {

struct Kth {
  uint32_t key;
  uint32_t wanted, ties;  // of the items that have this key, how many are among the k largest, and how many there are
};

// Calls use(i, key(i)) for i below `count`, with several keys' loads in flight. The threads take turns with the items.
template <class Key, class Use>
SS_DEVICE void for_each_key(uint32_t count, Key key, Use use) {
  constexpr int kAtOnce = 4;
  for (uint32_t first = threadIdx.x; first < count; first += kAtOnce * blockDim.x) {
    uint32_t keys[kAtOnce];
    SS_UNROLL for (int j = 0; j < kAtOnce; ++j) keys[j] =
        key(first + j * blockDim.x < count ? first + j * blockDim.x : first);
    SS_UNROLL for (int j = 0; j < kAtOnce; ++j) {
      if (first + j * blockDim.x < count) use(first + j * blockDim.x, keys[j]);
    }
  }
}

// The k-th largest of key(0) ... key(count - 1), where 1 <= k <= count, by radix selection. Thread t is asked only for
// items t, t + blockDim.x, ... A `loose` answer may be a lower key that no further item reaches.
template <class Key>
SS_DEVICE Kth kth_largest(uint32_t count, uint32_t k, Key key, bool loose = false) {
  constexpr int kBins = 256, kBinsPerLane = kBins / kWave;
  __shared__ uint32_t histogram[kBins];
  __shared__ Kth found;
  if (count <= lesser<uint32_t>(kBins / 2, blockDim.x)) {  // counting takes fewer steps in sequence
    const uint32_t own = threadIdx.x < count ? histogram[threadIdx.x] = key(threadIdx.x) : 0;
    __syncthreads();
    uint32_t above = 0, ties = 0, earlier = 0;
    for (uint32_t i = 0; i < count && threadIdx.x < count; ++i) {
      above += histogram[i] > own;
      ties += histogram[i] == own;
      earlier += histogram[i] == own && i < threadIdx.x;
    }
    if (ties && above + earlier + 1 == k) found = {own, k - above, ties};
    __syncthreads();
    return found;
  }
  Kth kth{0, k, 0};
  for (uint32_t i = threadIdx.x; i < kBins; i += blockDim.x) histogram[i] = 0;
  __syncthreads();
  for (int shift = 24; shift >= 0; shift -= 8) {
    for_each_key(count, key, [&](uint32_t, uint32_t item) {
      if ((item ^ kth.key) >> shift >> 8 == 0) atomicAdd(&histogram[item >> shift & 0xff], 1u);
    });
    __syncthreads();
    if (threadIdx.x < kWave) {
      uint32_t bins[kBinsPerLane], own = 0;
      SS_UNROLL for (int i = 0; i < kBinsPerLane; ++i) {
        own += bins[i] = histogram[kBins - 1 - (lane() * kBinsPerLane + i)];
        histogram[kBins - 1 - (lane() * kBinsPerLane + i)] = 0;
      }
      uint32_t above = own;
      SS_UNROLL for (int step = 1; step < kWave; step *= 2) {
        const uint32_t other = shuffle(above, greater(lane() - step, 0));
        if (lane() >= step) above += other;
      }
      above -= own;
      SS_UNROLL for (int i = 0; i < kBinsPerLane; ++i) {
        const uint32_t bin = kBins - 1 - (lane() * kBinsPerLane + i);
        if (above < kth.wanted && kth.wanted <= above + bins[i])
          found = {kth.key | bin << shift, kth.wanted - above, bins[i]};
        above += bins[i];
      }
    }
    __syncthreads();
    kth = found;
    if (loose && kth.ties == kth.wanted && kth.key >> 24) break;
  }
  return kth;
}

// Where hit i goes when sorted runs of this length, a power of two, are merged in pairs. The hits must differ.
SS_DEVICE uint32_t merged_place(const Hit* hits, uint32_t count, uint32_t run, uint32_t i, const Hit& hit) {
  const uint32_t other = (i ^ run) & -run, length = count > other ? lesser(count - other, run) : 0;
  uint32_t before = 0;
  for (uint32_t step = run; step; step /= 2) {
    if (before + step <= length && RanksBefore{}(hits[other + before + step - 1], hit)) before += step;
  }
  return (i & ~run) + before;
}

// A thread has one hit at most. It finds its place in a short run by counting, and the runs are then merged.
SS_DEVICE void sort_hits(Hit* hits, uint32_t count) {
  constexpr uint32_t kCounted = 16;
  const uint32_t i = threadIdx.x;
  for (uint32_t run = kCounted / 2; run == kCounted / 2 || run < count; run *= 2) {
    const Hit own = i < count ? hits[i] : Hit{};
    uint32_t place = i & -kCounted;
    if (i < count && run >= kCounted) {
      place = merged_place(hits, count, run, i, own);
    } else if (i < count) {
      for (uint32_t j = place, end = lesser(count, j + kCounted); j < end; ++j) place += RanksBefore{}(hits[j], own);
    }
    __syncthreads();
    if (i < count) hits[place] = own;
    __syncthreads();
  }
}

// Moves the candidates that `keep` accepts to the front, and returns how many they are.
template <class Keep>
SS_DEVICE uint32_t compact(Candidate* candidates, uint32_t count, Keep keep) {
  constexpr int kAtOnce = 4;
  __shared__ uint32_t kept;
  if (threadIdx.x == 0) kept = 0;
  for (uint32_t first = 0; first < count; first += kAtOnce * blockDim.x) {
    Candidate own[kAtOnce];
    const auto place = [&](int i) { return first + i * blockDim.x + threadIdx.x; };
    SS_UNROLL for (int i = 0; i < kAtOnce; ++i) own[i] = candidates[lesser(place(i), count - 1)];
    __syncthreads();
    SS_UNROLL for (int i = 0; i < kAtOnce; ++i) {
      if (place(i) < count && keep(own[i])) candidates[atomicAdd(&kept, 1u)] = own[i];
    }
  }
  __syncthreads();
  return kept;
}

}  // namespace simsearch::gpu
