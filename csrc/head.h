// The head: a sketch of the sketch, over fewer columns, which rules most rows out before their sketch is read.
//
// The basis B is any d x m matrix that lengthens no vector, so that M = I - B B' is positive semidefinite. In the terms
// of bounds.h a row is v = s a + r, and a query is g = t z, where z is not rounded to integers. Cauchy-Schwarz under M
// gives
//
//   z.a = B'z . B'a + z'M a <= B'z . B'a + tail(z) tail(a),    where tail(a)^2 = a'M a = |a|^2 - |B'a|^2.
//
// Both projections are coded, B'a = s' c + p and B'z = t' b + f, and since |B'a| <= |a|,
//
//   g.v <= t t' s s' (b.c) + (|g| + t |f|) (s |p| + |r|) + t |f| s |a| + t tail(z) s tail(a).
//
// That is the sketch's bound with t |f| for |e|, and one more product. To make room for it, the two before it become
// one: x P + y Q <= max(x, y / kQueryError) (P + kQueryError Q). Every scan's epilogue then serves the head unchanged,
// with the tail in the place of the coded vector's norm.
//
// A code's high four bits, followed by the bits 1000, are a coarse code with the same step and a larger p.
//
// Rounding. An element of a projection is summed in float32, in runs so short that no term meets more than d / 32 + 66
// roundings. A column of B is no longer than 1, so B'a is off by at most h |a|, where h is `projection_slack`. That is
// added to |p| and |f|. It lowers |B'a|^2 by at most 2 h (1 + h) |a|^2, and the two squares are each off by the share
// k, so the tail's square is raised by 3 (h + k) |a|^2. The two further roundings of the steps fit the sketch's slack.
#pragma once

#include "bounds.h"

namespace simsearch {

constexpr int kHeadMultiple = 32;  // of the columns
constexpr int kProjectionRun = 64;
// About |f| / |z|. Any value is correct.
constexpr float kQueryError = 0.01f;

// What projecting one vector, and coding that, found.
struct Projection {
  float square;           // |a|^2
  float step;             // s'
  float coded_square;     // |B'a / s'|^2
  float residual_square;  // |p / s'|^2
  float coarse_square;    // the same for the coarse code
};

SS_SHARED int coarse_code(int code) { return (code & ~15) + 8; }

SS_SHARED float projection_slack(int64_t dim, int64_t columns) {
  return float(dim / 32 + 66) * float(1.01 * kUnit) * __builtin_sqrtf(float(columns));
}

SS_SHARED float tail_norm(const Projection& x, int64_t dim, int64_t columns, Trust trust) {
  const float slack = (projection_slack(dim, columns) + sketch_slack(dim)) * trust.rounding;
  return __builtin_sqrtf(greater(0.0f, x.square * (1 + 3 * slack) - x.step * x.step * x.coded_square)) * (1 + slack);
}

// The terms of the coarse code. The step's lowest byte says how many 256ths of the residual the whole code saves.
SS_SHARED RowTerms head_row_terms(const RowTerms& sketch, const Projection& x, int64_t dim, int64_t columns,
                                  Trust trust) {
  constexpr float kLowestByte = 0x1p-14f;  // over twice the share by which it moves the step
  const float step = sketch.step * x.step, raise = 1 + sketch_slack(dim) + kLowestByte;
  const float reach = coded_norm(sketch) + residual_norm(sketch);  // at least s |a|, and |v|
  const float rest = residual_norm(sketch) + (kQueryError + projection_slack(dim, columns) + kLowestByte) * reach;
  const float fine = (step * __builtin_sqrtf(x.residual_square) + rest) * raise;
  const float coarse = (step * __builtin_sqrtf(x.coarse_square) + rest) * raise;
  const uint32_t saved = step >= FLT_MIN && fine < coarse ? uint32_t(255 * (1 - fine / coarse)) : 0;
  return {
      bit_cast<float>((bit_cast<uint32_t>(step) & ~255u) | saved), sketch.constant, sketch.weight,
      bfloat16_above(greater(fine, coarse)) << 16 | bfloat16_above(sketch.step * tail_norm(x, dim, columns, trust))};
}

// The terms of the whole code.
SS_SHARED RowTerms fine_terms(RowTerms row) {
  const float left = 1 - float(bit_cast<uint32_t>(row.step) & 255) / 256;
  row.norms = bfloat16_above(residual_norm(row) * left) << 16 | (row.norms & 0xffff);
  return row;
}

// `sketch` has the step t. The cutoff is the sketch's.
SS_SHARED QueryFactors<float> head_query_factors(Metric metric, const QueryTerms& sketch, const Projection& z,
                                                 int64_t dim, int64_t columns, Trust trust) {
  QueryFactors<float> factors = sketch.factors;
  if (sketch.kind != QueryTerms::bounded) return factors;
  const float t = factors.step, length = __builtin_sqrtf(z.square);
  const float error = z.step * __builtin_sqrtf(z.residual_square) + projection_slack(dim, columns) * length;
  allow_for_coding(factors, metric, double(t) * length, double(t) * error, dim, trust);
  factors.step = t * z.step;
  factors.residual = greater(factors.residual, factors.length / kQueryError);
  factors.length = trust.all * trust.tail * t * tail_norm(z, dim, columns, trust);
  return factors;
}

}  // namespace simsearch
