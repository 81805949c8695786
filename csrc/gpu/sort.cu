// Sorting a best k that is too long for the block that chose it: runs in shared memory, which are then merged in pairs.
#include <utility>

#include "candidates.h"
#include "chain.h"
#include "steps.h"

namespace simsearch::gpu {
namespace {

// A thread has one of the k places of one query. Only the last kernel has `answers`.
struct Place {
  SS_DEVICE explicit Place(const Batch& batch) {
    const uint32_t blocks = (uint32_t(batch.k) + blockDim.x - 1) / blockDim.x;
    query = blockIdx.x / blocks;
    first = blockIdx.x % blocks * blockDim.x;
    own = first + threadIdx.x;
    count = batch.states[query].kept;
    hits = batch.best + query * batch.k;
  }

  SS_DEVICE void put(const Batch& batch, const Answers& answers, uint32_t place, const Hit& hit) const {
    if (own < count && !answers.ids) batch.next_best[query * batch.k + place] = hit;
    if (own < batch.k && answers.ids) answers.write(batch, query, place, own < count ? &hit : nullptr);
  }

  int query;
  uint32_t first, own, count;
  const Hit* hits;
};

__global__ void __launch_bounds__(kMaxThreads) sort_runs_kernel(Chain chain, Batch batch, Answers answers) {
  __shared__ Hit run[kMaxThreads];
  chain.wait();
  const Place at(batch);
  if (at.own < at.count) run[threadIdx.x] = at.hits[at.own];
  __syncthreads();
  sort_hits(run, at.count > at.first ? lesser<uint32_t>(at.count - at.first, blockDim.x) : 0);
  at.put(batch, answers, at.own, run[threadIdx.x]);
}

__global__ void __launch_bounds__(kBlock) merge_runs_kernel(Chain chain, Batch batch, uint32_t run, Answers answers) {
  chain.wait();
  const Place at(batch);
  const Hit hit = at.own < at.count ? at.hits[at.own] : Hit{};
  at.put(batch, answers, at.own < at.count ? merged_place(at.hits, at.count, run, at.own, hit) : at.own, hit);
}

}  // namespace

void sort_best(Call& call, Batch& batch, const Answers& answers) {
  const int threads = int(batch.k <= kMaxThreads ? round_up(batch.k, 64) : kMaxThreads / 2);
  const auto if_whole = [&](int64_t run) { return run >= batch.k ? answers : Answers{}; };
  launch_chained(call, sort_runs_kernel, batch.count * ceil_div(batch.k, threads), threads, 0, batch,
                 if_whole(threads));
  for (int64_t run = threads; run < batch.k; run *= 2) {
    std::swap(batch.best, batch.next_best);
    launch_chained(call, merge_runs_kernel, batch.count * ceil_div(batch.k, kBlock), kBlock, 0, batch, uint32_t(run),
                   if_whole(2 * run));
  }
}

}  // namespace simsearch::gpu
