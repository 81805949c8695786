// Between the scans of a search by groups: choosing a row of each to rescore, and keeping only each group's best.
#include "candidates.h"
#include "steps.h"

namespace simsearch::gpu {
namespace {

SS_DEVICE uint32_t bucket_of(int64_t key, uint32_t buckets) {
  return uint32_t((uint64_t(key) * 0x9e3779b97f4a7c15 >> 32) * buckets >> 32);
}

// Groups that share a bucket get one leader between them. The other waits for a later round, which costs only time.
__global__ void __launch_bounds__(kMaxThreads) choose_leaders_kernel(Batch batch, Segment segment) {
  __shared__ uint32_t highest[kLeaderBuckets];
  Candidate* candidates = own_candidates(batch);
  const uint32_t count = own_count(batch);
  const auto bucket = [&](const Candidate& candidate) {
    const int64_t key = group_of(batch, segment, candidate);
    return bucket_of(key == batch.groups.missing ? ~int64_t(candidate.row) : key, kLeaderBuckets);
  };
  for (uint32_t i = threadIdx.x; i < kLeaderBuckets; i += blockDim.x) highest[i] = 0;
  __syncthreads();
  SS_UNROLL_BY(4) for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
    const Candidate candidate = candidates[i];
    atomicMax(&highest[bucket(candidate)], key_of(candidate.value));
  }
  __syncthreads();
  // The best k so far may each have a leader that does not beat them.
  const uint32_t bar = kth_largest(kLeaderBuckets, 2 * batch.k, [&](uint32_t i) { return highest[i]; }).key;
  SS_UNROLL_BY(4) for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
    const Candidate candidate = candidates[i];
    const uint32_t key = key_of(candidate.value);
    if (key >= bar && key == highest[bucket(candidate)]) candidates[i].value = kInfinity;
  }
  if (threadIdx.x == 0) batch.states[blockIdx.x].bar = kInfinity;
}

// The best hit of each group, among those kept and the rescored candidates: a hash table of their places.
class Leaders {
 public:
  static constexpr uint32_t kNone = ~0u, kInShared = 4096;

  SS_DEVICE Leaders(const Batch& batch, const Segment& segment)
      : kept(batch.states[blockIdx.x].kept),
        places(kept + own_count(batch)),
        batch_(batch),
        segment_(segment),
        best_(batch.best + blockIdx.x * batch.k),
        candidates_(own_candidates(batch)) {
    __shared__ uint32_t table[kInShared], hits;
    if (threadIdx.x == 0) hits = 0;
    __syncthreads();
    uint32_t own = 0;
    SS_UNROLL_BY(4) for (uint32_t place = threadIdx.x; place < places; place += blockDim.x) own += is_hit(place);
    if (own) atomicAdd(&hits, own);
    __syncthreads();
    size_ = greater(2 * hits, 256u);
    table_ = size_ <= kInShared ? table : batch.groups.tables + blockIdx.x * 2 * (batch.capacity + batch.k);
    for (uint32_t i = threadIdx.x; i < size_; i += blockDim.x) table_[i] = kNone;
    __syncthreads();
    for (uint32_t place = threadIdx.x; place < places; place += blockDim.x) {
      if (is_hit(place) && group(place) != batch.groups.missing) insert(place);
    }
    __syncthreads();
  }

  SS_DEVICE bool is_hit(uint32_t place) const {
    return place < kept || candidates_[place - kept].row & Candidate::kRescored;
  }
  SS_DEVICE float value(uint32_t place) const {
    return place < kept ? best_[place].merit : candidates_[place - kept].value;
  }

  // The place of the best hit of this one's group, or kNone.
  SS_DEVICE uint32_t leader_of(uint32_t place) const {
    const int64_t key = group(place);
    for (uint32_t at = bucket_of(key, size_);; at = at + 1 < size_ ? at + 1 : 0) {
      const uint32_t held = read_fresh(table_ + at);
      if (held == kNone || group(held) == key) return held;
    }
  }

  // `merge` passes over both marks.
  SS_DEVICE void drop(uint32_t place) {
    if (place < kept) {
      best_[place].merit = NAN;
    } else {
      candidates_[place - kept] = {-kInfinity, 0};
    }
  }

  uint32_t kept, places;

 private:
  SS_DEVICE int64_t group(uint32_t place) const {
    return place < kept ? batch_.groups.best[blockIdx.x * batch_.k + place]
                        : group_of(batch_, segment_, candidates_[place - kept]);
  }

  SS_DEVICE Hit hit(uint32_t place) const {
    if (place < kept) return best_[place];
    return {value(place), segment_.id(candidates_[place - kept].row & ~Candidate::kRescored)};
  }

  SS_DEVICE void insert(uint32_t place) {
    const int64_t key = group(place);
    const Hit own = hit(place);
    for (uint32_t at = bucket_of(key, size_), expected = kNone;;) {
      const uint32_t held = atomicCAS(table_ + at, expected, place);
      if (held == expected) return;
      if (group(held) != key) {
        at = at + 1 < size_ ? at + 1 : 0;
      } else if (RanksBefore{}(own, hit(held))) {
        expected = held;
      } else {
        return;
      }
    }
  }

  const Batch& batch_;
  const Segment& segment_;
  Hit* best_;
  Candidate* candidates_;
  uint32_t *table_, size_;
};

__global__ void __launch_bounds__(kMaxThreads) thin_groups_kernel(Batch batch, Segment segment) {
  Leaders leaders(batch, segment);
  const QueryTerms terms = batch.states[blockIdx.x].terms;
  for (uint32_t place = threadIdx.x; place < leaders.places; place += blockDim.x) {
    const uint32_t leader = leaders.leader_of(place);
    if (leader == Leaders::kNone || leader == place) continue;
    if (leaders.is_hit(place) || leaders.value(place) < cutoff(batch.metric, terms, leaders.value(leader)))
      leaders.drop(place);
  }
}

}  // namespace

void choose_leaders(Call& call, const Batch& batch, const Segment& segment) {
  launch(choose_leaders_kernel, batch.count, threads_for(call, batch), call.stream, batch, segment);
}

void thin_groups(Call& call, const Batch& batch, const Segment& segment) {
  launch(thin_groups_kernel, batch.count, threads_for(call, batch), call.stream, batch, segment);
}

}  // namespace simsearch::gpu
