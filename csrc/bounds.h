// The error bounds that make pruning exact.
//
// Every scan computes one product for each query and row, and `upper_bound` turns it into a number that is at least
//
//   cosine:  q.x / (|q| |x|)        dot:  q.x / |q|        l2:  (q - m).(x - m) - |x - m|^2 / 2
//
// for a shift m. `cutoff` puts a threshold on the same scale. A row is dropped only if upper_bound < cutoff.
// Below, u = 2^-24. The canonical score's own float64 error is under u / 1000 and is left to the spare slack.
#pragma once

#include "canonical.h"

namespace simsearch {

constexpr double kUnit = 0x1p-24;
constexpr int64_t kMaxSketchDim = 65536;  // 127 * 127 * d must fit int32
constexpr int64_t kMaxFloatDim = 1 << 20;

struct alignas(16) RowTerms {
  float step;      // what one unit of the row's code is worth
  float constant;  // +infinity: the row always survives; -infinity: it never does
  float weight;
  uint32_t norms;  // two bfloat16, rounded up: the coding residual's norm (high half) and the coded vector's (low)
};

template <class F>
struct QueryFactors {
  F step, linear, square, residual, length;
};

struct QueryTerms {
  QueryFactors<float> factors;
  enum Kind : int { bounded, unbounded, zero } kind;
  double norm;  // dot: |q|; l2: a lower bound on |q - m|^2
};

// Scales all of the allowance for error, the part of it that is for rounding, and the part for a head's tail. All are
// 1, except in `similarity`, which wants estimates, and in the tests that show a tighter bound to fail.
struct Trust {
  float all = 1, rounding = 1, tail = 1;
};

SS_SHARED RowTerms always_survives() { return {0, kInfinity, 0, 0}; }
SS_SHARED RowTerms never_survives() { return {0, -kInfinity, 0, 0}; }

// The low half is left in: it only adds to an upper bound.
SS_SHARED float residual_norm(const RowTerms& row) { return bit_cast<float>(row.norms); }
SS_SHARED float coded_norm(const RowTerms& row) { return bit_cast<float>(row.norms << 16); }

// Each of the three types is float or a SIMD vector of floats.
template <class F, class Q, class R>
SS_SHARED F upper_bound(F product, const QueryFactors<Q>& q, R step, R constant, R weight, R residual, R length) {
  F sum = product * step * q.step + constant;
  sum += q.residual * residual;
  sum += q.length * length;
  return sum + (q.square * weight + q.linear) * weight;
}

template <class F, class Q>
SS_SHARED F upper_bound(F product, const QueryFactors<Q>& q, const RowTerms& row) {
  return upper_bound(product, q, row.step, row.constant, row.weight, residual_norm(row), coded_norm(row));
}

// The part of an upper bound that allows for coding error. Without it, what remains is the estimate.
SS_SHARED float coding_margin(const QueryFactors<float>& q, const RowTerms& row) {
  return q.residual * residual_norm(row) + q.length * coded_norm(row);
}

// A merit that rounds to `threshold` or better was above the next float32 down before rounding. The result is never
// -infinity, so `never_survives` holds for every threshold.
SS_SHARED float cutoff(Metric metric, const QueryTerms& q, float threshold) {
  if (q.kind == QueryTerms::zero && threshold > 0) return kInfinity;
  if (q.kind != QueryTerms::bounded) return -FLT_MAX;
  const double least = step_down(threshold);
  double level = least;
  if (metric == Metric::dot) level = least / q.norm;
  if (metric == Metric::l2) level = (q.norm - least * least * (1 + kUnit)) / 2;
  return greater(step_down(float(level)), -FLT_MAX);
}

// Outside this range float32 sums could overflow, or lose more to underflow than the slack allows.
constexpr float kLeastFloatSquare = 0x1p-80f, kMostFloatSquare = 0x1p80f;
SS_SHARED bool in_range(double square) { return square >= kLeastFloatSquare && square <= kMostFloatSquare; }

// What a query is multiplied by, in float64, before any scan sees it.
SS_SHARED double query_scale(Metric metric, double square) {
  return metric == Metric::l2 || square == 0 ? 1 : 1 / sqrt(square);
}

SS_SHARED QueryTerms without_bound(Metric metric, double square) {
  return {{}, metric != Metric::l2 && square == 0 ? QueryTerms::zero : QueryTerms::unbounded, 0};
}

// ---- Float32 scans (m = 0) ----
//
// In any order, fused or not, a float32 sum of d products is off by at most 1.07 d u |p| |x| for d <= 2^20, where p is
// the scaled query. The row's square is off by the same share, so its norm by half of that. Rounding p, the root, the
// reciprocal and the operations of `upper_bound` add under 12 u. The relative slack 2 (d + 8) u covers all of it, on
// the product through `linear` and on l2's |x|^2 through `square`.

SS_SHARED double float_slack(int64_t dim) { return 2 * (dim + 8) * kUnit; }

SS_SHARED RowTerms float_row_terms(Metric metric, float square) {
  if (!(square >= kLeastFloatSquare && square <= kMostFloatSquare)) return always_survives();
  const float norm = __builtin_sqrtf(square);
  return metric == Metric::cosine ? RowTerms{1 / norm, 0, 1, 0} : RowTerms{1, 0, norm, 0};
}

// A square of 0 does not show that the row is zero. If it is, so is what is bounded, by every metric.
SS_SHARED RowTerms zero_row_terms() { return {}; }

SS_SHARED QueryTerms float_query_terms(Metric metric, double square, int64_t dim, Trust trust) {
  if (dim > kMaxFloatDim || (metric == Metric::l2 ? square != 0 && !in_range(square) : square == 0)) {
    return without_bound(metric, square);
  }
  const double slack = float_slack(dim) * trust.all * trust.rounding, norm = sqrt(square);
  if (metric != Metric::l2) return {{1, float(slack), 0, 0, 0}, QueryTerms::bounded, norm};
  return {{1, float(slack * norm), float((slack - 1) / 2), 0, 0}, QueryTerms::bounded, square * (1 - slack)};
}

// A rounded scan multiplies numbers of 11 bits (TF32) on tensor cores. Rounding moves x by at most 2^-11 |x|, and p by
// the share `moved` of its length. The products are exact, but NVIDIA promises a sum only "at least single precision".
// We take it that each step may cut its terms off at the largest one's last bit, which at most trebles the error, so
// the float32 scan's slack is taken twice. Rows' squares are of x itself.

SS_SHARED float rounded(float x) { return bit_cast<float>((bit_cast<uint32_t>(x) + 0x1000) & ~0x1fffu); }

SS_SHARED QueryTerms rounded_query_terms(Metric metric, double square, double moved, int64_t dim, Trust trust) {
  QueryTerms terms = float_query_terms(metric, square, dim, trust);
  if (terms.kind != QueryTerms::bounded) return terms;
  const double slack = 1.01 * (0x1p-11 + moved) + float_slack(dim);
  terms.factors.linear += float(trust.all * trust.rounding * slack * (metric == Metric::l2 ? sqrt(square) : 1));
  return terms;
}

// Where the tensor cores cut a row's elements off instead, each is multiplied by between 1 - 2^-10 and 1. A step of
// 1 + 2^-11 moves that to between 1 - 2^-11 - 2^-21 and 1 + 2^-11, and the slack's factor 1.01 covers the 2^-21.
SS_SHARED RowTerms truncated_row_terms(Metric metric, float square) {
  RowTerms terms = float_row_terms(metric, square);
  terms.step *= 1 + 0x1p-11f;
  return terms;
}

// The score that a float32 scan with no trust estimates, or NaN where that would fall short of float32's accuracy.
SS_SHARED float estimated_score(Metric metric, float upper, const QueryTerms& q, const RowTerms& row) {
  if (q.kind != QueryTerms::bounded || row.constant != 0) return NAN;
  if (metric == Metric::cosine) return greater(-1.0f, lesser(1.0f, upper));
  if (metric == Metric::dot) return float(upper * q.norm);
  const float square = float(q.norm) - 2 * upper;  // which cancels for rows that are near, beside their lengths
  return 8 * square > float(q.norm) + row.weight * row.weight ? __builtin_sqrtf(square) : NAN;
}

// ---- The sketch ----
//
// Let y be the row (for cosine, normalised), w its norm and c the centre, |c| <= 1. What is coded is v = y - w c, as
// v = s a + r with integers a. The scaled query is coded the same way: p - c = g = t b + e. Then
//
//   p.y = w (c.c + c.g) + c.v + g.v,    g.v = t s (b.a) + g.r + e.v - e.r <= t s (b.a) + (|g| + |e|) |r| + |e| |v|.
//
// For l2 the centre is the shift instead: v = x - m, g = q - m, w = |v|, and the terms in c are absent.
//
// Rounding. Norms of the inputs are summed in float64. The other sums are float32 over four lanes or more, so they
// are off by at most the share (d / 4 + 8) u of their terms' sizes; call that, plus 24 u for single roundings, k.
//  - Forming v and dividing it by s moves y by at most 2 u w + 3 u |v|, and p by 3 u + 3 u |g|.
//  - c.v and c.g are off by k |v| and k |g|. The norms of r, v, e and g are raised by the share k.
//  - `upper_bound` rounds each term at most 7 times, and |t s (b.a)| <= (|g| + |e|) (|v| + |r|).
// What grows with |r| is added to `residual`, what grows with |v| to `length`, and the rest, under 12 u w + 2 k |g| w,
// to `linear`. For l2, |v|^2 and |g|^2 are each lowered by the share 2 k.

SS_SHARED float sketch_slack(int64_t dim) { return float(dim / 4 + 32) * float(1.01 * kUnit); }

// v = scale * x - shift * centre
struct Centring {
  float scale, shift;
};

SS_SHARED Centring centring(Metric metric, double square) {
  if (metric == Metric::l2) return {1, 1};
  if (!in_range(square)) return {0, 0};
  return metric == Metric::cosine ? Centring{float(1 / sqrt(square)), 1} : Centring{1, float(sqrt(square))};
}

// The step that codes the largest |v[j]| as 127. A smaller v than this is lost in the slack, or refused for l2.
SS_SHARED float code_step(float largest) { return largest >= 0x1p-100f && largest <= 0x1p60f ? largest / 127 : 0; }

// What coding one vector found.
struct Coding {
  float largest;          // |v[j]|
  float step;             // s
  float residual_square;  // |r / s|^2
  float coded_square;     // |v / s|^2
  float centre_product;   // c.v
};

SS_SHARED bool can_sketch(Metric metric, double square, const Coding& coding) {
  if (metric != Metric::l2) return square == 0 || in_range(square);
  return is_finite(square) && (coding.largest == 0 || (coding.largest >= 0x1p-40f && coding.largest <= 0x1p40f));
}

SS_SHARED uint32_t bfloat16_above(float x) { return (bit_cast<uint32_t>(x) + 0xffff) >> 16; }

SS_SHARED RowTerms sketch_row_terms(Metric metric, double square, const Coding& coding, int64_t dim) {
  if (!can_sketch(metric, square, coding)) return always_survives();
  const float raise = 1 + sketch_slack(dim);
  const float residual = coding.step * __builtin_sqrtf(coding.residual_square);
  const float length = coding.step * __builtin_sqrtf(coding.coded_square);
  const uint32_t norms = bfloat16_above(residual * raise) << 16 | bfloat16_above(length * raise);
  if (metric == Metric::l2) return {coding.step, 0, length, norms};
  return {coding.step, coding.centre_product, centring(metric, square).shift, norms};
}

// Sets `residual` and `length` from |g| and |e| as they were summed.
SS_SHARED void allow_for_coding(QueryFactors<float>& factors, Metric metric, double length, double error, int64_t dim,
                                Trust trust) {
  const double k = sketch_slack(dim) * trust.rounding, g = length * (1 + k), e = error * (1 + k);
  factors.residual = float(trust.all * (g + e) * (1 + k));
  factors.length = float(trust.all * (e + k * (2 * (g + e) + (metric == Metric::l2 ? 0 : 2))));
}

// `coding` is of the scaled query less the centre, and `square` of the query as given.
SS_SHARED QueryTerms sketch_query_terms(Metric metric, double square, const Coding& coding, double centre_square,
                                        int64_t dim, Trust trust) {
  const bool l2 = metric == Metric::l2;
  if (l2 ? !can_sketch(metric, square, coding) : square == 0) return without_bound(metric, square);
  const double k = sketch_slack(dim) * trust.rounding, length = coding.step * sqrt(double(coding.coded_square));
  const double g = length * (1 + k);
  QueryFactors<float> factors{coding.step, 0, 0, 0, 0};
  allow_for_coding(factors, metric, length, coding.step * sqrt(double(coding.residual_square)), dim, trust);
  if (l2) {
    factors.square = float(trust.all * k - 0.5);
    return {factors, QueryTerms::bounded, length * length * (1 - 2 * k * trust.all)};
  }
  factors.linear = float(centre_square + coding.centre_product + trust.all * (2 * k * g + 16 * kUnit * trust.rounding));
  return {factors, QueryTerms::bounded, sqrt(square)};
}

}  // namespace simsearch
