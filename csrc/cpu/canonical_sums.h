// The sums of canonical.h, for one vector with a few others at a time. Part of row_ops_impl.h.
#pragma once

#include "row_ops.h"
#include "simd.h"

namespace simsearch::cpu {
namespace {

constexpr int kSumVectors = kPartialSums / kDoubles;

SS_INLINE double fold(Doubles (&s)[kSumVectors]) {
  SS_UNROLL for (int w = kSumVectors / 2; w; w /= 2) { SS_UNROLL for (int i = 0; i < w; ++i) s[i] += s[i + w]; }
  double lanes[kDoubles];
  store(lanes, s[0]);
  SS_UNROLL for (int w = kDoubles / 2; w; w /= 2) { SS_UNROLL for (int i = 0; i < w; ++i) lanes[i] += lanes[i + w]; }
  return lanes[0];
}

// A query that has been widened is padded with zeros.
SS_INLINE Doubles load_widened(const double* from) { return load<Doubles>(from); }
SS_INLINE Doubles load_first_widened(const double* from, int64_t) { return load<Doubles>(from); }

template <bool kDifference>
SS_INLINE void add_terms(Doubles q, Doubles x, Doubles& sums) {
  sums = kDifference ? fused(q - x, q - x, sums) : sums + q * x;
}

// Writes the sums of `row` with kOthers vectors, and after them, if kSums is one more, its own square. One sum alone
// waits for its loads, so several share those of the row. As many partial sums as fit the registers go at a time.
template <bool kDifference, int kOthers, int kSums, class Element>
SS_INLINE void canonical(const Element* const* others, const float* row, int64_t dim, double* to) {
  constexpr int kAtOnce = kSums == 1 ? lesser(8, kSumVectors) : 4;
  const int64_t whole = dim / kPartialSums * kPartialSums;
  Doubles all[kSums][kSumVectors];
  SS_UNROLL for (int part = 0; part < kSumVectors; part += kAtOnce) {
    Doubles sums[kAtOnce][kSums] = {};
    const auto add = [&](int i, auto read) __attribute__((always_inline)) {
      const Doubles x = read(row);
      SS_UNROLL for (int s = 0; s < kOthers; ++s) add_terms<kDifference>(read(others[s]), x, sums[i][s]);
      if constexpr (kSums > kOthers) sums[i][kOthers] += x * x;
    };
    for (int64_t j = part * kDoubles; j < whole; j += kPartialSums) {
      SS_UNROLL for (int i = 0; i < kAtOnce; ++i)
          add(i, [&](auto* from) { return load_widened(from + j + i * kDoubles); });
    }
    // The last, short round is padded with zeros, which change no sum.
    SS_UNROLL for (int i = 0; i < kAtOnce; ++i) {
      const int64_t j = whole + (part + i) * kDoubles;
      if (j + kDoubles <= dim) {
        add(i, [&](auto* from) { return load_widened(from + j); });
      } else if (j < dim) {
        add(i, [&](auto* from) { return load_first_widened(from + j, dim - j); });
      }
    }
    SS_UNROLL for (int i = 0; i < kAtOnce * kSums; ++i) all[i % kSums][part + i / kSums] = sums[i / kSums][i % kSums];
  }
  SS_UNROLL for (int s = 0; s < kSums; ++s) to[s] = fold(all[s]);
}

template <class Element>
Sums sums_by(Metric metric, const Element* query, const float* row, int64_t dim) {
  double sums[2];
  metric == Metric::l2 ? canonical<true, 1, 2>(&query, row, dim, sums) : canonical<false, 1, 2>(&query, row, dim, sums);
  return {sums[0], sums[1]};
}

double square(const float* row, int64_t dim) {
  double sum;
  canonical<false, 0, 1>(&row, row, dim, &sum);
  return sum;
}

// Out of line, or the set-up for the last round would be done in full before even one short row.
template <bool kDifference, int kOthers, int kSums>
__attribute__((noinline)) void some_sums(const ListedRows& rows, int first, const float* vector, int64_t dim,
                                         double* to) {
  const float* others[kOthers];
  SS_UNROLL for (int s = 0; s < kOthers; ++s) others[s] = rows.values[rows.places[first + s]];
  canonical<kDifference, kOthers, kSums>(others, vector, dim, to);
}

template <bool kDifference>
SS_INLINE double merits_by(Metric metric, const float* vector, int64_t dim, const ListedRows& rows, float* merits) {
  double sums[3], square = 0;
  for (int first = 0, count; first < rows.count; first += count) {
    count = lesser(first ? 3 : 2, rows.count - first);
    if (count == 3) {
      some_sums<kDifference, 3, 3>(rows, first, vector, dim, sums);
    } else {
      (count == 2 ? some_sums<kDifference, 2, 3> : some_sums<kDifference, 1, 2>)(rows, first, vector, dim, sums);
      square = sums[count];
    }
    for (int i = 0; i < count; ++i)
      merits[first + i] = merit(metric, {sums[i], rows.squares[rows.places[first + i]]}, square);
  }
  return square;
}

double merits_of_rows(Metric metric, const float* vector, int64_t dim, const ListedRows& rows, float* merits) {
  return metric == Metric::l2 ? merits_by<true>(Metric::l2, vector, dim, rows, merits)
                              : merits_by<false>(metric, vector, dim, rows, merits);
}

}  // namespace
}  // namespace simsearch::cpu
