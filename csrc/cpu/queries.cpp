#include "queries.h"

#include <algorithm>

#include "../errors.h"
#include "head.h"

namespace simsearch::cpu {

Queries::Queries(const RowOps& ops, const Rows& all, const Slots& numbers)
    : numbers_(numbers), values_(count() * round_up(all.dim, 16)), starts_(count()), squares_(count()) {
  for (int i = 0; i < count(); ++i) {
    float* to = values_.get() + i * round_up(all.dim, 16);
    starts_[i] = to;
    const float* row = read_row(ops, all.slice(numbers[i], 1), to);
    if (row != to) memcpy(to, row, all.dim * sizeof(float));
    squares_[i] = ops.square(to, all.dim);
    if (!is_finite(squares_[i])) throw BadRow{BadRow::query, numbers[i]};
  }
}

namespace {

void scale_query(Metric metric, const Queries& queries, int query, int64_t dim, float* v) {
  const double scale = query_scale(metric, queries.square(query));
  const float* values = queries.values(query);
  for (int64_t j = 0; j < dim; ++j) v[j] = float(values[j] * scale);
}

// Takes the centre from a scaled query, and codes what is left.
Coding code_query(const RowOps& ops, float (*least_step)(const float*, int64_t), const float* centre, int64_t dim,
                  float* v, uint8_t* codes) {
  Coding coding{};
  coding.largest = ops.centre(v, centre, {1, 1}, dim, v);
  coding.step = code_step(coding.largest);
  if (coding.step && least_step) coding.step = greater(coding.step, least_step(v, dim));
  ops.encode(v, centre, dim, coding, codes);
  return coding;
}

}  // namespace

PackedQueries::PackedQueries(int count, int panel, int64_t bytes)
    : panel_(panel),
      padded_(panel == 1 ? count : int(round_up(count, kQueryGroup))),
      bytes_(bytes),
      packed_(padded_ * bytes_),
      terms_(padded_),
      factors_(5 * padded_),
      bias_(padded_) {}

template <class Pack>
void PackedQueries::pack_all(int count, double nanoseconds_each, Team& team, Pack pack) {
  if (count < padded_) {
    const std::vector<char> zeros(bytes_);
    for (int i = count; i < padded_; ++i) place(i, zeros.data(), {}, 0);
  }
  // Whole groups, so that no two threads write to one panel, unless that costs little beside the work.
  const int piece = nanoseconds_each > 4000 && count < kQueryGroup * team.threads() ? 6 : kQueryGroup;
  if (count <= piece) return pack(0, count);
  team.for_ranges(ceil_div(count, piece), piece * nanoseconds_each,
                  [&](int64_t begin, int64_t end) { pack(int(begin * piece), lesser(count, int(end * piece))); });
}

PackedQueries::PackedQueries(const Corpus& corpus, int64_t rows, const float* centre, const RowOps& ops,
                             const Scanner& scanner, const Queries& queries, Team& team)
    : PackedQueries(queries.count(),
                    queries.count() <= scanner.few_for(corpus.dim) || rows <= scanner.few_rows ? 1 : scanner.panel,
                    round_up(corpus.dim * (centre ? 1 : sizeof(float)), kQueryAlign)) {
  const int64_t dim = corpus.dim;
  const double centre_square = centre ? ops.square(centre, dim) : 0;
  pack_all(queries.count(), 100.0 + 3 * dim, team, [&](int begin, int end) {
    Buffer<float> scratch(round_up(dim, kQueryAlign) + bytes_ / 4);
    float* v = scratch.get();
    uint8_t* codes = reinterpret_cast<uint8_t*>(v + round_up(dim, kQueryAlign));
    memset(v, 0, bytes_);
    for (int i = begin; i < end; ++i) {
      scale_query(corpus.metric, queries, i, dim, v);
      if (!centre) {
        place(i, v, float_query_terms(corpus.metric, queries.square(i), dim, corpus.trust), 0);
        continue;
      }
      memset(codes, kCodeOffset, bytes_);
      const Coding coding = code_query(ops, scanner.least_step, centre, dim, v, codes);
      place_codes(i, codes,
                  sketch_query_terms(corpus.metric, queries.square(i), coding, centre_square, dim, corpus.trust));
    }
  });
}

PackedQueries::PackedQueries(const Corpus& corpus, const Head& head, const RowOps& ops, const Scanner& scanner,
                             const Queries& queries, Team& team)
    : PackedQueries(queries.count(), queries.count() <= scanner.few ? 1 : scanner.panel,
                    queries.count() <= scanner.few ? 2 * round_up(head.columns / 2, kQueryAlign)
                                                   : round_up(head.columns, kQueryAlign)) {
  const int64_t dim = corpus.dim, columns = head.columns, half = columns / 2;
  const float* centre = corpus.sketch.centre;
  const double centre_square = ops.square(centre, dim);
  pack_all(queries.count(), dim * columns / 15.0, team, [&](int begin, int end) {
    const int most = lesser(kQueryGroup, end - begin);
    Buffer<float> centred(most * dim), projected(most * columns);
    Buffer<uint8_t> codes(greater(code_pitch(dim), bytes_)), laid_out(bytes_);
    for (int first = begin; first < end; first += kQueryGroup) {
      const int count = lesser(kQueryGroup, end - first);
      for (int i = 0; i < count; ++i) {
        float* z = centred.get() + i * dim;
        scale_query(corpus.metric, queries, first + i, dim, z);
        const Coding coding = code_query(ops, nullptr, centre, dim, z, codes.get());
        terms_[first + i] =
            sketch_query_terms(corpus.metric, queries.square(first + i), coding, centre_square, dim, corpus.trust);
        const float step = terms_[first + i].factors.step;
        step ? void(ops.centre(z, centre, {1 / step, 0}, dim, z)) : void(std::fill_n(z, dim, 0.0f));
      }
      ops.project(centred.get(), count, dim, head.basis, columns, projected.get());
      for (int i = 0; i < count; ++i) {
        float* own = projected.get() + i * columns;
        const float least_step = panel_ > 1 && scanner.least_step ? scanner.least_step(own, columns) : 0;
        const Projection found =
            code_projection(ops, centred.get() + i * dim, dim, own, columns, least_step, codes.get());
        QueryTerms terms = terms_[first + i];
        terms.factors = head_query_factors(corpus.metric, terms, found, dim, columns, corpus.trust);
        memset(laid_out.get(), kCodeOffset, bytes_);
        memcpy(laid_out.get(), codes.get(), half);
        memcpy(laid_out.get() + (panel_ == 1 ? bytes_ / 2 : half), codes.get() + half, half);
        place_codes(first + i, laid_out.get(), terms);
      }
    }
  });
}

void PackedQueries::place_codes(int query, uint8_t* codes, const QueryTerms& terms) {
  int32_t total = 0;
  for (int64_t j = 0, bytes = bytes_; j < bytes; ++j) total += int8_t(codes[j] ^= kCodeOffset);
  place(query, codes, terms, -kCodeOffset * total);
}

void PackedQueries::place(int query, const void* words, const QueryTerms& terms, int32_t bias) {
  char* to = packed_.get() + query / panel_ * panel_ * bytes_ + query % panel_ * 4;
  if (panel_ == 1) {
    memcpy(to, words, bytes_);
  } else {
    for (int64_t j = 0; j < bytes_; j += 4) memcpy(to + j * panel_, static_cast<const char*>(words) + j, 4);
  }
  terms_[query] = terms;
  bias_[query] = bias;
  const auto& f = terms.factors;
  float* column = factors_.get() + query;
  const float factors[] = {f.step, f.linear, f.square, f.residual, f.length};
  for (int i = 0; i < 5; ++i) column[i * padded_] = factors[i];
}

void PackedQueries::describe(Scan& scan) const {
  const float* f = factors_.get();
  scan.panel = panel_;
  scan.query_bytes = bytes_;
  scan.queries = packed_.get();
  scan.bias = bias_.get();
  scan.factors = {f, f + padded_, f + 2 * padded_, f + 3 * padded_, f + 4 * padded_};
}

}  // namespace simsearch::cpu
