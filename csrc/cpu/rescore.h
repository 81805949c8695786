// One thread's rescoring of the pairs that survive its scans.
//
// A pair whose estimate beats the cutoff is rescored soon, because it will probably raise the threshold: at once, or
// for a large k with the rest of its block. The others are postponed. Pairs that have waited share their rows' reading.
#pragma once

#include "block.h"
#include "waiting.h"

namespace simsearch::cpu {

class Rescorer {
 public:
  static constexpr size_t kMostSorted = 1 << 15;  // pairs at once

  Rescorer(const Corpus& corpus, const RowOps& ops, const Queries& queries, Results& results, Team& team)
      : corpus_(corpus), ops_(ops), queries_(queries), results_(results), team_(team) {}

  // Returns whether the pair beat its threshold. `row` has its values, if they are at hand. Throws BadRow.
  bool rescore(int query, int64_t slot, const float* row = nullptr);
  // Reads each row once, and returns how many pairs beat their thresholds. With a block, a pair has its row of that for
  // a slot, and `rows` has their values if they are at hand.
  int64_t rescore_by_rows(const Pair* pairs, int64_t count, const Block* block = nullptr,
                          const char* const* rows = nullptr);
  void postpone(const Pair& pair, Cutoffs& cutoffs);
  // Rescores the postponed pairs that still survive.
  void finish(Cutoffs& cutoffs);

 private:
  void fetch(int64_t slot) const;
  const float* read(int64_t slot);
  void note_work(int64_t pairs);
  void rescore_postponed(const std::vector<Pair>& pairs);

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
