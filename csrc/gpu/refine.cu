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
    return float_of(kth_largest(count, k, [&](uint32_t i) { return key_of(candidates[i].value); }, true).key);
  // The k-th largest of the threads' maxima is a little below the true one, and takes one pass.
  uint32_t largest = 0;
  SS_UNROLL_BY(4)
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) largest = greater(largest, key_of(candidates[i].value));
  return float_of(kth_largest(blockDim.x, k, [&](uint32_t) { return largest; }, true).key);
}

__global__ void __launch_bounds__(kMaxThreads) set_bars_kernel(Chain chain, Batch batch, uint32_t expected) {
  chain.wait();
  const float bar = bar_for(batch, greater(expected, uint32_t(batch.rank) - batch.states[blockIdx.x].kept));
  if (threadIdx.x == 0) batch.states[blockIdx.x].bar = bar;
}

template <class Reader, uint32_t kMostLeaders>
__global__ void __launch_bounds__(kMaxThreads)
    thresholds_kernel(Chain chain, Batch batch, Segment segment, uint32_t wanted, bool keep) {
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

// The hits that compete for the best k: those kept so far, and the rescored candidates that reach the threshold. Each
// has a place among all of both.
template <uint32_t kListed>
class Contenders {
 public:
  SS_DEVICE Contenders(const Batch& batch, const Segment& segment, const QueryState& state, uint32_t candidates)
      : batch_(batch),
        segment_(segment),
        best_(batch.best + blockIdx.x * batch.k),
        candidates_(own_candidates(batch)),
        kept_(state.kept),
        all_(kept_ + candidates),
        threshold_(state.threshold) {
    // Usually they are few among many candidates, and are listed in shared memory for the passes that follow.
    __shared__ uint32_t keys[kListed], places[kListed], found;
    const int64_t last_id = state.last_id;
    if (threadIdx.x == 0) found = 0;
    __syncthreads();
    for_each_key(
        all_, [&](uint32_t place) { return key_at(place); },
        [&](uint32_t place, uint32_t key) {
          if (!key) return;
          if (key == key_of(threshold_) && place >= kept_ && id(place) > last_id) {
            candidates_[place - kept_].value = NAN;
          } else if (const uint32_t i = atomicAdd(&found, 1u); i < kListed) {
            keys[i] = key, places[i] = place;
          }
        });
    __syncthreads();
    count = found, fresh = count - lesser(count, kept_);
    keys_ = keys, places_ = places;
  }

  // Calls use(span, key, place), with two functions of i below `span`. The key is 0 where there is no contender.
  template <class Use>
  SS_DEVICE void visit(Use use) const {
    if (count <= kListed)
      return use(count, [&](uint32_t i) { return keys_[i]; }, [&](uint32_t i) { return places_[i]; });
    use(all_, [&](uint32_t i) { return key_at(i); }, [](uint32_t i) { return i; });
  }

  SS_DEVICE int64_t id(uint32_t place) const {
    return place < kept_ ? best_[place].id : segment_.id(candidates_[place - kept_].row & ~Candidate::kRescored);
  }
  SS_DEVICE int64_t group(uint32_t place) const {
    return place < kept_ ? batch_.groups.best[blockIdx.x * batch_.k + place]
                         : group_of(batch_, segment_, candidates_[place - kept_]);
  }

  uint32_t count, fresh;  // all, and about how many of them are candidates

 private:
  // Without a branch, so that several loads can be in flight. One that has been beaten has NaN.
  SS_DEVICE uint32_t key_at(uint32_t place) const {
    const bool is_kept = place < kept_;
    const Candidate* candidate = candidates_ + (is_kept ? 0 : place - kept_);
    const float merit = *(is_kept ? &best_[place].merit : &candidate->value);
    const bool is_hit = is_kept | bool(candidate->row & Candidate::kRescored);
    return is_hit & (merit >= (is_kept ? -kInfinity : threshold_)) ? key_of(merit) : 0;
  }

  const Batch& batch_;
  const Segment& segment_;
  const Hit* best_;
  Candidate* candidates_;
  uint32_t kept_, all_;
  float threshold_;
  const uint32_t *keys_, *places_;
};

constexpr uint64_t kReverse = ~uint64_t(0) >> 1;  // gives lower ids higher keys

// Among the contenders that tie at the k-th merit, those up to this id still have a place. id_key(i) is the id of one
// that ties, reversed, and otherwise 0.
template <class IdKey>
SS_DEVICE int64_t last_tied_id(uint32_t span, uint32_t wanted, bool short_ids, IdKey id_key) {
  const Kth high = short_ids ? Kth{uint32_t(kReverse >> 32), wanted, 0}
                             : kth_largest(span, wanted, [&](uint32_t i) { return uint32_t(id_key(i) >> 32); });
  const Kth low = kth_largest(
      span, high.wanted,
      [&](uint32_t i) {
        const uint64_t key = id_key(i);
        return key >> 32 == high.key ? uint32_t(key) : 0;
      },
      true);
  return int64_t((uint64_t(high.key) << 32 | low.key) ^ kReverse);
}

// It sorts and writes the answers itself if it has a thread for each.
template <uint32_t kListed>
__global__ void __launch_bounds__(kMaxThreads)
    merge_kernel(Chain chain, Batch batch, Segment segment, Outlook outlook, Answers answers) {
  chain.wait();
  __shared__ Hit to_sort[kListed == kRoom ? kMaxThreads : 64];
  __shared__ uint32_t placed;
  __shared__ unsigned long long last_key;
  QueryState& state = batch.states[blockIdx.x];
  const uint32_t arrived = batch.counts[blockIdx.x], count = own_count(batch), rank = uint32_t(batch.rank);
  float threshold = state.threshold;
  const bool lost = arrived > batch.most || state.overflow, sorts = answers.ids && batch.k <= blockDim.x;
  if (threadIdx.x == 0) placed = 0, last_key = kNoRow;
  const Contenders<kListed> contenders(batch, segment, state, count);

  const bool raises = contenders.count >= rank + (answers.ids != nullptr);
  Hit* best = sorts ? to_sort : batch.next_best + blockIdx.x * batch.k;
  contenders.visit([&](uint32_t span, auto key_at, auto place_at) {
    const Kth kth = raises ? kth_largest(span, rank, key_at, answers.ids) : Kth{1, 0, 0};
    if (raises) threshold = float_of(kth.key);
    const auto id_key = [&](uint32_t i) { return key_at(i) == kth.key ? contenders.id(place_at(i)) ^ kReverse : 0; };
    const int64_t last_id =
        kth.ties > kth.wanted ? last_tied_id(span, kth.wanted, segment.has_short_ids(), id_key) : INT64_MAX;
    for_each_key(span, key_at, [&](uint32_t i, uint32_t key) {
      if (key < kth.key) return;
      const int64_t id = contenders.id(place_at(i));
      if (key == kth.key && id > last_id) return;
      if (key == kth.key && !answers.ids) atomicMin(&last_key, static_cast<unsigned long long>(id ^ kReverse));
      const uint32_t place = atomicAdd(&placed, 1u);
      best[place] = {float_of(key), id};
      if (batch.groups.keys) batch.groups.next_best[blockIdx.x * batch.k + place] = contenders.group(place_at(i));
    });
  });

  if (threadIdx.x == 0 && arrived > batch.most) state.overflow = uint32_t(lesser(arrived * outlook.to_go, 2e9f));
  if (answers.ids) {
    __syncthreads();
    if (threadIdx.x == 0) answers.report.write(batch, blockIdx.x, state.kept = placed);
    if (!sorts) return;
    sort_hits(best, placed);
    if (threadIdx.x < batch.k)
      answers.write(batch, blockIdx.x, threadIdx.x, threadIdx.x < placed ? best + threadIdx.x : nullptr);
    return;
  }

  const float raised = lost ? kInfinity : cutoff(batch.metric, state.terms, threshold);
  const uint32_t left = compact(own_candidates(batch), count, [&](const Candidate& candidate) {
    return !(candidate.row & Candidate::kRescored) && !(candidate.value < raised);
  });
  if (threadIdx.x != 0) return;
  if (const uint32_t survivors = left + contenders.fresh; survivors > outlook.most_left) {
    state.overflow = uint32_t(lesser(survivors * outlook.to_go, 2e9f));
    batch.cutoffs[blockIdx.x] = kInfinity;
    batch.counts[blockIdx.x] = 0;
    return;
  }
  if (raises) state.threshold = threshold, state.last_id = int64_t(last_key ^ kReverse);
  state.kept = placed;
  batch.cutoffs[blockIdx.x] = raised;
  batch.counts[blockIdx.x] = left;
}

__global__ void report_kernel(Batch batch, Report report) {
  const int query = blockIdx.x * kBlock + threadIdx.x;
  if (query < batch.count) report.write(batch, query, 0);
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
  const double mean = batch.rank * share, spread = std::sqrt(mean * (1 - share));
  const uint32_t expected = uint32_t(lesser<double>(batch.rank, std::floor(mean + 2 * spread) + 1));
  launch_chained(call, set_bars_kernel, batch.count, threads_for(call, batch), 0, batch,
                 blunt ? 2 * expected : expected);
}

void merge(Call& call, Batch& batch, const Segment& segment, const Outlook& outlook, const Answers& answers) {
  Trace trace("merge");
  if (batch.groups.keys) thin_groups(call, batch, segment);
  if (answers.ids && (answer_directly(call, batch, segment, answers) || sort_candidates(call, batch, segment, answers)))
    return;
  const int threads = threads_for(call, batch);
  launch_chained(call, is_crowded(call, batch) ? merge_kernel<kCrowdedRoom> : merge_kernel<kRoom>, batch.count, threads,
                 0, batch, segment, outlook, answers);
  std::swap(batch.best, batch.next_best);
  std::swap(batch.groups.best, batch.groups.next_best);
  batch.merged = true;
  if (answers.ids && batch.k > threads) sort_best(call, batch, segment, answers);
}

void take_thresholds(Call& call, const Batch& batch, const Segment& segment, bool blunt, bool keep) {
  Trace trace("seed");
  const int threads = batch.count <= 2 * call.workspace.info.multiprocessors ? kMaxThreads : threads_for(call, batch);
  with_reader(
      segment.vectors,
      [&](auto reader) {
        using Reader = decltype(reader);
        launch_chained(
            call, is_crowded(call, batch) ? thresholds_kernel<Reader, kCrowdedRoom> : thresholds_kernel<Reader, kRoom>,
            batch.count, threads, 0, batch, segment, uint32_t(batch.k) * (blunt ? 2 : 1), keep);
      },
      Loads::ones);
}

void report_outcomes(Call& call, const Batch& batch, const Report& report) {
  launch(report_kernel, ceil_div(batch.count, kBlock), kBlock, call.stream, batch, report);
}

void keep_in_range(Call& call, const Batch& batch) {
  launch(keep_in_range_kernel, batch.count, threads_for(call, batch), call.stream, batch);
}

}  // namespace simsearch::gpu
