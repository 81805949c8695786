// One thread's view of the thresholds, on the scale of one scan's upper bounds.
#pragma once

#include <algorithm>
#include <vector>

#include "queries.h"
#include "results.h"

namespace simsearch::cpu {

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

}  // namespace simsearch::cpu
