// A first threshold in one launch, for few queries, whose time goes to launches.
//
// Each block scans its rows of a sample and rescores the most promising one. The k-th best of those merits comes from
// k distinct rows, so it is a valid threshold, and it is nearly the sample's own. The last block to finish sets it.
#include "block_order.h"
#include "row_scan.h"
#include "steps.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

constexpr int kMostBlocks = 512, kMostQueries = 64;

SS_DEVICE uint64_t lane_largest(uint64_t value) {
  SS_UNROLL for (int w = kWave / 2; w; w /= 2) {
    value = greater<uint64_t>(value, shuffle_xor(static_cast<unsigned long long>(value), w));
  }
  return value;
}

// By one wave: the least merit that has fewer than k above it. Counting takes fewer steps in sequence than selecting.
SS_DEVICE float kth_merit(const Candidate* seeds, int count, int k, float* shared) {
  constexpr int kAtOnce = 4;
  for (int i = lane(); i < round_up(count, kAtOnce * kWave); i += kWave) {
    shared[i] = i < count ? read_fresh(&seeds[i].value) : -kInfinity;
  }
  sync_wave();
  float kth = kInfinity;
  for (int first = 0; first < count; first += kAtOnce * kWave) {
    const Four<float> own = reinterpret_cast<const Four<float>*>(shared + first)[lane()];
    int above[kAtOnce] = {};
    SS_UNROLL_BY(2) for (int other = 0; other < count; other += 4) {
      const Four<float> others = *reinterpret_cast<const Four<float>*>(shared + other);
      SS_UNROLL for (int i = 0; i < 4 * kAtOnce; ++i) above[i / 4] += others.v[i % 4] > own.v[i / 4];
    }
    SS_UNROLL for (int i = 0; i < kAtOnce; ++i) kth = above[i] < k ? lesser(kth, own.v[i]) : kth;
  }
  return 0.0f - lane_max(-kth);
}

template <class Operands, class Reader, int kQueries>
__global__ void __launch_bounds__(kBlock) seed_kernel(Chain chain, Batch batch, Segment segment, int blocks) {
  chain.wait();
  __shared__ uint64_t leaders[kQueries][kBlock / kWave];
  __shared__ Four<float> merits[kQueries][kMostBlocks / 4];
  // Evenly spaced, with neighbours in different blocks, so that sorted rows and masked runs sample as well as any.
  const int spacing = greater(kRowsPerLane, segment.count / (blocks * (kBlock / kRowLanes)));
  const int groups = (batch.count + kQueries - 1) / kQueries;
  const Cutoffs<kQueries> terms(batch, [&](int i) { return int(blockIdx.x) % groups * kQueries + i; });
  const auto own = multiply_rows<Operands, kQueries, kRowLanes>(batch, segment, [&](int block, int i) {
    return (i / kRowsPerLane * blocks + block) * spacing + i % kRowsPerLane;
  });
  const int wave = threadIdx.x / kWave;
  SS_UNROLL for (int i = 0; i < kQueries; ++i) {
    const float upper = upper_bound(float(own.products[i]), terms.factors[i], own.terms);
    const bool passes =
        !is_left_out(own.terms) && batch.own_admits(lesser(own.first_query + i, batch.count - 1), own.row);
    const uint64_t leader = lane_largest(passes ? uint64_t(key_of(upper)) << 32 | own.row : 0);
    if (lane() == 0) leaders[i][wave] = leader;
  }
  __syncthreads();

  const int query = own.first_query + wave;
  if (wave >= kQueries || query >= batch.count) return;
  const uint64_t leader = lane_largest(leaders[wave][lane() % (kBlock / kWave)]);
  const float merit = leader ? merit_of_row<Reader>(batch, segment, query, int(uint32_t(leader))) : -kInfinity;
  Candidate* seeds = batch.candidates + int64_t(query) * batch.capacity;
  bool last = false;
  if (lane() == 0) {
    seeds[blockIdx.x / groups].value = merit;
    __threadfence();
    last = atomicAdd(batch.counts + query, 1u) == uint32_t(blocks - 1);
  }
  if (!ballot(last)) return;

  __threadfence();
  const float kth = kth_merit(seeds, blocks, int(batch.k), merits[wave][0].v);
  if (lane() != 0) return;
  QueryState& state = batch.states[query];
  state.threshold = greater(state.threshold, kth);
  batch.cutoffs[query] = cutoff(batch.metric, state.terms, state.threshold);
  batch.counts[query] = 0;
}

template <class Operands, class Reader>
void seed(Call& call, const Batch& batch, const Segment& segment, int blocks) {
  launch_chained(call,
                 batch.count == 1 ? seed_kernel<Operands, Reader, 1> : seed_kernel<Operands, Reader, kRowScanQueries>,
                 blocks * ceil_div(batch.count, kRowScanQueries), kBlock, 0, batch, segment, blocks);
}

}  // namespace

int seed_thresholds(Call& call, const Batch& batch, const Segment& segment, bool sketch) {
  const int64_t room =
      lesser<int64_t>(lesser<int64_t>(kMostBlocks, batch.capacity), segment.count / (2 * kRowsPerLane));
  // It reads the sample once for every few queries, so with more of them a further stage is cheaper than a larger one.
  const int blocks = int(lesser(greater<int64_t>(batch.count > 16 ? 64 : 128, 4 * batch.k), room));
  if (batch.count > kMostQueries || blocks < 2 * batch.k) return 0;
  if (batch.count > 16 && blocks * kBlockRows<kRowLanes> > segment.count) return 0;
  Trace trace("seed");
  with_reader(segment.vectors, [&](auto reader) {
    using Reader = decltype(reader);
    (sketch ? seed<CodeOperands, Reader> : seed<FloatOperands<Reader>, Reader>)(call, batch, segment, blocks);
  });
  return lesser(segment.count, blocks * kBlockRows<kRowLanes>);
}

}  // namespace simsearch::gpu
