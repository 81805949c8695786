// Canonical merits of a few queries with a panel of rows. Part of row_ops_impl.h.
//
// The sums are in an order of their own (see `reordering_slack`), and a pair that is in doubt is summed again.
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

// Of a panel's rows, one to a lane.
struct Measures {
  Doubles squares[2], least[2];
};

SS_INLINE Measures interleave_panel(const float* const* rows, int64_t dim, double* to) {
  constexpr int kAtOnce = 64;
  alignas(64) float turned[kAtOnce * kExactPanel];
  Measures found{};
  for (int64_t first = 0; first < dim; first += kAtOnce) {
    const int length = int(lesser<int64_t>(kAtOnce, dim - first));
    const float* from[kExactPanel];
    SS_UNROLL for (int r = 0; r < kExactPanel; ++r) from[r] = rows[r] + first;
    // The hardware does not fetch ahead for short rows that are read side by side.
    for (int r = 0; r < kExactPanel; ++r) {
      for (int j = 0; j < length; j += 16) __builtin_prefetch(rows[r + 2 * kExactPanel] + first + j);
    }
    interleave(from, kExactPanel, length, turned, kExactPanel);
    for (int j = 0; j < length; ++j) {
      SS_UNROLL for (int v = 0; v < 2; ++v, to += kDoubles) {
        const Doubles x = load_widened(turned + j * kExactPanel + v * kDoubles);
        store(to, x);
        found.squares[v] += x * x, found.least[v] = x < found.least[v] ? x : found.least[v];
      }
    }
  }
  return found;
}

// Calls add(r, j, x) for each vector x of four rows, which starts at element j of row r and is padded with zeros.
template <class Add>
SS_INLINE void read_four(const float* const* rows, int64_t dim, Add add) {
  constexpr int kFetches = ceil_div(kDoubles, 4);
  int64_t j = 0;
  for (unsigned turn = 0; j + kDoubles <= dim; j += kDoubles) {
    SS_UNROLL for (int i = 0; i < kFetches; ++i) __builtin_prefetch(rows[2 * kExactPanel + turn++ % 4] + j);
    SS_UNROLL for (int r = 0; r < 4; ++r) add(r, j, load_widened(rows[r] + j));
  }
  if (j < dim) {
    SS_UNROLL for (int r = 0; r < 4; ++r) add(r, j, load_first_widened(rows[r] + j, dim - j));
  }
}

// All four rows count as negative if one of them has a negative element, which only makes more pairs doubtful.
SS_INLINE Measures measure_panel(const float* const* rows, int64_t dim) {
  double squares[kExactPanel], least[kExactPanel];
  SS_UNROLL for (int four = 0; four < kExactPanel / 4; ++four) {
    Doubles sums[4] = {};
    Ints signs{};
    read_four(rows + 4 * four, dim, [&](int r, int64_t, Doubles x) { sums[r] += x * x, signs |= Ints(x); });
    store_sums(squares + 4 * four, sums);
    const bool has_minus = has_sign_bit(Doubles(signs));
    SS_UNROLL for (int r = 0; r < 4; ++r) least[4 * four + r] = has_minus ? -1 : 0;
  }
  Measures found;
  memcpy(found.squares, squares, sizeof squares), memcpy(found.least, least, sizeof least);
  return found;
}

void lay_out_panels(const ExactScan& scan) {
  if (scan.metric == Metric::l2 && !scan.interleaved) return;
  for (int row = 0; row < scan.rows; row += kExactPanel) {
    double *panel = scan.panels + row * scan.room(), *to = panel + (scan.room() - kExactTerms) * kExactPanel;
    const Measures found = scan.interleaved ? interleave_panel(scan.values + row, scan.dim, panel)
                                            : measure_panel(scan.values + row, scan.dim);
    for (int v = 0; v < 2 && scan.metric != Metric::l2; ++v) {
      const Doubles norms = root(found.squares[v]), ones = Doubles{} + 1;
      const bool dot = scan.metric == Metric::dot;
      const Doubles sizes = dot ? norms : norms == 0 ? 0 : ones;
      store(to + kScale * kExactPanel + v * kDoubles, dot ? ones : norms == 0 ? 0 : 1 / norms);
      store(to + kSize * kExactPanel + v * kDoubles, sizes);
      store(to + kSizeIfMinus * kExactPanel + v * kDoubles, found.least[v] < 0 ? sizes : 0);
    }
  }
}

