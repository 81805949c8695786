// The last merge for queries with little to choose from, whose blocks would take longer to start than to finish.
// It ignores the thresholds, which are never guesses for k = 1 or so few rows.
#include "candidates.h"
#include "chain.h"
#include "steps.h"

namespace simsearch::gpu {
namespace {

constexpr int kMostCounted = 128;

// The i-th of a query's `kept` hits and then its candidates. Returns false for one that was not rescored.
SS_DEVICE bool read_hit(const Batch& batch, const Segment& segment, int query, uint32_t kept, uint32_t i, Hit& hit) {
  if (i < kept) return hit = batch.best[query * batch.k + i], true;
  const Candidate candidate = batch.candidates[int64_t(query) * batch.capacity + i - kept];
  if (!(candidate.row & Candidate::kRescored)) return false;
  return hit = {candidate.value, segment.id(candidate.row & ~Candidate::kRescored)}, true;
}

// For k = 1, a thread for each query.
__global__ void __launch_bounds__(kBlock)
    answer_one_kernel(Chain chain, Batch batch, Segment segment, Answers answers) {
  chain.wait();
  const int query = blockIdx.x * kBlock + threadIdx.x;
  if (query >= batch.count) return;
  QueryState& state = batch.states[query];
  const uint32_t count = batch.counts[query], kept = state.kept;
  if (count > batch.most) state.overflow = count;
  bool found = false;
  Hit best{}, hit{};
  for (uint32_t i = 0; i < kept + count && count <= batch.most; ++i) {
    if (read_hit(batch, segment, query, kept, i, hit) && (!found || RanksBefore{}(hit, best))) best = hit, found = true;
  }
  answers.report.write(batch, query, found);
  answers.write(batch, query, 0, found ? &best : nullptr);
}

// For few rows, a wave for each query. A hit's place is the number of those that rank before it.
__global__ void __launch_bounds__(kBlock)
    answer_by_counting_kernel(Chain chain, Batch batch, Segment segment, Answers answers) {
  __shared__ Hit lists[kBlock / kWave][kMostCounted];
  chain.wait();
  const int query = (blockIdx.x * kBlock + threadIdx.x) / kWave;
  if (query >= batch.count) return;
  QueryState& state = batch.states[query];
  const uint32_t count = batch.counts[query], kept = state.kept, all = count <= batch.most ? kept + count : 0;
  Hit* hits = lists[threadIdx.x / kWave];
  uint32_t found = 0;
  for (uint32_t first = 0; first < all; first += kWave) {
    Hit hit{};
    const bool real = first + lane() < all && read_hit(batch, segment, query, kept, first + lane(), hit);
    const uint64_t lanes = ballot(real);
    if (real) hits[found + lanes_before(lanes)] = hit;
    found += __popcll(lanes);
  }
  sync_wave();
  for (uint32_t i = lane(); i < greater<int64_t>(found, batch.k); i += kWave) {
    const Hit own = i < found ? hits[i] : Hit{};
    uint32_t place = i < found ? 0 : i;
    SS_UNROLL_BY(8)
    for (uint32_t j = 0, end = i < found ? found : 0; j < end; ++j) place += RanksBefore{}(hits[j], own);
    if (place < batch.k) answers.write(batch, query, place, i < found ? &own : nullptr);
  }
  if (lane() != 0) return;
  if (count > batch.most) state.overflow = count;
  answers.report.write(batch, query, uint32_t(lesser<int64_t>(found, batch.k)));
}

}  // namespace

bool answer_directly(Call& call, const Batch& batch, const Segment& segment, const Answers& answers) {
  if (batch.k == 1 && is_crowded(call, batch)) {
    launch_chained(call, answer_one_kernel, ceil_div(batch.count, kBlock), kBlock, 0, batch, segment, answers);
    return true;
  }
  if (batch.groups.keys || segment.count + (batch.merged ? batch.k : 0) > kMostCounted) return false;
  launch_chained(call, answer_by_counting_kernel, ceil_div(batch.count, kBlock / call.workspace.info.wave), kBlock, 0,
                 batch, segment, answers);
  return true;
}

}  // namespace simsearch::gpu
