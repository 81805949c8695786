// What a GPU kernel is: a scan of one stage against a batch of queries. Each back end has a table of them.
#pragma once

#include <vector>

#include "views.h"
#include "workspace.h"

namespace simsearch::gpu {

struct ScanWork {
  Call& call;
  const Batch& batch;
  const Segment& segment;
  Stage stage;

  // That a grid must cover.
  int64_t rows() const { return stage.all_tiles == 1 ? segment.count : stage.tiles * kTileRows; }
};

constexpr int kMostRowScanQueries = 8;  // more are multiplied in tiles

// Whether a batch has more queries than the card runs blocks at once.
inline bool is_large(const DeviceInfo& card, int64_t queries) { return queries > 16 * card.multiprocessors; }

// Whether so few pairs of such long rows leave a scan waiting for each load, unless many lanes share a row.
inline bool is_bound_by_latency(const DeviceInfo& card, int64_t queries, int64_t rows, int64_t dim) {
  const int64_t pairs_each = queries <= kMostRowScanQueries ? lesser<int64_t>(dim, 2048) : 300;
  return dim >= 256 && round_up(queries, 4) * rows <= pairs_each * card.multiprocessors;
}

constexpr int kRowsPerLeader = 64;

struct Kernel {
  const char* name;
  ScanFunction floats;  // a sketch kernel falls back on this where the sketch does not prune
  ScanFunction sketch;  // null for a float32 kernel
  double rate;          // rough multiply-adds a nanosecond for each multiprocessor, to keep launches interruptible
  // Why it cannot run on the current device, or nothing. Finding out may load a library, if that is allowed.
  std::string (*obstacle)(bool may_load) = nullptr;
  bool adjacent_tiles = false;  // it needs each stage to be one run of rows
  // Like `sketch`, but makes a candidate only of the most promising of every kRowsPerLeader rows, with a value that is
  // no bound. It may decline, and then returns false.
  bool (*sample)(const ScanWork&) = nullptr;
  bool rounds = false;  // it starts with the rounded scan
};

const std::vector<Kernel>& kernels();

struct RoundedScan {
  ScanFunction run;  // null if the back end has none for this device
  double rate;       // multiply-adds a nanosecond for each multiprocessor
  double selecting;  // nanoseconds of an H100 for each pair
  int queries;       // that it multiplies at least
};

// The quickest for all of these vectors, or for some that are `picked`.
RoundedScan rounded_scan(Call& call, const Rows& vectors, bool picked);

// What every kernel falls back on where no bound prunes. Only for the best k.
void exact_scan(const ScanWork& work);

}  // namespace simsearch::gpu
