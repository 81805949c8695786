// `scalar`: float32 in plain C++, for any CPU. Eight independent sums hide the latency of addition.
#include "scan.h"

namespace simsearch::cpu {
namespace {

float dot(const float* a, const float* b, int64_t dim) {
  float sums[8] = {};
  int64_t j = 0;
  for (; j + 8 <= dim; j += 8) {
    for (int i = 0; i < 8; ++i) sums[i] += a[j + i] * b[j + i];
  }
  for (; j < dim; ++j) sums[0] += a[j] * b[j];
  return ((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7]));
}

void scan_rows(const Scan& scan) {
  const auto& f = scan.factors;
  for (int row = 0; row < scan.rows; ++row) {
    const float* x = reinterpret_cast<const float*>(scan.row[row]);
    if (scan.first_query == 0) scan.terms[row] = float_row_terms(scan.metric, dot(x, x, scan.dim));
    for (int i = scan.first_query; i < scan.end_query; ++i) {
      const float* q = reinterpret_cast<const float*>(scan.queries + i * scan.query_bytes);
      const QueryFactors<float> factors{f.step[i], f.linear[i], f.square[i], f.residual[i], f.length[i]};
      const float upper = upper_bound(dot(q, x, scan.dim), factors, scan.terms[row]);
      if (!(upper < scan.cutoffs[i])) scan.keep(scan, i, row, upper);
    }
  }
}

}  // namespace

const Scanner kScalar{scan_rows, 0, 1};

}  // namespace simsearch::cpu
