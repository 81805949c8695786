// The CPU's entry points. Each throws BadRow, and whatever the team's interrupt throws.
#pragma once

#include "../corpus.h"
#include "kernels.h"
#include "threads.h"

namespace simsearch::cpu {

struct Search {
  const Corpus& corpus;
  Filter filter;
  Rows queries;
  const Kernel& kernel;
  Team& team;
};

void top_k(const Search& search, const TopK& out);

// Leaves each query's hits in order. Throws TooManyResults.
void range_search(const Search& search, Range& out);

// Cosines of all pairs, to float32 accuracy, a row for each query.
void similarity(const Search& search, float* out);

// Canonical cosines of row i of `a` with row i of `b`.
void pair_cosines(const Rows& a, const Rows& b, const Kernel& kernel, Team& team, float* out);

}  // namespace simsearch::cpu
