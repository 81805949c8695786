#pragma once

#include "../canonical.h"
#include "threads.h"

namespace simsearch::cpu {

// Best first, in about linear time. Millions of hits take long enough that it polls.
void sort_hits(Hit* hits, int64_t count, Team& team);

}  // namespace simsearch::cpu
