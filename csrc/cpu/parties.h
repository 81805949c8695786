// Sorts queries that have filters of their own into parties, each of which shares one scan.
//
// A query's own filter is tested only on the rare survivors of the bound. A narrow one would let too many through, and
// waste the rest of the scan, so its rows are listed, and the list is scanned once for all the queries that want it.
#pragma once

#include <functional>

#include "search.h"

namespace simsearch::cpu {

struct Party {
  Slots queries;        // their numbers in the search
  const int64_t* rows;  // the slots to scan, in order; null: all that the search's filter passes
  int64_t row_count;
};

// Of one thread, for this many rows and queries.
double scan_nanoseconds(const Search& search, int64_t rows, int64_t queries);

// Calls scan(party, threads) for each, on several threads at once where `threads` is 1.
void for_each_party(const Search& search, const std::function<void(const Party&, int threads)>& scan);

}  // namespace simsearch::cpu
