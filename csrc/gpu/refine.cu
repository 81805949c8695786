// Between scans: choosing what to rescore, and keeping the best k. One block for each query.
#include <cmath>
#include <utility>

#include "candidates.h"
#include "chain.h"
#include "readers.h"
#include "steps.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

// A value that k of the query's candidates reach, or a few more.
SS_DEVICE float bar_for(const Batch& batch, uint32_t k) {
  const Candidate* candidates = own_candidates(batch);
  const uint32_t count = own_count(batch);
  if (count <= k) return -kInfinity;
  if (4 * k > blockDim.x)
    return float_of(kth_largest(count, k, [&](uint32_t i) { return key_of(candidates[i].value); }).key);
  // The k-th largest of the threads' maxima is a little below the true one, and takes one pass.
  uint32_t largest = 0;
  SS_UNROLL_BY(4)
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) largest = greater(largest, key_of(candidates[i].value));
  return float_of(kth_largest(blockDim.x, k, [&](uint32_t) { return largest; }).key);
}

__global__ void __launch_bounds__(kMaxThreads) set_bars_kernel(Chain chain, Batch batch, uint32_t expected) {
  chain.wait();
  const float bar = bar_for(batch, greater(expected, uint32_t(batch.k) - batch.states[blockIdx.x].kept));
  if (threadIdx.x == 0) batch.states[blockIdx.x].bar = bar;
}

template <class Reader>
__global__ void __launch_bounds__(kMaxThreads)
    thresholds_kernel(Chain chain, Batch batch, Segment segment, uint32_t wanted, bool keep) {
  constexpr uint32_t kMostLeaders = 2048;
  __shared__ Candidate leaders[kMostLeaders];
  __shared__ uint32_t found;
  chain.wait();
  QueryState& state = batch.states[blockIdx.x];
  const float threshold = state.threshold;
  Candidate* candidates = own_candidates(batch);
  const uint32_t count = own_count(batch), room = lesser(2 * wanted, kMostLeaders);  // any number may tie
  if (keep && count == 0) return;                                                    // an overflow is left to `merge`
  if (threadIdx.x == 0) found = 0;
  const float bar = greater(batch.cutoffs[blockIdx.x], bar_for(batch, wanted));
  __syncthreads();
  SS_UNROLL_BY(4) for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
    const Candidate candidate = candidates[i];
    const uint32_t place = candidate.value < bar ? room : atomicAdd(&found, 1u);
    if (place < room) leaders[place] = candidate;
  }
  __syncthreads();
  const uint32_t leading = lesser(found, room);
  for (uint32_t i = threadIdx.x / kWave; i < leading; i += blockDim.x / kWave) {
    const float merit = merit_of_row<Reader>(batch, segment, blockIdx.x, int(leaders[i].row));
    if (lane() == 0) leaders[i].value = merit;
  }
  __syncthreads();
  const auto key = [&](uint32_t i) { return key_of(leaders[i].value); };
  const float kth = leading < batch.k ? -kInfinity : float_of(kth_largest(leading, uint32_t(batch.k), key).key);
  const float raised = cutoff(batch.metric, state.terms, greater(threshold, kth));
  const uint32_t left =
      keep ? compact(candidates, count, [&](const Candidate& candidate) { return !(candidate.value < raised); }) : 0;
  if (threadIdx.x != 0) return;
  state.threshold = greater(threshold, kth);
  batch.cutoffs[blockIdx.x] = raised;
  batch.counts[blockIdx.x] = left;
}

// The hits that compete for the best k: those kept so far, and the rescored candidates that reach the threshold.
class Contenders {
 public:
  static constexpr uint32_t kListed = 2048;

  SS_DEVICE Contenders(const Batch& batch, const Segment& segment, const QueryState& state, uint32_t candidates)
      : batch_(batch),
        segment_(segment),
        best_(batch.best + blockIdx.x * batch.k),
        candidates_(own_candidates(batch)),
        kept_(state.kept),
        threshold_(state.threshold) {
    // Usually they are few among many candidates, and are listed in shared memory for the passes that follow.
    __shared__ uint32_t keys[kListed], places[kListed], found;
    if (threadIdx.x == 0) found = 0;
    __syncthreads();
    SS_UNROLL_BY(4) for (uint32_t place = threadIdx.x; place < kept_ + candidates; place += blockDim.x) {
      const uint32_t key = key_at(place);
      const uint32_t i = key ? atomicAdd(&found, 1u) : kListed;
      if (i < kListed) keys[i] = key, places[i] = place;
    }
    __syncthreads();
    count = found;
    span = count <= kListed ? count : kept_ + candidates;
    keys_ = count <= kListed ? keys : nullptr;
    places_ = places;
  }

