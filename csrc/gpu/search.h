// The entry points of a GPU back end. Each returns when its results are complete, and throws BadRow or DeviceError.
#pragma once

#include "batch.h"
#include "kernels.h"

namespace simsearch::gpu {

struct Search {
  Call& call;
  const Corpus& corpus;  // of vectors that are only on the device, it gives the metric, the size and the ids
  Filter filter;
  Segment resident;     // what is on the device already: a mirror, the caller's array, or nothing
  const float* centre;  // of the resident sketch
  Operand queries;      // the results go to the same side
  const Kernel& kernel;
};

// `make_results` is called once, while the device is busy: a framework takes as long to allocate as to launch.
void top_k(const Search& search, int64_t k, const std::function<TopK()>& make_results);

// Leaves each query's hits on the host, in order. Throws TooManyResults.
void range_search(const Search& search, Range& out);

void similarity(const Search& search, float* out);

void pair_cosines(Call& call, const Operand& a, const Operand& b, bool atomic, float* out);

}  // namespace simsearch::gpu
