// A first threshold in one launch, for few queries, whose time goes to launches.
//
// Each block scans its rows of a sample and rescores the most promising one. The last block to finish deals those
// merits into buckets. The k-th best of the buckets' best comes from k distinct rows, so it is a valid threshold, and
// it is nearly the sample's own.
#include <algorithm>

#include "block_order.h"
#include "row_scan.h"
#include "steps.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

constexpr int kMostBlocks = 2048, kMostBuckets = 512, kMostQueries = 64;

SS_DEVICE uint64_t lane_largest(uint64_t value) {
  SS_UNROLL for (int w = kWave / 2; w; w /= 2) {
    value = greater<uint64_t>(value, shuffle_xor(static_cast<unsigned long long>(value), w));
  }
  return value;
}

// By one wave: the least merit that has fewer than k above it. Counting takes fewer steps in sequence than selecting.
SS_DEVICE float kth_merit(const Candidate* seeds, int blocks, int count, int k, float* shared) {
  constexpr int kAtOnce = 4;
  for (int i = lane(); i < round_up(count, kAtOnce * kWave); i += kWave) {
    float best = -kInfinity;
    SS_UNROLL_BY(8)
    for (int seed = i < count ? i : blocks; seed < blocks; seed += count) best =
        greater(best, read_fresh(&seeds[seed].value));
    shared[i] = best;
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
__global__ void __launch_bounds__(kBlock)
    seed_kernel(Batch batch, Batch scanned, Segment segment, int blocks, int buckets) {
  __shared__ uint64_t leaders[kQueries][kBlock / kWave];
  __shared__ Four<float> merits[kQueries][kMostBuckets / 4];
  // Evenly spaced, with neighbours in different blocks, so that sorted rows and masked runs sample as well as any.
  const int spacing = greater(kRowsPerLane, segment.count / (blocks * (kBlock / kRowLanes)));
  const int groups = (batch.count + kQueries - 1) / kQueries;
  const Cutoffs<kQueries> terms(scanned, [&](int i) { return int(blockIdx.x) % groups * kQueries + i; });
  const auto own = multiply_rows<Operands, kQueries>(scanned, segment, [&](int block, int i) {
    return (i / kRowsPerLane * blocks + block) * spacing + i % kRowsPerLane;
  });
  const int wave = threadIdx.x / kWave;
  SS_UNROLL for (int i = 0; i < kQueries; ++i) {
    const float upper = upper_bound(float(own.products[i]), terms.factors[i], own.terms);
    const bool passes =
        own.terms.constant != -kInfinity && batch.own_admits(lesser(own.first_query + i, batch.count - 1), own.row);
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
  const float kth = kth_merit(seeds, blocks, buckets, int(batch.k), merits[wave][0].v);
  if (lane() != 0) return;
  QueryState& state = batch.states[query];
  state.threshold = greater(state.threshold, kth);
  batch.cutoffs[query] = cutoff(batch.metric, state.terms, state.threshold);
  batch.counts[query] = 0;
}

// `scanned` is the batch as the scan sees it. choose(reader) gives its operands.
template <class Choose>
int seed(Call& call, const Batch& batch, const Batch& scanned, const Segment& segment, double rows, Choose choose) {
  const int64_t room = lesser<int64_t>(batch.capacity, segment.count / (2 * kRowsPerLane));
  // It reads the sample once for every few queries, so with more of them a further stage is cheaper than a larger one.
  const int buckets = int(lesser(std::clamp<int64_t>(4 * batch.k, batch.count > 16 ? 64 : 128, kMostBuckets), room));
  if (batch.count > kMostQueries || buckets < 2 * batch.k) return 0;
  const int blocks = int(lesser(std::clamp<int64_t>(int64_t(rows / kRowScanRows), buckets, kMostBlocks), room));
  Trace trace("seed");
  with_reader(segment.vectors, [&](auto reader) {
    using Reader = decltype(reader);
    using Operands = decltype(choose(reader));
    launch(batch.count == 1 ? seed_kernel<Operands, Reader, 1> : seed_kernel<Operands, Reader, kRowScanQueries>,
           blocks * ceil_div(batch.count, kRowScanQueries), kBlock, call.stream, batch, scanned, segment, blocks,
           buckets);
  });
  return lesser(segment.count, blocks * kRowScanRows);
}

}  // namespace

int seed_thresholds(Call& call, const Batch& batch, const Segment& segment, bool sketch) {
  if (sketch) return seed(call, batch, batch, segment, 0, [](auto) { return CodeOperands{}; });
  return seed(call, batch, batch, segment, 0, [](auto reader) { return FloatOperands<decltype(reader)>{}; });
}

int seed_thresholds(Call& call, const Batch& batch, const Segment& segment, const DeviceHead& head, double rows) {
  return seed(call, batch, batch.projected(head), segment.with(head.coarse), rows,
              [](auto) { return CoarseOperands{}; });
}

}  // namespace simsearch::gpu
