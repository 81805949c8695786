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

// Also turns a score into its merit.
SS_SHARED float score_of(Metric metric, float merit) { return metric == Metric::l2 ? 0.0f - merit : merit + 0.0f; }

struct Hit {
  float merit;
  int64_t id;
};

struct RanksBefore {
  SS_SHARED bool operator()(const Hit& a, const Hit& b) const {
    return a.merit > b.merit || (a.merit == b.merit && a.id < b.id);
  }
};

}  // namespace simsearch
