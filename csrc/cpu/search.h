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
  OwnFilters own = {};
  Groups groups = {};
  Head head = {};
  bool any_scan = false;  // no kernel was named, so the exact scan may stand in for this one from the start
};

// Returns the most results that any query has.
int64_t top_k(const Search& search, const TopK& out);

// Leaves each query's hits in order. Throws TooManyResults.
void range_search(const Search& search, Range& out);

// Scores of all pairs, to float32 accuracy, a row for each query.
void similarity(const Search& search, float* out);

// Canonical scores, a row for each query.
void score_slots(const Search& search, const SlotsToScore& wanted, float* out);

// Canonical cosines of row i of `a` with row i of `b`.
void pair_cosines(const Rows& a, const Rows& b, const Kernel& kernel, Team& team, float* out);

}  // namespace simsearch::cpu
