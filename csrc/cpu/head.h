// Making the head (see ../head.h) on the host.
#pragma once

#include "../corpus.h"
#include "row_ops.h"
#include "threads.h"

namespace simsearch::cpu {

// Codes `projected`, which is the projection of `vector`, as RowOps::encode does. The step is at least `least_step`.
Projection code_projection(const RowOps& ops, const float* vector, int64_t dim, float* projected, int64_t columns,
                           float least_step, uint8_t* codes);

// Fills these slots of the head from the corpus's sketch. Doing so again writes the same bytes.
void code_head(const Corpus& corpus, const Head& head, const Slots& slots, Team& team);

}  // namespace simsearch::cpu
