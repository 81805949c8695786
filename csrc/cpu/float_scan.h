// The float32 scan, on simd.h's vectors.
#pragma once

#include "column_scan.h"
#include "select.h"

namespace simsearch::cpu {
namespace {

// Writes the terms of four rows, `step` apart. nonzero() tells which have an element that is not zero.
template <class Nonzero>
SS_INLINE void write_terms(const Scan& scan, Floats4 squares, Nonzero nonzero, RowTerms* terms, int step) {
  const Ints4 usual = (squares >= kLeastFloatSquare) & (squares <= kMostFloatSquare);
  const Floats4 norms = root(squares), ones = Floats4{} + 1;
  Floats4 t[4] = {ones, {}, norms, {}};
  if (scan.metric == Metric::cosine) t[0] = 1 / norms, t[2] = ones;
  if (__builtin_expect(not_below(__builtin_convertvector(usual, Floats4), Floats4{}), 0)) {
    // As zero_row_terms and always_survives have them.
    t[0] = usual ? t[0] : 0, t[2] = usual ? t[2] : 0;
    t[1] = usual | ((squares == 0) & (nonzero() == 0)) ? Floats4{} : kInfinity;
  }
  transpose(t);
  SS_UNROLL for (int r = 0; r < 4; ++r) store(terms + r * step, t[r]);
}

template <class Element>
SS_INLINE Ints4 nonzero_rows(const Element* const* x, int64_t dim) {
  using Vector = std::conditional_t<std::is_same_v<Element, float>, Floats, Doubles>;
  const int64_t words = dim * sizeof(Element) / sizeof(float);
  Ints found[4] = {};
  for (int64_t j = 0; j < words; j += kLanes) {
    SS_UNROLL for (int r = 0; r < 4; ++r) found[r] |=
        Ints(Vector(load_first(reinterpret_cast<const float*>(x[r]) + j, lesser<int64_t>(kLanes, words - j))) != 0);
  }
  return sum_each(found);
}

// Four rows against one query. The first query's pass also sums the rows' squares, so memory is read once.
template <class Element, bool kFirst>
SS_INLINE void float_rows(const Scan& scan, int query, int row) {
  const float* q = reinterpret_cast<const float*>(scan.queries + query * scan.query_bytes);
  const int step = scan.quarter();
  const Element* x[4];
  SS_UNROLL for (int r = 0; r < 4; ++r) x[r] = reinterpret_cast<const Element*>(scan.row[row + r * step]);
  Floats products[4] = {}, squares[4] = {};
  const auto add = [&](int r, int64_t j, Floats values) __attribute__((always_inline)) {
    products[r] += values * load<Floats>(q + j);
    if (kFirst) squares[r] += values * values;
  };
  int64_t j = 0;
  for (; j + 16 <= scan.dim; j += 16) {
    SS_UNROLL for (int r = 0; r < 4; ++r) {
      SS_UNROLL for (int i = 0; i < 16; i += kLanes) add(r, j + i, load_floats<Element>(x[r] + j + i));
    }
  }
  for (; j < scan.dim; j += kLanes) {
    SS_UNROLL for (int r = 0; r < 4; ++r) {
      add(r, j, j + kLanes <= scan.dim ? load_floats<Element>(x[r] + j) : load_first(x[r] + j, scan.dim - j));
    }
  }
  if (kFirst) write_terms(scan, sum_each(squares), [&] { return nonzero_rows(x, scan.dim); }, scan.terms + row, step);
  select_rows(scan, factors_of(scan, query), query, row, step, sum_each(products));
}

// Of four adjacent rows, for panels of queries.
SS_INLINE void write_terms(const Scan& scan, int row) {
  const float* const* x = reinterpret_cast<const float* const*>(scan.row + row);
  Floats squares[4] = {};
  int64_t j = 0;
  for (; j + kLanes <= scan.dim; j += kLanes) {
    SS_UNROLL for (int r = 0; r < 4; ++r) squares[r] += load<Floats>(x[r] + j) * load<Floats>(x[r] + j);
  }
  if (j < scan.dim) {
    SS_UNROLL for (int r = 0; r < 4; ++r) squares[r] +=
        load_first(x[r] + j, scan.dim - j) * load_first(x[r] + j, scan.dim - j);
  }
  write_terms(scan, sum_each(squares), [&] { return nonzero_rows(x, scan.dim); }, scan.terms + row, 1);
}

// Six rows against a panel of two vectors of queries: twelve sums in registers, and eight loads for twelve FMAs.
constexpr int kFloatPanel = 2 * kLanes;

template <bool kFirst>
SS_INLINE void float_panel(const Scan& scan, int query, int row) {
  constexpr int kRows = 6;
  const float* q = reinterpret_cast<const float*>(scan.queries + query * scan.query_bytes);
  const float* x[kRows];
  SS_UNROLL for (int r = 0; r < kRows; ++r) x[r] = reinterpret_cast<const float*>(scan.row[row + r]);
  for (int next = int(round_up(row, 4)); kFirst && next < row + kRows; next += 4) write_terms(scan, next);
  Floats low[kRows] = {}, high[kRows] = {};
  for (int64_t j = 0; j < scan.dim; ++j, q += kFloatPanel) {
    if (kFirst) fetch_ahead<kRows, sizeof(float)>(scan, row, j * sizeof(float));
    const Floats a = load<Floats>(q), b = load<Floats>(q + kLanes);
    SS_UNROLL for (int r = 0; r < kRows; ++r) {
      low[r] += a * x[r][j];
      high[r] += b * x[r][j];
    }
  }
  select_queries<kRows, false>(scan, query, row, [&](int r) { return low[r]; });
  select_queries<kRows, false>(scan, query + kLanes, row, [&](int r) { return high[r]; });
}

constexpr int kFewFloats = lesser(kLanes, ColumnSums::kQueries);  // so many queries come plain

__attribute__((noinline)) void scan_columns(const Scan& scan) {
  ColumnSums& sums = *scan.column_sums;
  (scan.in_place.type == Type::f32 ? sum_columns<float> : sum_columns<double>)(scan, sums);
  const int step = scan.quarter();
  for (int row = 0; row < step; ++row) {
    const auto of_quarters = [&](const auto* values, auto four) {
      return decltype(four){values[row], values[row + step], values[row + 2 * step], values[row + 3 * step]};
    };
    write_terms(
        scan, of_quarters(sums.squares, Floats4{}), [&] { return of_quarters(sums.nonzero, Ints4{}); },
        scan.terms + row, step);
    for (int query = 0; query < scan.end_query; ++query)
      select_rows(scan, factors_of(scan, query), query, row, step, of_quarters(sums.products[query], Floats4{}));
  }
}

template <class Element>
__attribute__((noinline)) void scan_rows(const Scan& scan) {
  for (int first = scan.first_query; first < scan.end_query; first += kFewFloats) {
    const int end = lesser(scan.end_query, first + kFewFloats);
    for (int row = 0; row < scan.quarter(); ++row) {
      if (first == 0) float_rows<Element, true>(scan, 0, row);
      for (int query = greater(first, 1); query < end; ++query) float_rows<Element, false>(scan, query, row);
    }
  }
}

void float_scan(const Scan& scan) {
  if (scan.in_place.data) return scan.in_place.dense() ? scan_rows<double>(scan) : scan_columns(scan);
  if (scan.panel == 1) return scan_rows<float>(scan);
  for (int query = scan.first_query; query < scan.end_query; query += kFloatPanel) {
    for (int row = 0; row < scan.rows; row += 6)
      query == 0 ? float_panel<true>(scan, query, row) : float_panel<false>(scan, query, row);
  }
}

constexpr Scanner float_scanner(ScanFunction scan = float_scan) {
  return {scan, kFewFloats, kFloatPanel, nullptr, nullptr, nullptr, 32};
}

}  // namespace
}  // namespace simsearch::cpu
