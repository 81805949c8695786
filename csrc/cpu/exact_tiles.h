// Canonical merits of a few queries with a panel of rows, one row to a lane. Part of row_ops_impl.h.
//
// The sums are in the elements' own order (see `reordering_slack`), and a pair that is in doubt is summed again.
#pragma once

#include "canonical_sums.h"
#include "line_ops.h"

namespace simsearch::cpu {
namespace {

constexpr int kExactPanel = 2 * kDoubles;

// What follows a panel's elements: the factor that puts a row's sums on its query's scale, and the row's length on that
// scale, for queries that have negative elements and for those that have none.
enum PanelTerm { kScale, kSize, kSizeIfMinus };
static_assert(kSizeIfMinus + 1 == kExactTerms);

void lay_out_panels(const ExactScan& scan, double* to) {
  const int64_t dim = scan.dim;
  for (int row = 0; row < scan.rows; row += kExactPanel, to += kExactPanel * kExactTerms) {
    constexpr int kAtOnce = 64;
    alignas(64) float turned[kAtOnce * kExactPanel];
    Doubles squares[2] = {}, least[2] = {};
    for (int64_t first = 0; first < dim; first += kAtOnce) {
      const int length = int(lesser<int64_t>(kAtOnce, dim - first));
      const float* from[kExactPanel];
      SS_UNROLL for (int r = 0; r < kExactPanel; ++r) from[r] = scan.values[row + r] + first;
      // The hardware does not fetch ahead for short rows that are read side by side.
      for (int r = 0; r < kExactPanel; ++r) {
        for (int j = 0; j < length; j += 16) __builtin_prefetch(scan.values[row + r + 2 * kExactPanel] + first + j);
      }
      interleave(from, kExactPanel, length, turned, kExactPanel);
      for (int j = 0; j < length; ++j) {
        SS_UNROLL for (int v = 0; v < 2; ++v, to += kDoubles) {
          const Doubles x = load_widened(turned + j * kExactPanel + v * kDoubles);
          store(to, x);
          squares[v] += x * x, least[v] = x < least[v] ? x : least[v];
        }
      }
    }
    for (int v = 0; v < 2 && scan.metric != Metric::l2; ++v) {
      const Doubles norms = root(squares[v]), ones = Doubles{} + 1;
      const bool dot = scan.metric == Metric::dot;
      const Doubles sizes = dot ? norms : norms == 0 ? 0 : ones;
      store(to + kScale * kExactPanel + v * kDoubles, dot ? ones : norms == 0 ? 0 : 1 / norms);
      store(to + kSize * kExactPanel + v * kDoubles, sizes);
      store(to + kSizeIfMinus * kExactPanel + v * kDoubles, least[v] < 0 ? sizes : 0);
    }
  }
}

ExactQuery widen_query(Metric metric, const float* query, double square, int64_t dim, double* to) {
  widen_padded(query, dim, to);
  if (metric == Metric::l2) return {to, square, 0, 0, false};
  int32_t signs = 0;
  for (int64_t j = 0; j < dim; ++j) signs |= bit_cast<int32_t>(query[j]);
  const double norm = __builtin_sqrt(square), scale = metric == Metric::dot ? 1 : square ? 1 / norm : 0;
  return {to, square, scale, reordering_slack(dim) * norm * scale, signs < 0};
}

__attribute__((noinline)) void sum_again(const ExactScan& scan, const ExactQuery& query, int row, unsigned lanes,
                                         float* merits) {
  for (; lanes; lanes &= lanes - 1) {
    const int at = row + __builtin_ctz(lanes);
    const Sums sums = sums_by(scan.metric, query.values, scan.values[at], scan.dim);
    merits[at] = is_finite(sums.square) ? merit(scan.metric, sums, query.square) : NAN;
  }
}

// The merits of one panel, and a bit for each that is in doubt, as it is for a row that is not finite.
template <bool kDifference>
SS_INLINE unsigned round_merits(const Doubles* sums, const ExactQuery& query, const double* terms, double slack,
                                float* to) {
  HalfFloats highs[2], lows[2];
  SS_UNROLL for (int v = 0; v < 2; ++v) {
    const auto term = [&](PanelTerm which) { return load<Doubles>(terms + which * kExactPanel + v * kDoubles); };
    const Doubles merit = kDifference ? -root(sums[v]) : sums[v] * term(kScale) * query.scale;
    Doubles error = (kDifference ? -slack : slack) * merit;
    if (!kDifference) {
      const Doubles if_cancelled = query.allowance * term(query.has_minus ? kSize : kSizeIfMinus);
      error = error < if_cancelled ? if_cancelled : error;
    }
    highs[v] = narrowed(merit + error), lows[v] = narrowed(merit - error);
  }
  const Floats high = joined(highs[0], highs[1]);
  store(to, high + 0.0f);
  return not_below(__builtin_convertvector(high == joined(lows[0], lows[1]), Floats), Floats{});
}

template <bool kDifference, int kQueries>
void exact_tiles(const ExactScan& scan, const ExactQuery* queries, float* merits) {
  const int64_t dim = scan.dim;
  const double slack = reordering_slack(dim);
  for (int row = 0; row < scan.rows; row += kExactPanel) {
    const double* panel = scan.panels + row * (dim + kExactTerms);
    Doubles sums[2 * kQueries] = {};
    for (int64_t j = 0; j < dim; ++j, panel += kExactPanel) {
      SS_UNROLL for (int s = 0; s < 2 * kQueries; ++s) {
        const Doubles q = queries[s / 2].values[j] - Doubles{}, x = load<Doubles>(panel + s % 2 * kDoubles);
        sums[s] = kDifference ? fused(q - x, q - x, sums[s]) : sums[s] + q * x;
      }
    }
    unsigned doubts[kQueries], any = 0;
    SS_UNROLL for (int i = 0; i < kQueries; ++i) any |= doubts[i] =
        round_merits<kDifference>(sums + 2 * i, queries[i], panel, slack, merits + i * scan.pitch + row);
    for (int i = 0; any && i < kQueries; ++i) sum_again(scan, queries[i], row, doubts[i], merits + i * scan.pitch);
  }
}

template <int kQueries = kExactQueries>
void exact_merits(const ExactScan& scan, int count, const ExactQuery* queries, float* merits) {
  if constexpr (kQueries > 1) {
    if (count < kQueries) return exact_merits<kQueries - 1>(scan, count, queries, merits);
  }
  (scan.metric == Metric::l2 ? exact_tiles<true, kQueries> : exact_tiles<false, kQueries>)(scan, queries, merits);
}

}  // namespace
}  // namespace simsearch::cpu
