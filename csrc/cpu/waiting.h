// The pairs that survive a bound only by its margin. They wait, since by the end of a search most can be dropped
// unread.
#pragma once

#include <algorithm>
#include <vector>

#include "cutoffs.h"

namespace simsearch::cpu {

struct Pair {
  float upper;
  int query;
  int64_t slot;
};

class Waiting {
 public:
  // One of so many threads has it.
  explicit Waiting(int threads) : most_(greater<size_t>(4096, kMostPairs / threads)) {}

  // Where there is no room, it calls `finish` first.
  template <class Test>
  void add(const Pair& pair, Cutoffs& cutoffs, const Test& test) {
    if (pairs_.size() == pairs_.capacity()) {
      drop_beaten(cutoffs);
      if (2 * pairs_.size() >= pairs_.capacity()) {
        const size_t larger = greater<size_t>(64, 2 * pairs_.capacity());
        larger <= most_ ? pairs_.reserve(larger) : finish(cutoffs, test);
      }
    }
    pairs_.push_back(pair);
  }

  // Calls test(pairs) with those that still survive.
  template <class Test>
  void finish(Cutoffs& cutoffs, const Test& test) {
    drop_beaten(cutoffs);
    test(pairs_);
    pairs_.clear();
  }

 private:
  static constexpr size_t kMostPairs = 1 << 21;  // 32 MB, over all threads

  void drop_beaten(Cutoffs& cutoffs) {
    const auto beaten = [&](const Pair& pair) { return pair.upper < cutoffs.of(pair.query, pair.slot, pair.upper); };
    pairs_.erase(std::remove_if(pairs_.begin(), pairs_.end(), beaten), pairs_.end());
  }

  size_t most_;
  std::vector<Pair> pairs_;
};

}  // namespace simsearch::cpu
