// Queries that have filters of their own.
//
// The device runs each distinct program over all slots, into a mask, and a scan looks a survivor up in its query's
// mask. A narrow filter then costs what a wide one does, and nothing but the programs is sent.
#pragma once

#include "batch.h"

namespace simsearch::gpu {

// The most that one query needs of a batch's memory.
int64_t own_filter_bytes(const Search& search);

// Fills the room that batch.own points to.
void make_own_masks(const Search& search, const BatchQueries& queries, const Batch& batch);

}  // namespace simsearch::gpu
