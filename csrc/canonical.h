// The canonical score: the one definition of every result's bits.
//
// Both vectors are widened to float64. Element j goes to partial sum j mod 32, which starts at +0, and the sums fold
// as s[i] += s[i + w] for w = 16, 8, 4, 2, 1. A product of two float32 values is exact in float64, so it makes no
// difference whether it is fused with the addition; the squared difference of l2 is not, and is always fused.
#pragma once

#include "common.h"

namespace simsearch {

constexpr int kPartialSums = 32;

struct Sums {
  double pair;    // of q[j] * x[j], or for l2 of (q[j] - x[j])^2
  double square;  // of x[j]^2; finite exactly when the row is
};

SS_SHARED bool is_finite(double square) { return square <= DBL_MAX; }

// Searches rank by merit, where more is always better: the score, or for l2 the distance negated.
SS_SHARED float merit(Metric metric, Sums sums, double query_square) {
  if (metric == Metric::l2) return 0.0f - float(sqrt(sums.pair));
  double score = sums.pair;
  if (metric == Metric::cosine) {
    const double squares = query_square * sums.square;
    score = squares == 0 ? 0.0 : greater(-1.0, lesser(1.0, score / sqrt(squares)));
  }
  return float(score) + 0.0f;  // -0 becomes +0
}

// The exact scans sum in float64, but in an order of their own. That sum and the canonical one are so near that all
// between them usually rounds to one float32, which is then the merit. Other pairs are summed again, which is slow
// where they are many: where vectors with negative elements have sums of exactly zero.
//
// With u = 2^-53, a sum of d terms is off by at most 1.01 d u of their sizes in any order, and the canonical one by
// (d / 32 + 6) u. Those sizes add up to at most |q| |x|, or to the sum itself where no term is negative, as in l2,
// whose differences are the same in both. A vector's two squares differ by the same share, so its norms by half of it,
// and the roots and products add under 16 u. This share covers all of it. Products of float32 values neither overflow
// nor underflow.
SS_SHARED double reordering_slack(int64_t dim) { return double(dim * 5 / 2 + 64) * 0x1p-53; }

// Also turns a score into its merit.
SS_SHARED float score_of(Metric metric, float merit) { return metric == Metric::l2 ? 0.0f - merit : merit + 0.0f; }

struct Hit {
  float merit;
  int64_t id;
};

struct RanksBefore {
  SS_SHARED bool operator()(const Hit& a, const Hit& b) const {
    return (a.merit > b.merit) | ((a.merit == b.merit) & (a.id < b.id));
  }
};

// Higher merits give lower keys.
SS_SHARED uint64_t sorting_key(float merit, uint32_t place) { return uint64_t(~key_of(merit)) << 32 | place; }

}  // namespace simsearch
