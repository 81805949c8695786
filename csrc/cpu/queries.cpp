#include "queries.h"

#include "../errors.h"

namespace simsearch::cpu {

Queries::Queries(const RowOps& ops, const Rows& all, const Slots& numbers)
    : numbers_(numbers), pitch_(round_up(all.dim, 16)), values_(count() * pitch_), squares_(count()) {
  for (int i = 0; i < count(); ++i) {
    float* to = values_.get() + i * pitch_;
    const float* row = read_row(ops, all.slice(numbers[i], 1), to);
    if (row != to) memcpy(to, row, all.dim * sizeof(float));
    squares_[i] = ops.square(to, all.dim);
    if (!is_finite(squares_[i])) throw BadRow{BadRow::query, numbers[i]};
  }
}

PackedQueries::PackedQueries(const Corpus& corpus, int64_t rows, const float* centre, const RowOps& ops,
                             const Scanner& scanner, const Queries& queries, Team& team)
    : panel_(queries.count() <= scanner.few || rows <= scanner.few_rows ? 1 : scanner.panel),
      padded_(panel_ == 1 ? queries.count() : int(round_up(queries.count(), kQueryGroup))),
      bytes_(round_up(corpus.dim * (centre ? 1 : sizeof(float)), kQueryAlign)),
      packed_(padded_ * bytes_),
      terms_(padded_),
      factors_(5 * padded_),
      bias_(padded_) {
  const int64_t dim = corpus.dim;
  const double centre_square = centre ? ops.square(centre, dim) : 0;
  const auto pack = [&](int64_t begin, int64_t end) {
    Buffer<float> scratch(round_up(dim, kQueryAlign) + bytes_ / 4);
    float* v = scratch.get();
    uint8_t* codes = reinterpret_cast<uint8_t*>(v + round_up(dim, kQueryAlign));
    for (int i = int(begin); i < end; ++i) {
      memset(v, 0, bytes_);
      if (i >= queries.count()) {
        place(i, v, {}, 0);
        continue;
      }
      const double square = queries.square(i), scale = query_scale(corpus.metric, square);
      const float* values = queries.values(i);
      for (int64_t j = 0; j < dim; ++j) v[j] = float(values[j] * scale);
      if (!centre) {
        place(i, v, float_query_terms(corpus.metric, square, dim, corpus.trust), 0);
        continue;
      }
      Coding coding{};
      coding.largest = ops.centre(v, centre, {1, 1}, dim, v);
      coding.step = code_step(coding.largest);
      if (coding.step && scanner.least_step) coding.step = greater(coding.step, scanner.least_step(v, dim));
      memset(codes, kCodeOffset, bytes_);
      ops.encode(v, centre, dim, coding, codes);
      int32_t total = 0;
      for (int64_t j = 0, bytes = bytes_; j < bytes; ++j) total += int8_t(codes[j] ^= kCodeOffset);
      place(i, codes, sketch_query_terms(corpus.metric, square, coding, centre_square, dim, corpus.trust),
            -kCodeOffset * total);
    }
  };
  if (padded_ <= kQueryGroup) {
    pack(0, padded_);
    return;
  }
  // Whole groups, so that no two threads write to one panel.
  team.for_ranges(ceil_div(padded_, kQueryGroup), kQueryGroup * (100.0 + 3 * dim), [&](int64_t begin, int64_t end) {
    pack(begin * kQueryGroup, lesser<int64_t>(padded_, end * kQueryGroup));
  });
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
