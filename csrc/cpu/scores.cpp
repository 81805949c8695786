// Scores without selection: of the whole matrix, of given rows, and of pairs.
#include <algorithm>

#include "../errors.h"
#include "block.h"
#include "float_mode.h"
#include "parties.h"
#include "queries.h"
#include "search.h"

namespace simsearch::cpu {
namespace {

float canonical_score(const RowOps& ops, Metric metric, const Queries& queries, int query, const float* row,
                      int64_t dim, int64_t slot) {
  const Sums sums = ops.canonical_sums(metric, queries.values(query), row, dim);
  if (!is_finite(sums.square)) throw BadRow{BadRow::corpus, slot};
  return score_of(metric, merit(metric, sums, queries.square(query)));
}

// Receives every pair of a float32 scan that allows nothing for error, so that its upper bounds are the estimates.
struct MatrixWriter {
  const Corpus& corpus;
  const RowOps& ops;
  const Queries& queries;
  const PackedQueries& packed;
  const Block& block;
  float* out;

  static void keep(const Scan& scan, int query, int row, float upper) {
    const MatrixWriter& self = *static_cast<MatrixWriter*>(scan.owner);
    if (row >= scan.rows || query >= self.queries.count()) return;
    const int64_t slot = self.block.slot(row);
    float score = estimated_score(scan.metric, upper, self.packed.terms(query), scan.terms[row]);
    if (std::isnan(score)) {
      const float* values = reinterpret_cast<const float*>(scan.row[row]);
      score = canonical_score(self.ops, scan.metric, self.queries, query, values, scan.dim, slot);
    }
    self.out[query * self.corpus.count + slot] = score;
  }
};

}  // namespace

void similarity(const Search& search, float* out) {
  DefaultFloatMode mode;
  Corpus corpus = search.corpus;
  corpus.trust.all = 0;
  const Kernel& kernel = search.kernel;
  const int block_rows = Block::capacity_for(4 * corpus.dim);
  const int64_t size = std::clamp<int64_t>((2 << 20) / corpus.dim, 1, 256), blocks = ceil_div(corpus.count, block_rows);
  for (int64_t first = 0; first < search.queries.count; first += size) {
    const Queries queries(*kernel.ops, search.queries, {nullptr, first, std::min(size, search.queries.count - first)});
    const PackedQueries packed(corpus, corpus.count, nullptr, *kernel.ops, *kernel.floats, queries, search.team);
    const std::vector<float> cutoffs(packed.padded_count(), -kInfinity);
    const double nanoseconds = double(corpus.count) * (queries.count() + 8) * (3 + corpus.dim / 30.0);
    std::atomic<int64_t> next_block{0};
    search.team.run(kernel.threaded ? search.team.threads_for(nanoseconds) : 1, [&] {
      Block block(corpus, *kernel.ops, block_rows);
      MatrixWriter writer{corpus, *kernel.ops, queries, packed, block, out + first * corpus.count};
      Scan scan{};
      packed.describe(scan);
      scan.cutoffs = cutoffs.data();
      scan.keep = MatrixWriter::keep;
      scan.owner = &writer;
      for (int64_t i; (i = next_block.fetch_add(1)) < blocks;) {
        int64_t next = i * block_rows;
        block.take_adjacent({}, next, corpus.count);
        block.as_floats(scan);
        scan_block(kernel.floats->scan, scan, queries.count(), search.team);
      }
    });
  }
}

void score_slots(const Search& search, const SlotsToScore& wanted, float* out) {
  const Corpus& corpus = search.corpus;
  const RowOps& ops = *search.kernel.ops;
  const int64_t dim = search.queries.dim, each = wanted.each,
                width = greater<int64_t>(each, 1);  // so that every query is checked
  search.team.for_ranges(search.queries.count * width, 100 + 0.5 * dim, [&](int64_t begin, int64_t end) {
    Buffer<float> scratch(dim);
    for (int64_t query = begin / width; query * width < end; ++query) {
      const Queries one(ops, search.queries, {nullptr, query, 1});
      for (int64_t j = greater<int64_t>(0, begin - query * width); j < lesser(each, end - query * width); ++j) {
        const int64_t slot = wanted.of(query, j);
        out[query * each + j] =
            slot < 0 ? NAN
                     : canonical_score(ops, corpus.metric, one, 0,
                                       read_row(ops, corpus.lone_vector(slot), scratch.get()), dim, slot);
      }
    }
  });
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