  // For i below `span`. The key is 0 where there is no contender.
  SS_DEVICE uint32_t key(uint32_t i) const { return keys_ ? keys_[i] : key_at(i); }
  SS_DEVICE int64_t id(uint32_t i) const {
    const uint32_t place = keys_ ? places_[i] : i;
    return place < kept_ ? best_[place].id : segment_.id(candidates_[place - kept_].row & ~Candidate::kRescored);
  }
  SS_DEVICE int64_t group(uint32_t i) const {
    const uint32_t place = keys_ ? places_[i] : i;
    return place < kept_ ? batch_.groups.best[blockIdx.x * batch_.k + place]
                         : group_of(batch_, segment_, candidates_[place - kept_]);
  }

  uint32_t count, span;

 private:
  SS_DEVICE uint32_t key_at(uint32_t place) const {
    if (place < kept_) return best_[place].merit == best_[place].merit ? key_of(best_[place].merit) : 0;
    const Candidate candidate = candidates_[place - kept_];
    return candidate.row & Candidate::kRescored && candidate.value >= threshold_ ? key_of(candidate.value) : 0;
  }

  const Batch& batch_;
  const Segment& segment_;
  const Hit* best_;
  const Candidate* candidates_;
  uint32_t kept_;
  float threshold_;
  const uint32_t *keys_, *places_;
};

// Among the contenders that tie at the k-th merit, the last id that still has a place.
SS_DEVICE int64_t last_tied_id(const Contenders& contenders, const Kth& kth) {
  constexpr uint64_t kReverse = ~uint64_t(0) >> 1;  // lower ids get higher keys
  const auto id_key = [&](uint32_t i) { return contenders.key(i) == kth.key ? contenders.id(i) ^ kReverse : 0; };
  const Kth high = kth_largest(contenders.span, kth.wanted, [&](uint32_t i) { return uint32_t(id_key(i) >> 32); });
  const Kth low = kth_largest(contenders.span, high.wanted, [&](uint32_t i) {
    const uint64_t key = id_key(i);
    return key >> 32 == high.key ? uint32_t(key) : 0;
  });
  return int64_t((uint64_t(high.key) << 32 | low.key) ^ kReverse);
}

SS_DEVICE Outcome outcome_of(const QueryState& state, uint32_t found) {
  return {state.bad_row, state.overflow,          state.past_head,
          found,         is_finite(state.square), state.terms.kind == QueryTerms::zero};
}

SS_DEVICE void write_answers(const Batch& batch, Hit* hits, int64_t count, const Answers& answers) {
  sort_hits(hits, count);
  const int64_t first = (answers.picks ? answers.picks[blockIdx.x] : blockIdx.x) * batch.k;
  for (int64_t i = threadIdx.x; i < batch.k; i += blockDim.x) {
    answers.scores[first + i] = i < count ? score_of(batch.metric, hits[i].merit) : NAN;
    answers.ids[first + i] = i < count ? hits[i].id : -1;
  }
}

