// The scan with no bound: the canonical score of every pair. It serves where most rows are wanted, where scores tie
// in float32, and where there are so few rows or dimensions that a bound saves nothing.
#pragma once

#include "block.h"
#include "queries.h"
#include "results.h"
#include "search.h"

namespace simsearch::cpu {

// Of the elements; see ExactScan.
class SummingOrder {
 public:
  explicit SummingOrder(int64_t dim);

  ExactScan scan(Metric metric, int rows, int64_t pitch, const double* panels, const double* squares) const {
    return {metric, int64_t(places_.size()), places_.data(), ends_.data(), int(ends_.size()), rows, pitch, panels,
            squares};
  }
  void widen(const float* query, double* to) const {
    for (const int place : places_) to[place] = *query++;
  }

 private:
  std::vector<int> places_, ends_;
};

// The rows that stay in the first-level cache together, in whole panels.
inline int exact_piece(const RowOps& ops, int64_t dim) {
  return int(round_up(std::clamp<int64_t>(4096 / dim, 1, 1024), ops.exact_panel));
}

// What the threads of one batch share.
class ExactQueries {
 public:
  ExactQueries(const Search& search, const Queries& queries);

 private:
  friend class ExactScanner;

  SummingOrder order_;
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
