// First thresholds for a large k, from a sample. Few more than k rows then enter the results, where k (1 + ln(rows /
// k)) would. A guess proves nothing: a query that ends with fewer than k results is searched again without one.
#pragma once

#include "parties.h"
#include "queries.h"
#include "results.h"

namespace simsearch::cpu {

// Sets them where that pays, and returns how many rows of each query should then enter its results, or else 0.
double guess_thresholds(const Search& search, const Party& party, const float* centre, const Queries& queries,
                        Results& results, int threads);

}  // namespace simsearch::cpu