__global__ void __launch_bounds__(kMaxThreads)
    merge_kernel(Chain chain, Batch batch, Segment segment, Answers answers) {
  chain.wait();
  constexpr uint32_t kSortedInShared = 1024;
  __shared__ Hit to_sort[kSortedInShared];
  __shared__ uint32_t placed;
  QueryState& state = batch.states[blockIdx.x];
  const uint32_t arrived = batch.counts[blockIdx.x], count = own_count(batch), k = uint32_t(batch.k);
  float threshold = state.threshold;
  const bool lost = arrived > batch.capacity || state.overflow;
  if (threadIdx.x == 0) placed = 0;
  const Contenders contenders(batch, segment, state, count);

  Kth kth{1, 0, 0};
  int64_t last_id = INT64_MAX;
  if (contenders.count >= k) {
    kth = kth_largest(contenders.span, k, [&](uint32_t i) { return contenders.key(i); });
    if (kth.ties > kth.wanted) last_id = last_tied_id(contenders, kth);
    threshold = float_of(kth.key);
  }
  Hit* best = answers.outcomes && k <= kSortedInShared ? to_sort : batch.next_best + blockIdx.x * batch.k;
  for (uint32_t i = threadIdx.x; i < contenders.span; i += blockDim.x) {
    const uint32_t key = contenders.key(i);
    if (key < kth.key) continue;
    const int64_t id = contenders.id(i);
    if (key == kth.key && id > last_id) continue;
    const uint32_t place = atomicAdd(&placed, 1u);
    best[place] = {float_of(key), id};
    if (batch.groups.keys) batch.groups.next_best[blockIdx.x * batch.k + place] = contenders.group(i);
  }

  if (threadIdx.x == 0 && arrived > batch.capacity) state.overflow = greater(state.overflow, arrived);
  if (answers.outcomes) {
    __syncthreads();
    if (threadIdx.x == 0) answers.outcomes[blockIdx.x] = outcome_of(state, placed);
    return write_answers(batch, best, placed, answers);
  }

  const float raised = lost ? kInfinity : cutoff(batch.metric, state.terms, threshold);
  const uint32_t left = compact(own_candidates(batch), count, [&](const Candidate& candidate) {
    return !(candidate.row & Candidate::kRescored) && !(candidate.value < raised);
  });
  if (threadIdx.x != 0) return;
  state.threshold = threshold;
  state.kept = placed;
  batch.cutoffs[blockIdx.x] = raised;
  batch.counts[blockIdx.x] = left;
}

__global__ void report_kernel(Batch batch, Outcome* outcomes) {
  const int query = blockIdx.x * kBlock + threadIdx.x;
  if (query < batch.count) outcomes[query] = outcome_of(batch.states[query], 0);
}

__global__ void __launch_bounds__(kMaxThreads) keep_in_range_kernel(Batch batch) {
  const float threshold = batch.states[blockIdx.x].threshold;
  const uint32_t left = compact(own_candidates(batch), own_count(batch), [&](const Candidate& candidate) {
    return candidate.row & Candidate::kRescored && candidate.value >= threshold;
  });
  if (threadIdx.x == 0) batch.counts[blockIdx.x] = left;
}

}  // namespace

void set_bars(Call& call, const Batch& batch, const Segment& segment, double share, bool blunt) {
  Trace trace("select");
  if (batch.groups.keys && 4 * batch.k <= kLeaderBuckets) return choose_leaders(call, batch, segment);
  const double mean = batch.k * share, spread = std::sqrt(mean * (1 - share));
  const uint32_t expected = uint32_t(lesser<double>(batch.k, std::floor(mean + 2 * spread) + 1));
  launch_chained(call, set_bars_kernel, batch.count, threads_for(call, batch), 0, batch,
                 blunt ? 2 * expected : expected);
}

void merge(Call& call, Batch& batch, const Segment& segment, const Answers& answers) {
  Trace trace("merge");
  if (batch.groups.keys) thin_groups(call, batch, segment);
  launch_chained(call, merge_kernel, batch.count, threads_for(call, batch), 0, batch, segment, answers);
  std::swap(batch.best, batch.next_best);
  std::swap(batch.groups.best, batch.groups.next_best);
}

void take_thresholds(Call& call, const Batch& batch, const Segment& segment, bool blunt, bool keep) {
  Trace trace("seed");
  const int threads = batch.count <= 2 * call.workspace.info.multiprocessors ? kMaxThreads : kBlock;
  with_reader(segment.vectors, [&](auto reader) {
    launch_chained(call, thresholds_kernel<decltype(reader)>, batch.count, threads, 0, batch, segment,
                   uint32_t(batch.k) * (blunt ? 2 : 1), keep);
  });
}

void report_outcomes(Call& call, const Batch& batch, Outcome* outcomes) {
  launch(report_kernel, ceil_div(batch.count, kBlock), kBlock, call.stream, batch, outcomes);
}

void keep_in_range(Call& call, const Batch& batch) {
  launch(keep_in_range_kernel, batch.count, threads_for(call, batch), call.stream, batch);
}

}  // namespace simsearch::gpu
