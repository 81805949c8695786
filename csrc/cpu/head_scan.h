// One thread's scans of the head. What survives meets the sketch's own bound, a pair at a time.
#pragma once

#include <vector>

#include "block.h"
#include "rescore.h"
#include "search.h"

namespace simsearch::cpu {

// What the threads of one batch share.
struct HeadQueries {
  HeadQueries(const Search& search, int64_t rows, const Queries& queries, Team& team);

  // What one row costs less by the head than by the sketch, if nothing survives. Not above zero where a scan of this
  // many rows would not repay the queries' projection.
  static double saved_nanoseconds(const Search& search, int64_t rows, int queries);

  PackedQueries projected, plain;  // for the head, and for single rows of the sketch
  double affordable;               // the survivors of one row that would use up the saving
};

class HeadScan {
 public:
  HeadScan(const Search& search, const HeadQueries& packed, const Queries& queries, Results& results);

  // Returns false, and has found nothing, if so much survives that a scan of the sketch is quicker.
  bool scan(Block& block);

  // Calls keep(query, row, upper, margin) with the sketch's bound for each pair that survived, and the part of that
  // which allows for coding.
  template <class Keep>
  void for_each_survivor(const Block& block, Keep keep) const;

 private:
  struct Pair {
    int query, row;
  };

  static void note(const Scan& scan, int query, int row, float upper);

  const Search& search_;
  const HeadQueries& packed_;
  const Queries& queries_;
  Cutoffs cutoffs_;
  Buffer<char> scratch_;
  Scan scan_{}, plain_{};
  const Block* block_ = nullptr;
  std::vector<Pair> survivors_;
  size_t most_ = 0;
};

template <class Keep>
void HeadScan::for_each_survivor(const Block& block, Keep keep) const {
  constexpr size_t kAhead = 4;
  const Sketch& sketch = search_.corpus.sketch;
  for (size_t i = 0; i < survivors_.size() + kAhead; ++i) {
    if (i < survivors_.size()) {
      const HostSketch next = sketch.from(block.slot(survivors_[i].row));
      __builtin_prefetch(next.terms);
      for (int64_t j = 0; j < next.pitch; j += 64) __builtin_prefetch(next.codes + j);
    }
    if (i < kAhead) continue;
    const auto [query, row] = survivors_[i - kAhead];
    const HostSketch stored = sketch.from(block.slot(row));
    const QueryFactors<float>& factors = packed_.plain.terms(query).factors;
    const float product = float(search_.kernel.sketch->multiply(plain_, query, stored.codes));
    keep(query, row, upper_bound(product, factors, *stored.terms), coding_margin(factors, *stored.terms));
  }
}

}  // namespace simsearch::cpu
