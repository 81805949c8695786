// Making the sketch (see bounds.h) on the host.
#pragma once

#include <vector>

#include "../corpus.h"
#include "row_ops.h"
#include "threads.h"

namespace simsearch::cpu {

constexpr int64_t kCentreSample = 240;  // its mean is off by enough to widen the bounds by 0.2%

struct SketchedRow {
  RowTerms terms;
  bool finite;
};

// `scratch` holds dim floats, and may be where `row` is.
SketchedRow sketch_row(const RowOps& ops, Metric metric, const float* row, const float* centre, int64_t dim,
                       float* scratch, uint8_t* codes);

// Sketches the slots from `first` on about corpus.centre, into arrays that begin at slot 0. Throws BadRow.
void sketch_slots(const Corpus& corpus, int64_t first, uint8_t* codes, RowTerms* terms, Team& team);

// Up to kCentreSample slots that pass the filter, spread over the corpus.
std::vector<int64_t> sample_slots(const Corpus& corpus, const Filter& filter);

// Any centre is correct; a good one prunes better. For cosine and dot it is the mean of a sample's unit vectors. For l2
// it is a median of means, which a few far rows do not move.
std::vector<float> estimate_centre(const Corpus& corpus, const Filter& filter);

// The median length of what would be coded about `centre`, over the sample. The bounds widen with its square.
double spread_about(const Corpus& corpus, const Filter& filter, const float* centre);

}  // namespace simsearch::cpu
