// One thread's part in the search for a batch of queries: it takes chunks of rows, scans them and rescores.
#pragma once

#include <optional>

#include "exact_scan.h"
#include "head_scan.h"
#include "parties.h"
#include "rescore.h"

namespace simsearch::cpu {

// What the threads of one batch share.
class Batch {
 public:
  // `centre` is null unless the sketch is to be scanned. About `hits` of each query's rows will enter its results.
  Batch(const Search& search, const Party& party, const float* centre, const Queries& queries, Results& results,
        double hits, int threads);

  void run();

 private:
  friend class Worker;

  HeadRest& head_rest() const;
  bool tries_head() const;
  const PackedQueries& float_queries();
  const ExactQueries& exact_queries();

  const Search& search_;
  const Party& party_;
  double pairs_;  // that are expected to enter the results
  bool all_exact_, exact_beats_floats_, shares_rows_;
  const float* centre_;
  const Queries& queries_;
  Results& results_;
  int threads_, block_rows_;
  bool reads_gaps_;  // whether a scan of the sketch goes straight over the rows that the filter leaves out
  bool in_place_;    // whether a float32 scan reads an array of float64, or a column-major one, as it is
  int64_t span_;     // the slots, or the entries of the party's list
  int64_t chunk_size_, chunks_, chunk_stride_;
  std::atomic<int64_t> next_chunk_{0}, started_{0};
  std::atomic<int64_t> head_chances_{0}, head_paid_{0};  // blocks
  std::optional<PackedQueries> coded_, floats_;
  std::optional<HeadQueries> head_;
  std::optional<ExactQueries> exact_;
  SpinLock packing_;  // of queries for a scan that takes over
};

}  // namespace simsearch::cpu
