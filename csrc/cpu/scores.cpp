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

// Notes every pair of a float32 scan that allows nothing for error, so that its upper bounds are the estimates.
class MatrixWriter {
 public:
  MatrixWriter(const Corpus& corpus, const Kernel& kernel, const Queries& queries, const PackedQueries& packed,
               int block_rows, float* out)
      : corpus_(corpus),
        kernel_(kernel),
        queries_(queries),
        packed_(packed),
        block_(corpus, *kernel.ops, block_rows),
        cutoffs_(packed.padded_count(), -kInfinity),
        out_(out) {
    packed.describe(scan_);
    scan_.cutoffs = cutoffs_.data();
    scan_.keep = note;
    scan_.noted_pitch = block_rows + kRowGroup;
    notes_ = Buffer<float>(lesser(kQueryGroup, packed.padded_count()) * scan_.noted_pitch);
    scan_.noted = notes_.get();
  }

  void write_block(int64_t first, Team& team) {
    block_.take_adjacent({}, first, corpus_.count);
    block_.as_floats(scan_);
    for (scan_.first_query = 0; scan_.first_query < queries_.count(); scan_.first_query += kQueryGroup) {
      scan_.end_query = lesser(queries_.count(), scan_.first_query + kQueryGroup);
      kernel_.floats->scan(scan_);
      for (int query = scan_.first_query; query < scan_.end_query; ++query) write(query);
      team.poll();
    }
  }

 private:
  // For a kernel that does not write the notes itself.
  static void note(const Scan& scan, int query, int row, float upper) {
    if (row < scan.rows) scan.notes_of(query)[scan.place_of(row)] = upper;
  }

  void write(int query) {
    const Scan scan = scan_;
    const QueryTerms terms = packed_.terms(query);
    const float* uppers = scan.notes_of(query);
    float* out = out_ + query * corpus_.count + block_.slot(0);
    for (int place = 0; place < 4 * scan.quarter(); ++place) {
      const int row = scan.row_at(place);
      if (row >= scan.rows) continue;
      out[row] = estimated_score(scan.metric, uppers[place], terms, scan.terms[row]);
      if (!std::isnan(out[row])) continue;
      const float* values = reinterpret_cast<const float*>(scan.row[row]);
      out[row] = canonical_score(*kernel_.ops, scan.metric, queries_, query, values, scan.dim, block_.slot(row));
    }
  }

  const Corpus& corpus_;
  const Kernel& kernel_;
  const Queries& queries_;
  const PackedQueries& packed_;
  Block block_;
  std::vector<float> cutoffs_;
  Buffer<float> notes_;
  Scan scan_{};
  float* out_;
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
    const double nanoseconds = double(corpus.count) * (queries.count() + 8) * (3 + corpus.dim / 30.0);
    std::atomic<int64_t> next_block{0};
    search.team.run(kernel.threaded ? search.team.threads_for(nanoseconds) : 1, [&] {
      MatrixWriter writer(corpus, kernel, queries, packed, block_rows, out + first * corpus.count);
      for (int64_t i; (i = next_block.fetch_add(1)) < blocks;) writer.write_block(i * block_rows, search.team);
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
