// The float32 bound of bounds.h, arranged for few rows so that a pair costs one operation beyond its products.
//
// A line has, for each row, the value q.x scale + offset, in float32. The upper bound is a rising function of that, the
// same for all rows, so it is worked out only for the least value that was rescored. With s = float_slack and w = |x|:
//
//   cosine:  scale = 1 / w,             bound = value / |q| + s
//   dot:                                bound = value / |q| + s max(w)
//   l2:      offset = (s - 1 / 2) w^2,  bound = value + s |q|^2 / 2
//
// The sum is off by at most 1.07 d u |q| w, and the scale and the last operation add 3 u |q| w, and for l2 2 u w^2.
// There |q| w is at most (|q|^2 + w^2) / 2. Queries are in range, and rows are too, or zero.
#pragma once

#include "../corpus.h"

namespace simsearch::cpu {

class LineBound {
 public:
  LineBound(const Corpus& corpus, double largest_square)
      : corpus_(corpus),
        slack_(float_slack(corpus.dim) * corpus.trust.all * corpus.trust.rounding),
        largest_square_(largest_square),
        longest_(corpus.metric == Metric::dot ? sqrt(largest_square) : 1) {}

  // Each of these two takes a row's square.
  float scale(double square) const { return corpus_.metric == Metric::cosine && square ? float(1 / sqrt(square)) : 1; }
  float offset(double square) const { return corpus_.metric == Metric::l2 ? float((slack_ - 0.5) * square) : 0; }

  // How far below the k-th value a row may be and still belong, with some to spare.
  float margin(double query_square, float value) const {
    if (corpus_.metric != Metric::l2) return float(2.5 * slack_ * longest_ * sqrt(query_square));
    const double row_square = lesser(largest_square_, 4 * greater(query_square, query_square - value));
    return float(2 * slack_ * (query_square + row_square));
  }

  // Whether no row with less than this value can reach the threshold.
  bool rules_out(double query_square, float value, float threshold) const {
    const QueryTerms terms = float_query_terms(corpus_.metric, query_square, corpus_.dim, corpus_.trust);
    const double bound =
        corpus_.metric == Metric::l2 ? value + slack_ * query_square / 2 : value / terms.norm + slack_ * longest_;
    return bound <= cutoff(corpus_.metric, terms, threshold);
  }

 private:
  const Corpus& corpus_;
  double slack_, largest_square_, longest_;
};

}  // namespace simsearch::cpu
