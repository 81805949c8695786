// The float32 scan, on simd.h's vectors.
#pragma once

#include "select.h"

namespace simsearch::cpu {
namespace {

SS_INLINE RowTerms terms_of_row(const Scan& scan, const float* x, float square) {
  if (square != 0) return float_row_terms(scan.metric, square);
  int32_t bits = 0;
  for (int64_t j = 0; j < scan.dim; ++j) bits |= bit_cast<int32_t>(x[j]);
  return bits & 0x7fffffff ? always_survives() : zero_row_terms();
}

// The same for a row of each quarter, which nearly always are in range.
SS_INLINE void write_terms(const Scan& scan, const float* const (&x)[4], Floats4 squares, RowTerms* terms, int step) {
  const Ints4 usual = (squares >= kLeastFloatSquare) & (squares <= kMostFloatSquare);
  if (__builtin_expect(not_below(__builtin_convertvector(usual, Floats4), Floats4{}), 0)) {
    for (int r = 0; r < 4; ++r) terms[r * step] = terms_of_row(scan, x[r], squares[r]);
    return;
  }
  const Floats4 norms = root(squares), ones = Floats4{} + 1;
  Floats4 t[4] = {ones, {}, norms, {}};
  if (scan.metric == Metric::cosine) t[0] = 1 / norms, t[2] = ones;
  transpose(t);
  SS_UNROLL for (int r = 0; r < 4; ++r) store(terms + r * step, t[r]);
}

// Four rows against one query. The first query's pass also sums the rows' squares, so memory is read once.
template <bool kFirst>
SS_INLINE void float_rows(const Scan& scan, int query, int row) {
  const float* q = reinterpret_cast<const float*>(scan.queries + query * scan.query_bytes);
  const int step = scan.quarter();
  const float* x[4];
  SS_UNROLL for (int r = 0; r < 4; ++r) x[r] = reinterpret_cast<const float*>(scan.row[row + r * step]);
  Floats products[4] = {}, squares[4] = {};
  const auto add = [&](int r, int64_t j, Floats values) __attribute__((always_inline)) {
    products[r] += values * load<Floats>(q + j);
    if (kFirst) squares[r] += values * values;
  };
  int64_t j = 0;
  for (; j + 16 <= scan.dim; j += 16) {
    SS_UNROLL for (int r = 0; r < 4; ++r) {
      SS_UNROLL for (int i = 0; i < 16; i += kLanes) add(r, j + i, load<Floats>(x[r] + j + i));
    }
  }
  for (; j < scan.dim; j += kLanes) {
    SS_UNROLL for (int r = 0; r < 4; ++r) {
      add(r, j, j + kLanes <= scan.dim ? load<Floats>(x[r] + j) : load_first(x[r] + j, scan.dim - j));
    }
  }
  if (kFirst) write_terms(scan, x, sum_each(squares), scan.terms + row, step);
  select_rows(scan, factors_of(scan, query), query, row, step, sum_each(products));
}

SS_INLINE float float_square(const float* x, int64_t dim) {
  Floats squares[4] = {};
  int64_t j = 0;
  for (; j + 4 * kLanes <= dim; j += 4 * kLanes) {
    SS_UNROLL for (int i = 0; i < 4; ++i) squares[i] +=
        load<Floats>(x + j + i * kLanes) * load<Floats>(x + j + i * kLanes);
  }
  float square = sum((squares[0] + squares[1]) + (squares[2] + squares[3]));
  for (; j < dim; ++j) square += x[j] * x[j];
  return square;
}

// Six rows against a panel of two vectors of queries: twelve sums in registers, and eight loads for twelve FMAs.
constexpr int kFloatPanel = 2 * kLanes;

SS_INLINE void float_panel(const Scan& scan, int query, int row) {
  constexpr int kRows = 6;
  const float* q = reinterpret_cast<const float*>(scan.queries + query * scan.query_bytes);
  const float* x[kRows];
  SS_UNROLL for (int r = 0; r < kRows; ++r) x[r] = reinterpret_cast<const float*>(scan.row[row + r]);
  if (query == 0) {
    for (int r = 0; r < kRows; ++r) scan.terms[row + r] = terms_of_row(scan, x[r], float_square(x[r], scan.dim));
  }
  Floats low[kRows] = {}, high[kRows] = {};
  for (int64_t j = 0; j < scan.dim; ++j, q += kFloatPanel) {
    const Floats a = load<Floats>(q), b = load<Floats>(q + kLanes);
    SS_UNROLL for (int r = 0; r < kRows; ++r) {
      low[r] += a * x[r][j];
      high[r] += b * x[r][j];
    }
  }
  select_queries<kRows, false>(scan, query, row, [&](int r) { return low[r]; });
  select_queries<kRows, false>(scan, query + kLanes, row, [&](int r) { return high[r]; });
}

void float_scan(const Scan& scan) {
  if (scan.panel == 1) {
    for (int first = scan.first_query; first < scan.end_query; first += kLanes) {
      const int end = lesser(scan.end_query, first + kLanes);
      for (int row = 0; row < scan.quarter(); ++row) {
        if (first == 0) float_rows<true>(scan, 0, row);
        for (int query = greater(first, 1); query < end; ++query) float_rows<false>(scan, query, row);
      }
    }
    return;
  }
  for (int query = scan.first_query; query < scan.end_query; query += kFloatPanel) {
    for (int row = 0; row < scan.rows; row += 6) float_panel(scan, query, row);
  }
}

constexpr Scanner kFloatScanner{float_scan, kLanes, kFloatPanel, nullptr, nullptr, nullptr, 32};

}  // namespace
}  // namespace simsearch::cpu
