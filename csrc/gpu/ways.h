// Which scan a search for the best k takes. Every choice here affects only speed.
#pragma once

#include "search.h"

namespace simsearch::gpu {

// Whether a batch may start with another way than the kernel's own.
bool may_choose(const Search& search);

// The one that should take least time.
Way first_way(const Search& search, int64_t k);

// What takes over for so many queries, where a bound has not pruned.
Way finer_way(const Search& search, Way way, int queries, int64_t k);

// The most candidates of each query, among so many rows, that are sooner rescored than left to the finer way.
double affordable_candidates(const Search& search, Way way, int queries, int64_t k, double rows);

}  // namespace simsearch::gpu
