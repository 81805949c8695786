// The sketch's product for single pairs, here and there.
#pragma once

#include "operands.h"

namespace simsearch::gpu {

constexpr int kPairLanes = 8;

// By each group of kPairLanes lanes, for a row of its own. Every lane of the wave must call it.
template <int kQueries, class Query>
SS_DEVICE void multiply_by_sketch(const Batch& batch, const Segment& segment, int row, Query query,
                                  int (&sums)[kQueries]) {
  const char* codes = CodeOperands::row(segment, row);
  SS_UNROLL for (int i = 0; i < kQueries; ++i) sums[i] = 0;
  SS_UNROLL_BY(3) for (int chunk = lane() % kPairLanes; chunk < CodeOperands::chunks(batch); chunk += kPairLanes) {
    const Four<int> x = CodeOperands::load(segment, codes, chunk);
    SS_UNROLL for (int i = 0; i < kQueries; ++i) {
      const Four<int> q = CodeOperands::query(batch, query(i))[chunk];
      SS_UNROLL for (int w = 0; w < 4; ++w) sums[i] = dot4(x.v[w], q.v[w], sums[i]);
    }
  }
  SS_UNROLL for (int i = 0; i < kQueries; ++i) sums[i] = lane_sum<kPairLanes>(sums[i]);
}

}  // namespace simsearch::gpu
