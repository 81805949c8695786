#include "exact_scan.h"

namespace simsearch::cpu {

SummingOrder::SummingOrder(int64_t dim) : places_(dim) {
  // Each step of the fold, from the last, splits a sum into two. Those that would be empty are left out.
  std::vector<int> sums{0};
  sums.reserve(kPartialSums);
  for (int width = 1; width < lesser<int64_t>(dim, kPartialSums); width *= 2) {
    sums.resize(2 * width);
    for (int i = width - 1; i >= 0; --i) sums[2 * i + 1] = sums[i] + width, sums[2 * i] = sums[i];
  }
  ends_.reserve(sums.size());
  int next = 0;
  for (const int sum : sums) {
    for (int j = sum; j < dim; j += kPartialSums) places_[j] = next++;
    ends_.push_back(next);
  }
}

ExactQueries::ExactQueries(const Search& search, const Queries& queries)
    : order_(search.corpus.dim), values_(queries.count() * search.corpus.dim), squares_(queries.count()) {
  for (int query = 0; query < queries.count(); ++query) {
    order_.widen(queries.values(query), &values_[query * search.corpus.dim]);
    squares_[query] = queries.square(query);
  }
}

ExactScanner::ExactScanner(const Search& search, const ExactQueries& widened, const Queries& queries, Results& results,
                           int rows)
    : search_(search),
      widened_(widened),
      queries_(queries),
      results_(results),
      piece_(lesser(exact_piece(*search.kernel.ops, search.corpus.dim),
                    int(round_up(rows, search.kernel.ops->exact_panel)))),
      panels_(piece_ * search.corpus.dim),
      squares_(piece_),
      merits_(kExactQueries * piece_),
      scan_(widened.order_.scan(search.corpus.metric, 0, piece_, panels_.get(), squares_.get())) {}

void ExactScanner::scan(Block& block) {
  const RowOps& ops = *search_.kernel.ops;
  Scan floats{};
  block.as_floats(floats);
  for (int first = 0; first < block.rows(); first += piece_) {
    scan_.rows = lesser(piece_, block.rows() - first);
    ops.lay_out_panels(scan_, floats.row + first, panels_.get(), squares_.get());
    for (int query = 0; query < queries_.count(); query += kExactQueries) {
      const int count = lesser(kExactQueries, queries_.count() - query);
      ops.exact_merits(scan_, count, &widened_.values_[query * scan_.dim], &widened_.squares_[query], merits_.get());
      for (int i = 0; i < count; ++i) offer(block, first, query + i, &merits_[i * piece_]);
    }
    search_.team.poll();
  }
}

void ExactScanner::offer(const Block& block, int first_row, int query, const float* merits) {
  float threshold = results_.threshold(query);
  for (int row = 0, rows = scan_.rows; row < rows; ++row) {
    if (merits[row] < threshold) continue;
    const int64_t slot = block.slot(first_row + row);
    if (!search_.own.admits(queries_.number(query), slot)) continue;
    if (std::isnan(merits[row])) throw BadRow{BadRow::corpus, slot};
    results_.offer(query, {merits[row], search_.corpus.id(slot)}, slot);
    threshold = results_.threshold(query);
  }
}

}  // namespace simsearch::cpu
