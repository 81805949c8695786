// One thread's part in the search for a batch of queries: it takes chunks of rows, scans them and rescores.
#pragma once

#include <optional>

#include "block.h"
#include "rescore.h"
#include "search.h"

namespace simsearch::cpu {

// What the threads of one batch share.
class Batch {
 public:
  // `centre` is null unless the sketch is to be scanned.
  Batch(const Search& search, const float* centre, const Queries& queries, Results& results, int threads);

  void run();

 private:
  friend class Worker;

  const PackedQueries& float_queries();

  const Search& search_;
  const float* centre_;
  const Queries& queries_;
  Results& results_;
  int threads_, block_rows_;
  int64_t chunk_slots_, chunks_, chunk_stride_;
  std::atomic<int64_t> next_chunk_{0};
  std::optional<PackedQueries> coded_, floats_;
  std::mutex floats_mutex_;
};

// Scans a block against every query, a few at a time so that the call can be stopped.
void scan_block(const Scanner& scanner, Scan& scan, int queries, Team& team);

}  // namespace simsearch::cpu
