// Canonical merits of a few queries with a panel of rows, one row to a lane. Part of row_ops_impl.h.
//
// Both sides have their elements in the order of ExactScan, so each partial sum is one run of them, and the fold is a
// stack.
#pragma once

#include "line_ops.h"
#include "row_ops.h"
#include "simd.h"

namespace simsearch::cpu {
namespace {

constexpr int kExactPanel = 2 * kDoubles;

template <int kSums>
struct TileSums {
  Doubles v[kSums];
};

// add(sums, i) adds the terms of the i-th element in summing order.
template <int kSums, class Add>
SS_INLINE TileSums<kSums> sum_in_order(const ExactScan& scan, Add add) {
  TileSums<kSums> waiting[6], sums;
  for (int run = 0, i = 0; run < scan.runs; ++run) {
    SS_UNROLL for (Doubles& sum : sums.v) sum = Doubles{};
    for (const int end = scan.ends[run]; i < end; ++i) add(sums.v, i);
    int level = 0;
    for (; run >> level & 1; ++level) {
      SS_UNROLL for (int s = 0; s < kSums; ++s) sums.v[s] += waiting[level].v[s];
    }
    SS_UNROLL for (int s = 0; s < kSums; ++s) waiting[level].v[s] = sums.v[s];
  }
  return sums;
}

void lay_out_panels(const ExactScan& scan, const char* const* rows, double* to, double* squares) {
  const int64_t dim = scan.dim;
  for (int row = 0; row < scan.rows; row += kExactPanel, to += kExactPanel * dim) {
    constexpr int kAtOnce = 64;
    alignas(64) float turned[kAtOnce * kExactPanel];
    for (int64_t first = 0; first < dim; first += kAtOnce) {
      const int length = int(lesser<int64_t>(kAtOnce, dim - first));
      const float* from[kExactPanel];
      SS_UNROLL for (int r = 0; r < kExactPanel; ++r) from[r] = reinterpret_cast<const float*>(rows[row + r]) + first;
      interleave(from, kExactPanel, length, turned, kExactPanel);
      for (int j = 0; j < length; ++j) {
        double* place = to + int64_t(scan.places[first + j]) * kExactPanel;
        SS_UNROLL for (int i = 0; i < kExactPanel; i += kDoubles)
            store(place + i, load_widened(turned + j * kExactPanel + i));
      }
    }
    if (scan.metric != Metric::cosine) continue;
    store(squares + row, sum_in_order<2>(scan, [&](Doubles* sums, int64_t i) __attribute__((always_inline)) {
            SS_UNROLL for (int v = 0; v < 2; ++v) {
              const Doubles x = load<Doubles>(to + i * kExactPanel + v * kDoubles);
              sums[v] += x * x;
            }
          }));
  }
}

// `merit` of canonical.h in each lane, or NaN for a row that is not finite.
SS_INLINE void store_merits(float* to, Metric metric, Doubles pair, const double* row_squares, double query_square) {
  using Narrow = float __attribute__((vector_size(4 * kDoubles)));
  Doubles score = pair;
  if (metric == Metric::l2) score = -root(pair);
  if (metric == Metric::cosine) {
    const Doubles squares = query_square * load<Doubles>(row_squares), ratio = pair / root(squares);
    score = squares == 0 ? 0 : ratio < -1 ? -1 : ratio > 1 ? 1 : ratio;
  }
  store(to, __builtin_convertvector(score + (pair - pair), Narrow) + 0.0f);
}

template <bool kDifference, int kQueries>
void exact_tiles(const ExactScan& scan, const double* queries, const double* squares, float* merits) {
  const int64_t dim = scan.dim;
  for (int row = 0; row < scan.rows; row += kExactPanel) {
    const double* panel = scan.panels + row * dim;
    const auto tile = sum_in_order<2 * kQueries>(scan, [&](Doubles* sums, int64_t i) __attribute__((always_inline)) {
      SS_UNROLL for (int s = 0; s < 2 * kQueries; ++s) {
        const Doubles q = queries[s / 2 * dim + i] - Doubles{};
        const Doubles x = load<Doubles>(panel + i * kExactPanel + s % 2 * kDoubles);
        sums[s] = kDifference ? fused(q - x, q - x, sums[s]) : sums[s] + q * x;
      }
    });
    SS_UNROLL for (int s = 0; s < 2 * kQueries; ++s) {
      const int at = row + s % 2 * kDoubles;
      store_merits(merits + s / 2 * scan.pitch + at, kDifference ? Metric::l2 : scan.metric, tile.v[s],
                   scan.squares + at, squares[s / 2]);
    }
  }
}

void exact_merits(const ExactScan& scan, int count, const double* queries, const double* squares, float* merits) {
  const bool l2 = scan.metric == Metric::l2;
  if (count == kExactQueries)
    return (l2 ? exact_tiles<true, kExactQueries> : exact_tiles<false, kExactQueries>)(scan, queries, squares, merits);
  for (int i = 0; i < count; ++i) {
    (l2 ? exact_tiles<true, 1> : exact_tiles<false, 1>)(scan, queries + i * scan.dim, squares + i,
                                                        merits + i * scan.pitch);
  }
}

}  // namespace
}  // namespace simsearch::cpu
