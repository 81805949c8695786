#include "head.h"

#include "buffer.h"

namespace simsearch::cpu {
namespace {

float coarse_square(const float* projected, const uint8_t* codes, int64_t columns, float step) {
  constexpr int kSums = 8;
  const float inverse = step ? 1 / step : 0;
  float sums[kSums] = {}, total = 0;
  for (int64_t first = 0; first < columns; first += kSums) {
    for (int j = 0; j < kSums; ++j) {
      const float error = projected[first + j] * inverse - float(coarse_code(codes[first + j] - kCodeOffset));
      sums[j] += error * error;
    }
  }
  for (const float sum : sums) total += sum;
  return total;
}

void split_into_planes(const uint8_t* __restrict codes, const Head& head, int64_t slot) {
  const int64_t half = head.columns / 2;
  uint8_t* __restrict high = head.high.at<uint8_t>(slot);
  for (int64_t j = 0; j < half; ++j) high[j] = (codes[j] & 0xf0) | codes[half + j] >> 4;
  if (!head.low) return;
  uint8_t* __restrict low = head.low.at<uint8_t>(slot);
  for (int64_t j = 0; j < half; ++j) low[j] = codes[j] << 4 | (codes[half + j] & 15);
}

}  // namespace

Projection code_projection(const RowOps& ops, const float* vector, int64_t dim, float* projected, int64_t columns,
                           float least_step, uint8_t* codes) {
  Coding coding{};
  coding.step = code_step(ops.centre(projected, projected, {1, 0}, columns, projected));
  if (coding.step) coding.step = greater(coding.step, least_step);
  ops.encode(projected, projected, columns, coding, codes);
  return {float(ops.square(vector, dim)), coding.step, coding.coded_square, coding.residual_square,
          coarse_square(projected, codes, columns, coding.step)};
}

void code_head(const Corpus& corpus, const Head& head, const Slots& slots, Team& team) {
  constexpr int kAtOnce = 48;
  const RowOps& ops = best_ops();
  const int64_t dim = corpus.dim, columns = head.columns;
  team.for_ranges(ceil_div(slots.count, kAtOnce), kAtOnce * dim * columns / 30.0, [&](int64_t begin, int64_t end) {
    Buffer<float> rows(kAtOnce * dim), projected(kAtOnce * columns);
    Buffer<uint8_t> codes(columns);
    for (int64_t first = begin * kAtOnce; first < lesser(slots.count, end * kAtOnce); first += kAtOnce) {
      const Slots some = slots.part(first, lesser<int64_t>(kAtOnce, slots.count - first));
      for (int i = 0; i < some.count; ++i) {
        const uint8_t* __restrict from = corpus.sketch.from(some[i]).codes;
        float* __restrict to = rows.get() + i * dim;
        for (int64_t j = 0; j < dim; ++j) to[j] = float(from[j] - kCodeOffset);
      }
      ops.project(rows.get(), int(some.count), dim, head.basis, columns, projected.get());
      for (int i = 0; i < some.count; ++i) {
        const Projection found =
            code_projection(ops, rows.get() + i * dim, dim, projected.get() + i * columns, columns, 0, codes.get());
        split_into_planes(codes.get(), head, some[i]);
        *head.terms.at<RowTerms>(some[i]) =
            head_row_terms(*corpus.sketch.from(some[i]).terms, found, dim, columns, corpus.trust);
      }
    }
  });
}

}  // namespace simsearch::cpu
