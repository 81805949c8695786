// Making the sketch (see bounds.h) on the host.
#pragma once

#include <vector>

#include "../corpus.h"
#include "row_ops.h"
#include "threads.h"

namespace simsearch::cpu {

constexpr int64_t kCentreSample = 240;  // its mean is off by enough to widen the bounds by 0.2%

// Writes the first row of `to`, and returns whether `row` is finite. `scratch` holds dim floats, and may be `row`.
bool sketch_row(const RowOps& ops, Metric metric, const float* row, const float* centre, int64_t dim, float* scratch,
                const HostSketch& to);

// Fills these slots of the corpus's sketch. Without one, it only looks for bad rows. Throws BadRow with a place among
// the slots.
void sketch_slots(const Corpus& corpus, const Slots& slots, Team& team);

// Up to kCentreSample slots that pass the filter, spread over the corpus.
std::vector<int64_t> sample_slots(const Corpus& corpus, const Filter& filter);

// Any centre is correct; a good one prunes better. For cosine and dot it is the mean of a sample's unit vectors. For l2
// it is a median of means, which a few far rows do not move.
std::vector<float> estimate_centre(const Corpus& corpus, const Filter& filter);

// The median length of what would be coded about `centre`, over the sample. The bounds widen with its square.
double spread_about(const Corpus& corpus, const Filter& filter, const float* centre);

}  // namespace simsearch::cpu
