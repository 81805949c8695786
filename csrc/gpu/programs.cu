// Compiled filters (see predicate.h), run on the device.
#include "../predicate.h"
#include "readers.h"
#include "steps.h"

namespace simsearch::gpu {
namespace {

// A thread for each program and run of slots. Neighbours share what costs most to read: the run's keys, or without
// `columns` the program.
__global__ void __launch_bounds__(kBlock) program_kernel(const Step* const* programs, int count,
                                                         const int64_t* const* columns, int64_t runs, uint32_t* masks) {
  constexpr int kWords = kPredicateRows / 32;
  const int64_t thread = int64_t(blockIdx.x) * kBlock + threadIdx.x;
  if (thread >= count * runs) return;
  const int64_t program = columns ? thread % count : thread / runs, run = columns ? thread / count : thread % runs;
  const auto keys = [&](int column) {
    return static_cast<const int64_t*>(__builtin_assume_aligned(columns[column] + run * kPredicateRows, 16));
  };
  uint32_t passes[kWords];
  evaluate<kPredicateRows>(programs[program], run * kPredicateRows, keys, passes);
  Four<uint32_t>* to = reinterpret_cast<Four<uint32_t>*>(masks + (program * runs + run) * kWords);
  SS_UNROLL for (int w = 0; w < kWords; w += 4) to[w / 4] = {{passes[w], passes[w + 1], passes[w + 2], passes[w + 3]}};
}

}  // namespace

void run_programs(Call& call, const Step* const* programs, int count, const int64_t* const* columns, int64_t runs,
                  uint32_t* masks) {
  launch(program_kernel, ceil_div(count * runs, kBlock), kBlock, call.stream, programs, count, columns, runs, masks);
}

}  // namespace simsearch::gpu
