// Scores without selection: of pairs, and of the whole matrix.
#include <algorithm>

#include "float_mode.h"
#include "search.h"
#include "worker.h"

namespace simsearch::cpu {
namespace {

// Receives every pair of a float32 scan that allows nothing for error, so that its upper bounds are the estimates.
struct MatrixWriter {
  const Corpus& corpus;
  const RowOps& ops;
  const Queries& queries;
  const Block& block;
  float* out;

  static void keep(const Scan& scan, int query, int row, float estimate) {
    const MatrixWriter& self = *static_cast<MatrixWriter*>(scan.owner);
    if (row >= scan.rows || query >= self.queries.count()) return;
    const int64_t slot = self.block.slot(row);
    if (!std::isfinite(estimate) || scan.dim > kMaxFloatDim) {
      const float* values = reinterpret_cast<const float*>(scan.row[row]);
      const Sums sums = self.ops.canonical_sums(Metric::cosine, self.queries.values(query), values, scan.dim);
      if (!is_finite(sums.square)) throw BadRow{BadRow::corpus, slot};
      estimate = merit(Metric::cosine, sums, self.queries.square(query));
    }
    self.out[query * self.corpus.count + slot] = std::clamp(estimate, -1.0f, 1.0f);
  }
};

}  // namespace

void similarity(const Search& search, float* out) {
  DefaultFloatMode mode;
  Corpus corpus = search.corpus;
  corpus.trust = 0;
  const Kernel& kernel = search.kernel;
  const int block_rows = Block::capacity_for(4 * corpus.dim);
  const int64_t size = std::clamp<int64_t>((2 << 20) / corpus.dim, 1, 256), blocks = ceil_div(corpus.count, block_rows);
  for (int64_t first = 0; first < search.queries.count; first += size) {
    const Queries queries(*kernel.ops, search.queries, first, int(std::min(size, search.queries.count - first)));
    const PackedQueries packed(corpus, corpus.count, nullptr, *kernel.ops, *kernel.floats, queries, search.team);
    const std::vector<float> cutoffs(packed.padded_count(), -kInfinity);
    const double nanoseconds = double(corpus.count) * (queries.count() + 8) * (3 + corpus.dim / 30.0);
    std::atomic<int64_t> next_block{0};
    search.team.run(kernel.threaded ? search.team.threads_for(nanoseconds) : 1, [&] {
      Block block(corpus, *kernel.ops, block_rows);
      MatrixWriter writer{corpus, *kernel.ops, queries, block, out + first * corpus.count};
      Scan scan{};
      packed.describe(scan);
      scan.cutoffs = cutoffs.data();
      scan.keep = MatrixWriter::keep;
      scan.owner = &writer;
      for (int64_t i; (i = next_block.fetch_add(1)) < blocks;) {
        int64_t next = i * block_rows;
        block.gather({}, next, corpus.count);
        block.as_floats(scan);
        scan_block(*kernel.floats, scan, queries.count(), search.team);
      }
    });
  }
}

void pair_cosines(const Rows& a, const Rows& b, const Kernel& kernel, Team& team, float* out) {
  const RowOps& ops = *kernel.ops;
  team.for_ranges(a.count, 30 + 0.6 * a.dim, [&](int64_t begin, int64_t end) {
    Buffer<float> scratch(2 * a.dim);
    for (int64_t i = begin; i < end; ++i) {
      const float* x = read_row(ops, a.slice(i, 1), scratch.get());
      const float* y = read_row(ops, b.slice(i, 1), scratch.get() + a.dim);
      const double square = ops.square(x, a.dim);
      const Sums sums = ops.canonical_sums(Metric::cosine, x, y, a.dim);
      if (!is_finite(square)) throw BadRow{BadRow::query, i};
      if (!is_finite(sums.square)) throw BadRow{BadRow::corpus, i};
      out[i] = merit(Metric::cosine, sums, square);
    }
  });
}

}  // namespace simsearch::cpu
