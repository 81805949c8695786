// One thread's rescoring of the pairs that survive its scans.
//
// A pair whose estimate beats the cutoff is rescored at once, because it will probably raise the threshold. The others
// are postponed.
#pragma once

#include "waiting.h"

namespace simsearch::cpu {

class Rescorer {
 public:
  Rescorer(const Corpus& corpus, const RowOps& ops, const Queries& queries, Results& results, Team& team)
      : corpus_(corpus), ops_(ops), queries_(queries), results_(results), team_(team) {}

  // Returns whether the pair beat its threshold. `row` has its values, if they are at hand. Throws BadRow.
  bool rescore(int query, int64_t slot, const float* row = nullptr);
  void postpone(const Pair& pair, Cutoffs& cutoffs);
  // Rescores the postponed pairs that still survive.
  void finish(Cutoffs& cutoffs);

 private:
  void rescore_all(const std::vector<Pair>& pairs);

  const Corpus& corpus_;
  const RowOps& ops_;
  const Queries& queries_;
  Results& results_;
  Team& team_;
  Buffer<float> scratch_;
  Waiting postponed_{team_.threads()};
  int64_t unpolled_ = 0;
};

}  // namespace simsearch::cpu
