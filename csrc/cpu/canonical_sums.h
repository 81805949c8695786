// The sums of canonical.h, for one pair at a time. Part of row_ops_impl.h.
#pragma once

#include "row_ops.h"
#include "simd.h"

namespace simsearch::cpu {
namespace {

// The 32 partial sums are taken four vectors at a time, so that both kinds stay in registers.
constexpr int kSumVectors = kPartialSums / kDoubles;

SS_INLINE double fold(Doubles (&s)[kSumVectors]) {
  SS_UNROLL for (int w = kSumVectors / 2; w; w /= 2) { SS_UNROLL for (int i = 0; i < w; ++i) s[i] += s[i + w]; }
  double lanes[kDoubles];
  store(lanes, s[0]);
  SS_UNROLL for (int w = kDoubles / 2; w; w /= 2) { SS_UNROLL for (int i = 0; i < w; ++i) lanes[i] += lanes[i + w]; }
  return lanes[0];
}

enum class Pairing { none, product, difference };

// A query that has been widened is padded with zeros.
SS_INLINE Doubles load_widened(const double* from) { return load<Doubles>(from); }
SS_INLINE Doubles load_first_widened(const double* from, int64_t) { return load<Doubles>(from); }

template <Pairing kPair, class Element>
SS_INLINE Sums canonical(const Element* query, const float* row, int64_t dim) {
  // The last, short round is padded with zeros, which change no sum.
  const int64_t whole = dim / kPartialSums * kPartialSums;
  Doubles pairs[kSumVectors], squares[kSumVectors];
  SS_UNROLL for (int part = 0; part < kSumVectors; part += 4) {
    Doubles pair[4] = {}, square[4] = {};
    const auto add = [&](int i, Doubles a, Doubles b) __attribute__((always_inline)) {
      square[i] += b * b;
      if (kPair == Pairing::product) pair[i] += a * b;
      if (kPair == Pairing::difference) pair[i] = fused(a - b, a - b, pair[i]);
    };
    for (int64_t j = part * kDoubles; j < whole; j += kPartialSums) {
      SS_UNROLL for (int i = 0; i < 4; ++i)
          add(i, load_widened(query + j + i * kDoubles), load_widened(row + j + i * kDoubles));
    }
    SS_UNROLL for (int i = 0; i < 4; ++i) {
      const int64_t j = whole + (part + i) * kDoubles;
      if (j + kDoubles <= dim) {
        add(i, load_widened(query + j), load_widened(row + j));
      } else if (j < dim) {
        add(i, load_first_widened(query + j, dim - j), load_first_widened(row + j, dim - j));
      }
    }
    SS_UNROLL for (int i = 0; i < 4; ++i) pairs[part + i] = pair[i], squares[part + i] = square[i];
  }
  return {fold(pairs), fold(squares)};
}

template <class Element>
Sums sums_by(Metric metric, const Element* query, const float* row, int64_t dim) {
  return metric == Metric::l2 ? canonical<Pairing::difference>(query, row, dim)
                              : canonical<Pairing::product>(query, row, dim);
}

double square(const float* row, int64_t dim) { return canonical<Pairing::none>(row, row, dim).square; }

// Out of line, or its set-up for the last round would be done in full before even one short row.
template <Pairing kPair>
__attribute__((noinline)) double pair_sum(const double* query, const float* row, int64_t dim) {
  return canonical<kPair>(query, row, dim).pair;
}

SS_INLINE void widen_padded(const float* query, int64_t dim, double* to) {
  int64_t j = 0;
  for (; j + kDoubles <= dim; j += kDoubles) store(to + j, load_widened(query + j));
  if (j < dim) store(to + j, load_first_widened(query + j, dim - j));
}

void merits_of_rows(Metric metric, const float* query, double square, int64_t dim, const ListedRows& rows,
                    double* widened, float* merits) {
  widen_padded(query, dim, widened);
  for (int i = 0; i < rows.count; ++i) {
    const float* row = rows.values[rows.places[i]];
    const double pair = metric == Metric::l2 ? pair_sum<Pairing::difference>(widened, row, dim)
                                             : pair_sum<Pairing::product>(widened, row, dim);
    merits[i] = merit(metric, {pair, rows.squares[rows.places[i]]}, square);
  }
}

}  // namespace
}  // namespace simsearch::cpu
