// The scan with no bound: the canonical score of every pair. It serves where most rows are wanted, where scores tie
// in float32, and where there are so few rows or dimensions that a bound saves nothing.
#pragma once

#include "block.h"
#include "queries.h"
#include "results.h"
#include "search.h"

namespace simsearch::cpu {

// The rows that stay in the first-level cache together, in whole panels.
inline int exact_piece(const RowOps& ops, int64_t dim) {
  return int(round_up(std::clamp<int64_t>(4096 / dim, 1, 1024), ops.exact_panel));
}

// What the threads of one batch share.
class ExactQueries {
 public:
  // values(i) and square(i) give each vector.
  template <class Values, class Square>
  ExactQueries(const Search& search, int count, Values values, Square square)
      : values_(count * ExactQuery::room(search.corpus.dim)), queries_(count) {
    const int64_t dim = search.corpus.dim;
    for (int i = 0; i < count; ++i) {
      queries_[i] = search.kernel.ops->widen_query(search.corpus.metric, values(i), square(i), dim,
                                                   &values_[i * ExactQuery::room(dim)]);
    }
  }

  const ExactQuery* from(int query) const { return &queries_[query]; }

 private:
  Buffer<double> values_;
  Buffer<ExactQuery> queries_;
};

class ExactScanner {
 public:
  // Blocks have up to `rows`.
  ExactScanner(const Search& search, const ExactQueries& widened, const Queries& queries, Results& results, int rows);

  // Offers every pair to the results, but for those of one query, if it is `done`. Throws BadRow.
  void scan(Block& block, int done);

 private:
  void offer(const Block& block, int first_row, int query, float* merits);

  const Search& search_;
  const ExactQueries& widened_;
  const Queries& queries_;
  Results& results_;
  int piece_;  // the rows that are laid out at once
  ExactScan scan_;
  Buffer<double> panels_;
  Buffer<float> merits_;  // a line for each query of a tile, and a spare one
  Buffer<int> places_;
  bool has_tied_ = false;  // with a threshold
};

}  // namespace simsearch::cpu
