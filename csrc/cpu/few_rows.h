// The search of so few rows that it pays to lay them out once, a row to a lane, and to answer each query whole.
//
// A query gets a line of float32 bounds, and only its best rows are rescored. Where those are many, it gets a line of
// canonical merits instead. Nothing is shared between queries, so there are no heaps, thresholds or locks. Where
// even that is most of the work, across_queries.h takes many at once.
#pragma once

#include "search.h"

namespace simsearch::cpu {

// Answers the search and returns true, unless it does not suit this, would take longer so, or has a bad row.
bool search_few_rows(const Search& search, const TopK& out);

}  // namespace simsearch::cpu
