// The epilogue of every SIMD scan: products become upper bounds, and the rare survivors go to Scan::keep.
#pragma once

#include <cstddef>

#include "scan.h"
#include "simd.h"

namespace simsearch::cpu {
namespace {

// Out of line, so that the scan's registers are saved only when something survives.
template <class V>
__attribute__((noinline)) void keep_lanes(const Scan& scan, unsigned lanes, V upper, int query, int query_step, int row,
                                          int row_step) {
  for (; lanes; lanes &= lanes - 1) {
    const int lane = __builtin_ctz(lanes);
    scan.keep(scan, query + lane * query_step, row + lane * row_step, upper[lane]);
  }
}

template <class V>
SS_INLINE V without_nan(V upper) {
  return upper < kInfinity ? upper : kInfinity;
}

// At least `coded_norm`, and a load that needs no shift: the weight's high half stands in for the zeros below it.
SS_INLINE float padded_coded_norm(const RowTerms& row) {
  return load<float>(reinterpret_cast<const char*>(&row) + offsetof(RowTerms, norms) - 2);
}

template <int kRows>
__attribute__((noinline)) void keep_group(const Scan& scan, int query, int row, const Floats (&upper)[kRows]) {
  if (scan.noted) {
    for (int r = 0; r < kRows; ++r) {
      const Floats noted = without_nan(upper[r]);
      for (int i = 0; i < kLanes; ++i) scan.notes_of(query + i)[row + r] = noted[i];
    }
    return;
  }
  const auto surviving = [&](int r) { return not_below(upper[r], load<Floats>(scan.cutoffs + query)); };
  unsigned rows = 0;  // found without a branch for each, which would be mispredicted
  SS_UNROLL for (int r = 0; r < kRows; ++r) rows |= unsigned(surviving(r) != 0) << r;
  for (; rows; rows &= rows - 1) {
    const int r = __builtin_ctz(rows);
    keep_lanes(scan, surviving(r), upper[r], query, 1, row + r, 0);
  }
}

// kRows rows against a vector of queries; product(r) gives row + r. Only codes have the two norms.
template <int kRows, bool kCoded = true, class Product>
SS_INLINE void select_queries(const Scan& scan, int query, int row, Product product) {
  const auto& f = scan.factors;
  const QueryFactors<Floats> factors{load<Floats>(f.step + query), load<Floats>(f.linear + query),
                                     load<Floats>(f.square + query), load<Floats>(f.residual + query),
                                     load<Floats>(f.length + query)};
  const Floats cutoffs = load<Floats>(scan.cutoffs + query);
  const RowTerms* terms = scan.terms + row;
  Floats upper[kRows];
  AnyNotBelow any;
  SS_UNROLL for (int r = 0; r < kRows; ++r) {
    const RowTerms& t = terms[r];
    upper[r] = upper_bound(product(r), factors, t.step, t.constant, t.weight, kCoded ? residual_norm(t) : 0,
                           kCoded ? padded_coded_norm(t) : 0);
    any.add(upper[r], cutoffs);
  }
  if (__builtin_expect(bool(any), 0)) keep_group(scan, query, row, upper);
}

SS_INLINE QueryFactors<Floats4> factors_of(const Scan& scan, int query) {
  const auto& f = scan.factors;
  const auto spread = [&](const float* column) { return column[query] - Floats4{}; };
  return {spread(f.step), spread(f.linear), spread(f.square), spread(f.residual), spread(f.length)};
}

// One query against a row of each quarter.
SS_INLINE void select_rows(const Scan& scan, const QueryFactors<Floats4>& factors, int query, int row, int step,
                           Floats4 products) {
  Floats4 t[4];
  SS_UNROLL for (int r = 0; r < 4; ++r) t[r] = load<Floats4>(scan.terms + row + r * step);
  transpose(t);
  const Floats4 upper = upper_bound(products, factors, t[0], t[1], t[2], t[3], Floats4(Words4(t[3]) << 16));
  if (scan.noted) {
    store(scan.notes_of(query) + 4 * row, without_nan(upper));
  } else if (const unsigned lanes = not_below(upper, scan.cutoffs[query] - Floats4{}); __builtin_expect(lanes, 0)) {
    keep_lanes(scan, lanes, upper, query, 0, row, step);
  }
}

SS_INLINE Floats to_floats(Words sums) { return __builtin_convertvector(Ints(sums), Floats); }

}  // namespace
}  // namespace simsearch::cpu
