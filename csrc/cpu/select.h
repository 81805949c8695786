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

SS_INLINE float* notes_of(const Scan& scan, int query) {
  return scan.noted + int64_t(query - scan.first_query) * scan.noted_pitch;
}

template <class V>
SS_INLINE V without_nan(V upper) {
  return upper < kInfinity ? upper : kInfinity;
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
    if (scan.noted) {
      const Floats noted = without_nan(upper[r]);
      for (int i = 0; i < kLanes; ++i) notes_of(scan, query + i)[row + r] = noted[i];
    } else if (const unsigned lanes = not_below(upper[r], cutoffs))
      keep_lanes(scan, lanes, upper[r], query, 1, row + r, 0);
  }
}

// A scan for few queries reads the block's four quarters side by side. Four adjacent rows at a time would confuse the
// hardware's prefetcher and take nearly twice as long.
SS_INLINE int quarter(const Scan& scan) { return (scan.rows + 3) / 4; }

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
    store(notes_of(scan, query) + 4 * row, without_nan(upper));
  } else if (const unsigned lanes = not_below(upper, scan.cutoffs[query] - Floats4{})) {
    keep_lanes(scan, lanes, upper, query, 0, row, step);
  }
}

SS_INLINE Floats to_floats(Words sums) { return __builtin_convertvector(Ints(sums), Floats); }

}  // namespace
}  // namespace simsearch::cpu
