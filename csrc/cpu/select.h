// The epilogue of every SIMD scan: products become upper bounds, and the rare survivors go to Scan::keep.
#pragma once

#include "scan.h"
#include "simd.h"

namespace simsearch::cpu {
namespace {

// Out of line, so that the scan's registers are saved only when something survives.
template <class V>
__attribute__((noinline, cold)) void keep_lanes(const Scan& scan, unsigned lanes, V upper, int query, int query_step,
                                                int row, int row_step) {
  for (; lanes; lanes &= lanes - 1) {
    const int lane = __builtin_ctz(lanes);
    scan.keep(scan, query + lane * query_step, row + lane * row_step, upper[lane]);
  }
}

// kRows rows against a vector of queries; product(r) gives row + r.
template <int kRows, class Product>
SS_INLINE void select_queries(const Scan& scan, int query, int row, Product product) {
  const auto& f = scan.factors;
  const QueryFactors<Floats> factors{load<Floats>(f.step + query), load<Floats>(f.linear + query),
                                     load<Floats>(f.square + query), load<Floats>(f.residual + query),
                                     load<Floats>(f.length + query)};
  const Floats cutoffs = load<Floats>(scan.cutoffs + query);
  Floats upper[kRows];
  unsigned any = 0;
  SS_UNROLL for (int r = 0; r < kRows; ++r) {
    upper[r] = upper_bound(product(r), factors, scan.terms[row + r]);
    any |= not_below(upper[r], cutoffs);
  }
  if (__builtin_expect(!any, 1)) return;
  for (int r = 0; r < kRows; ++r) {
    if (const unsigned lanes = not_below(upper[r], cutoffs)) keep_lanes(scan, lanes, upper[r], query, 1, row + r, 0);
  }
}

// One query against four rows.
SS_INLINE void select_rows(const Scan& scan, int query, int row, Floats4 products) {
  const auto& f = scan.factors;
  const QueryFactors<float> factors{f.step[query], f.linear[query], f.square[query], f.residual[query],
                                    f.length[query]};
  Floats4 t[4];
  SS_UNROLL for (int r = 0; r < 4; ++r) t[r] = load<Floats4>(scan.terms + row + r);
  transpose(t);
  const Floats4 upper = upper_bound(products, factors, t[0], t[1], t[2], t[3], Floats4(Words4(t[3]) << 16));
  if (const unsigned lanes = not_below(upper, scan.cutoffs[query] - Floats4{})) {
    keep_lanes(scan, lanes, upper, query, 0, row, 1);
  }
}

SS_INLINE Floats to_floats(Words sums) { return __builtin_convertvector(Ints(sums), Floats); }

}  // namespace
}  // namespace simsearch::cpu
