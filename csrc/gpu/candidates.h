// What the kernels between scans share. Each has one block for each query.
#pragma once

#include "block_order.h"
#include "kernels.h"

namespace simsearch::gpu {

constexpr int kMaxThreads = 1024;

// The candidates that a block can list in shared memory.
constexpr uint32_t kRoom = 2048, kCrowdedRoom = 384;

// Whether there are so many queries, with so little each, that a wave should have one and little shared memory.
inline bool is_crowded(const Call& call, const Batch& batch) {
  // The exact scan leaves every pair of a first stage, unless k is small beside a tile.
  const uint32_t little = batch.way == Way::exact && batch.k > 16 ? kCrowdedRoom : 4096;
  return is_large(call.workspace.info, batch.count) && batch.capacity <= little && batch.k <= 256 && !batch.groups.keys;
}

inline int threads_for(const Call& call, const Batch& batch) {
  if (is_crowded(call, batch)) return call.workspace.info.wave;
  const bool idle_multiprocessors = batch.count <= 2 * call.workspace.info.multiprocessors;
  return idle_multiprocessors && batch.capacity > 2048 ? kMaxThreads : kBlock;
}

SS_DEVICE Candidate* own_candidates(const Batch& batch) {
  return batch.candidates + int64_t(blockIdx.x) * batch.capacity;
}

// None, if some were lost: that query is searched again anyway.
SS_DEVICE uint32_t own_count(const Batch& batch) {
  const uint32_t count = batch.counts[blockIdx.x];
  return count <= batch.most ? count : 0;
}

SS_DEVICE int64_t group_of(const Batch& batch, const Segment& segment, const Candidate& candidate) {
  return batch.groups.keys[segment.slot(candidate.row & ~Candidate::kRescored)];
}

}  // namespace simsearch::gpu
