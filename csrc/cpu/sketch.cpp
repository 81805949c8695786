#include "sketch.h"

#include <algorithm>

#include "../errors.h"
#include "buffer.h"
#include "float_mode.h"

namespace simsearch::cpu {
namespace {

// Calls visit(row, scale) for the sample's usable rows; the scale makes a unit vector where the metric wants one.
template <class Visit>
void for_sample(const Corpus& corpus, const Filter& filter, Visit visit) {
  DefaultFloatMode mode;
  const RowOps& ops = best_ops();
  Buffer<float> scratch(corpus.dim);
  for (int64_t slot : sample_slots(corpus, filter)) {
    const float* row = read_row(ops, corpus.lone_vector(slot), scratch.get());
    const double square = ops.square(row, corpus.dim);
    if (corpus.metric == Metric::l2 ? is_finite(square) : in_range(square))
      visit(row, query_scale(corpus.metric, square));
  }
}

}  // namespace

bool sketch_row(const RowOps& ops, Metric metric, const float* row, const float* centre, int64_t dim, float* scratch,
                const HostSketch& to) {
  const double square = ops.square(row, dim);
  Coding coding{};
  coding.largest = ops.centre(row, centre, centring(metric, square), dim, scratch);
  coding.step = code_step(coding.largest);
  ops.encode(scratch, centre, dim, coding, to.codes);
  *to.terms = sketch_row_terms(metric, square, coding, dim);
  return is_finite(square);
}

void sketch_slots(const Corpus& corpus, const Slots& slots, Team& team) {
  const RowOps& ops = best_ops();
  const Sketch& sketch = corpus.sketch;
  team.for_ranges(slots.count, 30 + 0.6 * corpus.dim, [&](int64_t begin, int64_t end) {
    Buffer<float> scratch(corpus.dim);
    for (int64_t i = begin; i < end; ++i) {
      const float* row = read_row(ops, corpus.vector(slots[i]), scratch.get());
      const bool finite =
          sketch ? sketch_row(ops, corpus.metric, row, sketch.centre, corpus.dim, scratch.get(), sketch.from(slots[i]))
                 : is_finite(ops.square(row, corpus.dim));
      if (!finite) throw BadRow{BadRow::corpus, i};
    }
  });
}

std::vector<int64_t> sample_slots(const Corpus& corpus, const Filter& filter) {
  std::vector<int64_t> slots;
  const int64_t wanted = std::min(kCentreSample, filter.passing), stride = scattering_stride(corpus.count);
  for (int64_t i = 0, slot = 0; i < corpus.count && int64_t(slots.size()) < wanted; ++i) {
    if (filter.admits(slot)) slots.push_back(slot);
    slot = (slot + stride) % corpus.count;
  }
  return slots;
}

std::vector<float> estimate_centre(const Corpus& corpus, const Filter& filter) {
  DefaultFloatMode mode;
  constexpr int64_t kMedianGroups = 15;
  const int64_t dim = corpus.dim, groups = corpus.metric == Metric::l2 ? kMedianGroups : 1;
  std::vector<double> sums(groups * dim);
  int64_t rows = 0;
  for_sample(corpus, filter, [&](const float* row, double scale) {
    double* sum = sums.data() + rows++ % groups * dim;
    for (int64_t j = 0; j < dim; ++j) sum[j] += row[j] * scale;
  });
  std::vector<float> centre(dim);
  const int64_t used = std::min(groups, rows);
  for (int64_t j = 0; used && j < dim; ++j) {
    double means[kMedianGroups];
    for (int64_t g = 0; g < used; ++g) means[g] = sums[g * dim + j] / ceil_div(rows - g, groups);
    std::nth_element(means, means + used / 2, means + used);
    centre[j] = float(means[used / 2]);
  }
  return centre;
}

double spread_about(const Corpus& corpus, const Filter& filter, const float* centre) {
  std::vector<double> squares;
  for_sample(corpus, filter, [&](const float* row, double scale) {
    double square = 0;
    for (int64_t j = 0; j < corpus.dim; ++j) square += (row[j] * scale - centre[j]) * (row[j] * scale - centre[j]);
    squares.push_back(square);
  });
  if (squares.empty()) return 0;
  std::nth_element(squares.begin(), squares.begin() + squares.size() / 2, squares.end());
  return std::sqrt(squares[squares.size() / 2]);
}

}  // namespace simsearch::cpu
