#pragma once

#include "../canonical.h"
#include "threads.h"

namespace simsearch::cpu {

// By their merits alone, keeping the order of equals. Returns whichever of the two arrays then has them.
const uint64_t* sort_keys(uint64_t* keys, int64_t count, uint64_t* spare, Team& team);

// Best first, in about linear time. Millions of hits take long enough that it polls.
void sort_hits(Hit* hits, int64_t count, Team& team);

}  // namespace simsearch::cpu
