// The entry points of a GPU back end. Each returns when its results are complete, and throws BadRow or DeviceError.
#pragma once

#include "kernels.h"
#include "mirror.h"

namespace simsearch::gpu {

// An array of the caller's.
struct Operand {
  Rows rows;
  bool on_device;
};

struct Search {
  Call& call;
  const Corpus& corpus;  // of vectors that are only on the device, it gives the metric, the size and the ids
  const Filter& filter;
  const OwnFilters& own;
  const Groups& groups;
  const Resident& resident;
  Operand queries;  // the results go to the same side
  const Kernel& kernel;
  bool any_scan;  // no kernel was named, so another scan may stand in for this one from the start

  Way own_way() const {
    return kernel.sketch && corpus.dim <= kMaxSketchDim ? Way::sketch : kernel.rounds ? Way::rounded : Way::floats;
  }
};

// `make_results` is called once, while the device is busy: a framework takes as long to allocate as to launch.
// Returns the most results that any query has.
int64_t top_k(const Search& search, int64_t k, const std::function<TopK()>& make_results);

// Leaves each query's hits on the host, in order. Throws TooManyResults.
void range_search(const Search& search, Range& out);

void similarity(const Search& search, float* out);

// Into host memory, a row for each query.
void score_slots(const Search& search, const SlotsToScore& wanted, float* out);

void pair_cosines(Call& call, const Operand& a, const Operand& b, bool atomic, float* out);

}  // namespace simsearch::gpu
