// A batch of queries: its place in the workspace, and its traffic with the host.
#pragma once

#include "source.h"

namespace simsearch::gpu {

// An array of the caller's.
struct Operand {
  Rows rows;
  bool on_device;
};

struct BatchShape {
  int queries;
  uint32_t capacity;
};

// As many queries as fit with about `wanted` candidates each, and room for a tile at least.
BatchShape shape_batches(const Workspace& workspace, int64_t queries, int64_t dim, int64_t k, int64_t wanted,
                         int64_t rows);

Batch place_batch(Workspace& workspace, const Corpus& corpus, int queries, int64_t k, uint32_t capacity);

// Rows `first` to `first + count` where a kernel can read them.
Rows stage_queries(Call& call, const Operand& queries, int64_t first, int64_t count);

// Throws BadRow. `first` numbers the batch's queries.
void check_outcomes(const Outcome* outcomes, int count, int64_t first);

// The candidates of every query, on the host.
class HostCandidates {
 public:
  HostCandidates(Call& call, const Batch& batch);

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
