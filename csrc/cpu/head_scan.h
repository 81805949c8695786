// One thread's scans of the head. What survives meets the sketch's own bound, a pair at a time.
#pragma once

#include <functional>

#include "block.h"
#include "search.h"
#include "waiting.h"

namespace simsearch::cpu {

// What the threads of one batch share.
struct HeadQueries {
  HeadQueries(const Search& search, int64_t rows, const Queries& queries, Team& team);

  // What one row costs less by the head than by the sketch, if nothing survives. Not above zero where a scan of this
  // many rows would not repay the queries' projection.
  static double saved_nanoseconds(const Search& search, int64_t rows, int queries);

  PackedQueries projected, plain;  // for the head, and for single rows of the sketch
  // The survivors of one row that would use up the saving, and that would take as long as a scan of the sketch.
  double affordable, most;
};

class HeadScan {
 public:
  // Takes a pair with the sketch's bound, and the part of that which allows for coding.
  using PassOn = std::function<void(const Pair&, float margin)>;

  HeadScan(const Search& search, const HeadQueries& packed, const Queries& queries, Results& results, PassOn pass_on);

  // A dear scan took longer than one of the sketch. One that was given up has found nothing.
  enum class Outcome { paid, dear, given_up };
  Outcome scan(Block& block);
  // Passes on the pairs that were postponed.
  void finish();

 private:
  static void note(const Scan& scan, int query, int row, float upper);
  void test_by_sketch(const std::vector<Pair>& pairs) const;

  const Search& search_;
  const HeadQueries& packed_;
  const Queries& queries_;
  PassOn pass_on_;
  Cutoffs cutoffs_;
  Buffer<char> scratch_;
  Scan scan_{}, plain_{};
  const Block* block_ = nullptr;
  std::vector<Pair> promising_, doubtful_;  // of this block
  int64_t room_ = 0;                        // for more of those
  Waiting postponed_{search_.team.threads()};
};

}  // namespace simsearch::cpu
