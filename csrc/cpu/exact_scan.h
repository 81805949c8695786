// The scan with no bound: the canonical score of every pair. It serves where most rows are wanted, where scores tie
// in float32, and where there are so few rows or dimensions that a bound saves nothing.
#pragma once

#include "block.h"
#include "queries.h"
#include "results.h"
#include "search.h"

namespace simsearch::cpu {

// What the threads of one batch share.
class ExactQueries {
 public:
  ExactQueries(const Search& search, const Queries& queries);

 private:
  friend class ExactScanner;

  std::vector<int> elements_, ends_;
  Buffer<double> values_, squares_;
};

class ExactScanner {
 public:
  // Blocks have up to `rows`.
  ExactScanner(const Search& search, const ExactQueries& widened, const Queries& queries, Results& results, int rows);

  // Offers every pair to the results. Throws BadRow.
  void scan(Block& block);

 private:
  void offer(const Block& block, int first_row, int query, const float* merits);

  const Search& search_;
  const ExactQueries& widened_;
  const Queries& queries_;
  Results& results_;
  int piece_;  // the rows that are laid out at once
  Buffer<double> panels_, squares_;
  Buffer<float> merits_;
  ExactScan scan_;
};

}  // namespace simsearch::cpu
