// A batch of queries: its place in the workspace, and its traffic with the host.
#pragma once

#include "source.h"

namespace simsearch::gpu {

constexpr int64_t kUsualQueries = 4096;  // of a batch

struct BatchShape {
  Goal goal;
  int64_t k, own_filter_bytes;
  int queries;
  uint32_t capacity;
};

// As many queries as fit with about `wanted` candidates each, and room for a tile at least. A part has `rows`.
BatchShape shape_batches(const Search& search, Goal goal, int64_t k, int64_t wanted, int64_t rows);

Batch place_batch(const Search& search, const BatchShape& shape, int queries, Way way);

// The queries of one batch: `count` of `rows`, which a kernel can read, and which begin at the search's query `first`.
struct BatchQueries {
  Rows rows;
  int64_t first;
  const uint32_t* picks;  // null: all of them
  int count;

  int64_t number(int i) const { return first + (picks ? picks[i] : i); }
};

// Copies a run of the search's queries to pinned memory, unless they are on the device.
class StagedQueries {
 public:
  StagedQueries(const Search& search, int64_t first, int count);

  BatchQueries all() const { return some(nullptr, int(rows_.count)); }
  BatchQueries some(const uint32_t* picks, int count) const { return {rows_, first_, picks, count}; }

 private:
  Rows rows_;
  int64_t first_;
  Pinned<char> pinned_;
};

// What the kernels report of a batch.
class Outcomes {
 public:
  Outcomes(Call& call, int queries);

  const Report& report() const { return report_; }
  // Waits for the device, and gives those that were marked. Throws BadRow, for which `first` numbers the queries.
  std::vector<Outcome> take(int64_t first) const;

 private:
  Call& call_;
  int queries_;
  Pinned<Outcome> memory_;
  Report report_;
};

// The candidates of every query, on the host.
class HostCandidates {
 public:
  HostCandidates(Call& call, const Batch& batch);
  // Room for `count` of each query, which replace those on the device when they are sent.
  HostCandidates(Call& call, const Batch& batch, uint32_t count);

  Candidate* begin(int query) { return lines_.data() + int64_t(query) * width_; }
  uint32_t count(int query) const { return counts_[query]; }
  void send_back();

 private:
  Call& call_;
  const Batch& batch_;
  std::vector<uint32_t> counts_;
  std::vector<Candidate> lines_;
  uint32_t width_ = 0;
};

// Does what `rescore` does, for a part whose vectors are on the host.
class HostRescorer {
 public:
  void rescore(Call& call, const Corpus& corpus, const Batch& batch, const Slots& slots, bool all);

 private:
  std::vector<float> values_;  // of the batch's queries, fetched once
};

}  // namespace simsearch::gpu
