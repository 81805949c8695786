// One thread's rescoring of the pairs that survive its scans.
//
// A pair whose estimate beats the cutoff is rescored at once, because it will probably raise the threshold. One that
// survives only by its margin waits: by the end of the search most of those can be dropped unread.
#pragma once

#include <algorithm>
#include <vector>

#include "queries.h"
#include "results.h"

namespace simsearch::cpu {

// One thread's view of the thresholds, on the scale of one scan's upper bounds.
class Cutoffs {
 public:
  Cutoffs(Metric metric, const PackedQueries& packed, int queries, Results& results, const Groups& groups)
      : metric_(metric),
        packed_(packed),
        results_(results),
        groups_(groups),
        padded_(packed.padded_count()),
        values_(2 * padded_),
        last_groups_(groups ? queries : 0, {groups.missing, -kInfinity, 0}) {
    shut();
    for (int i = 0; i < queries; ++i) refresh(i);
  }

  const float* data() const { return values_.get(); }

  float refresh(int query) {
    const float threshold = results_.threshold(query);
    if (threshold != values_[padded_ + query]) {
      values_[padded_ + query] = threshold;
      values_[query] = cutoff(metric_, packed_.terms(query), threshold);
    }
    return values_[query];
  }

  // Lets next to nothing survive, until each query is refreshed.
  void shut() {
    std::fill_n(values_.get(), padded_, kInfinity);
    std::fill_n(values_.get() + padded_, padded_, NAN);
  }

  // For one row with this upper bound, which in a search by groups must also be able to beat its group's best.
  float of(int query, int64_t slot, float upper) {
    const float for_all = refresh(query);
    if (!groups_ || upper < for_all) return for_all;
    GroupCutoff& last = last_groups_[query];  // a group's rows tend to come together
    const int64_t key = groups_.key(slot);
    const uint32_t changes = results_.group_changes(query);
    if (key != last.key || (changes != last.changes && !(upper < last.cutoff))) {
      last = {key, cutoff(metric_, packed_.terms(query), results_.group_threshold(query, key)), changes};
    }
    return greater(last.cutoff, for_all);
  }

 private:
  struct GroupCutoff {
    int64_t key;
    float cutoff;
    uint32_t changes;  // that there had been when it was looked up
  };

  Metric metric_;
  const PackedQueries& packed_;
  Results& results_;
  const Groups& groups_;
  int padded_;
  Buffer<float> values_;  // the cutoffs, then the thresholds they came from
  std::vector<GroupCutoff> last_groups_;
};

class Rescorer {
 public:
  Rescorer(const Corpus& corpus, const RowOps& ops, const Queries& queries, Results& results, Team& team)
      : corpus_(corpus), ops_(ops), queries_(queries), results_(results), team_(team), scratch_(corpus.dim) {}

  // Throws BadRow.
  void rescore(int query, int64_t slot);
  void postpone(int query, int64_t slot, float upper, Cutoffs& cutoffs);
  // Rescores the postponed pairs that still survive.
  void finish(Cutoffs& cutoffs);

 private:
  struct Pair {
    float upper;
    int query;
    int64_t slot;
  };

  void drop_beaten(Cutoffs& cutoffs);

  const Corpus& corpus_;
  const RowOps& ops_;
  const Queries& queries_;
  Results& results_;
  Team& team_;
  Buffer<float> scratch_;
  std::vector<Pair> postponed_;
  int64_t unpolled_ = 0;
};

}  // namespace simsearch::cpu