ExactQuery widen_query(Metric metric, const float* query, double square, int64_t dim, double* to) {
  int64_t at = 0;
  for (; at + kDoubles <= dim; at += kDoubles) store(to + at, load_widened(query + at));
  if (at < dim) store(to + at, load_first_widened(query + at, dim - at));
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

// Each of these two gives two vectors of sums for each query, with a row of the panel to a lane.
template <bool kDifference, int kQueries>
SS_INLINE void sum_interleaved(const double* panel, int64_t dim, const ExactQuery* queries, Doubles* sums) {
  for (int64_t j = 0; j < dim; ++j, panel += kExactPanel) {
    SS_UNROLL for (int s = 0; s < 2 * kQueries; ++s)
        add_terms<kDifference>(queries[s / 2].values[j] - Doubles{}, load<Doubles>(panel + s % 2 * kDoubles), sums[s]);
  }
}

template <bool kDifference, int kQueries>
SS_INLINE void sum_in_place(const float* const* rows, int64_t dim, const ExactQuery* queries, Doubles* sums) {
  constexpr int kAtOnce = lesser(kQueries, kLanes == 16 ? 4 : 2);  // as the registers allow
  double totals[kAtOnce][kExactPanel];
  for (int row = 0; row < kExactPanel; row += 4) {
    Doubles parts[kAtOnce][4] = {};
    read_four(rows + row, dim, [&](int r, int64_t j, Doubles x) __attribute__((always_inline)) {
      SS_UNROLL for (int i = 0; i < kAtOnce; ++i)
          add_terms<kDifference>(load<Doubles>(queries[i].values + j), x, parts[i][r]);
    });
    SS_UNROLL for (int i = 0; i < kAtOnce; ++i) store_sums(totals[i] + row, parts[i]);
  }
  memcpy(sums, totals, sizeof totals);
  if constexpr (kQueries > kAtOnce)
    sum_in_place<kDifference, kQueries - kAtOnce>(rows, dim, queries + kAtOnce, sums + 2 * kAtOnce);
}

template <bool kDifference, bool kInterleaved, int kQueries>
void exact_tiles(const ExactScan& scan, const ExactQuery* queries, float* merits) {
  const int64_t dim = scan.dim, room = scan.room();
  const double slack = reordering_slack(dim);
  for (int row = 0; row < scan.rows; row += kExactPanel) {
    const double *panel = scan.panels + row * room, *terms = panel + (room - kExactTerms) * kExactPanel;
    Doubles sums[2 * kQueries] = {};
    if constexpr (kInterleaved) {
      sum_interleaved<kDifference, kQueries>(panel, dim, queries, sums);
    } else {
      sum_in_place<kDifference, kQueries>(scan.values + row, dim, queries, sums);
    }
    unsigned doubts[kQueries], any = 0;
    SS_UNROLL for (int i = 0; i < kQueries; ++i) any |= doubts[i] =
        round_merits<kDifference>(sums + 2 * i, queries[i], terms, slack, merits + i * scan.pitch + row);
    for (int i = 0; any && i < kQueries; ++i) sum_again(scan, queries[i], row, doubts[i], merits + i * scan.pitch);
  }
}

template <int kQueries = kExactQueries>
void exact_merits(const ExactScan& scan, int count, const ExactQuery* queries, float* merits) {
  if constexpr (kQueries > 1) {
    if (count < kQueries) return exact_merits<kQueries - 1>(scan, count, queries, merits);
  }
  const bool l2 = scan.metric == Metric::l2;
  if (scan.interleaved)
    return (l2 ? exact_tiles<true, true, kQueries> : exact_tiles<false, true, kQueries>)(scan, queries, merits);
  (l2 ? exact_tiles<true, false, kQueries> : exact_tiles<false, false, kQueries>)(scan, queries, merits);
}

}  // namespace
}  // namespace simsearch::cpu
