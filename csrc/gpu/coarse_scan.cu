// The scan of a head's coarse codes, for few queries: a block for each tile, and a thread for each row. A row that
// survives is tested by its sketch there and then, so the candidates are as few as a scan of the sketch leaves.
#include "chain.h"
#include "sketch_product.h"
#include "steps.h"

namespace simsearch::gpu {
namespace {

static_assert(kBlock == kTileRows);
constexpr int kCountedBlocks = 16;  // one in so many counts its survivors

// The head's bounds for one row. They are -infinity where a filter leaves it out.
template <int kQueries>
SS_DEVICE void bound_by_head(const Batch& batch, const Segment& segment, const DeviceHead& head, int row,
                             float (&upper)[kQueries]) {
  SS_UNROLL for (int i = 0; i < kQueries; ++i) upper[i] = -kInfinity;
  if (!segment.admits(row)) return;
  const int64_t slot = segment.first_slot + row;
  const RowTerms terms = head.coarse_terms[slot];
  const Four<uint32_t>* codes = reinterpret_cast<const Four<uint32_t>*>(head.coarse_words(slot, 0));
  const auto query = [&](int i) { return lesser(i, batch.count - 1); };
  int sums[kQueries] = {};
  SS_UNROLL_BY(4) for (int chunk = 0; chunk < head.columns / kHeadMultiple; ++chunk) {
    const Four<uint32_t> words = codes[chunk * DeviceHead::kInterleaved];
    SS_UNROLL for (int half = 0; half < 2; ++half) {
      SS_UNROLL for (int i = 0; i < kQueries; ++i) {
        const Four<int> q =
            reinterpret_cast<const Four<int>*>(batch.head.codes + query(i) * head.columns)[2 * chunk + half];
        SS_UNROLL for (int w = 0; w < 4; ++w) sums[i] =
            dot4(DeviceHead::unpack(words.v[2 * half + w / 2], w % 2), q.v[w], sums[i]);
      }
    }
  }
  SS_UNROLL for (int i = 0; i < kQueries; ++i) {
    if (i < batch.count && batch.own_admits(i, row))
      upper[i] = upper_bound(float(sums[i]), batch.head.factors[i], terms);
  }
}

template <int kQueries>
__global__ void __launch_bounds__(kBlock)
    coarse_scan_kernel(Chain chain, Batch batch, Segment segment, DeviceHead head, Stage stage) {
  const int row = stage.first_row(blockIdx.x) + threadIdx.x;
  const auto query = [&](int i) { return lesser(i, batch.count - 1); };
  chain.wait();
  float cutoffs[kQueries], upper[kQueries];
  SS_UNROLL for (int i = 0; i < kQueries; ++i) cutoffs[i] = batch.cutoffs[query(i)];
  bound_by_head(batch, segment, head, row, upper);
  int survivals = 0;
  SS_UNROLL for (int i = 0; i < kQueries; ++i) survivals += !(upper[i] < cutoffs[i]);
  uint64_t left = ballot(survivals);
  if (left && blockIdx.x % kCountedBlocks == 0) {
    const uint32_t total = lane_sum(survivals);
    if (lane() == 0) atomicAdd(&batch.states[0].past_head, kCountedBlocks * total);
  }

  // Each group of lanes takes one of the next survivors, or with none left the first again.
  while (left) {
    int holder = first_set(left);
    bool has_own = false;
    for (int group = 0; group < kWave / kPairLanes && left; ++group, left &= left - 1) {
      if (group == lane() / kPairLanes) holder = first_set(left), has_own = true;
    }
    const int survivor = row - lane() + holder;
    const RowTerms terms = segment.sketch.terms[survivor];
    int sums[kQueries];
    multiply_by_sketch(batch, segment, survivor, query, sums);
    if (!has_own || lane() % kPairLanes) continue;
    select<kQueries, 1>(
        batch, [&](int i) { return i; }, [&](int) { return survivor; }, [&](int) { return terms; },
        [&](int i, int) { return sums[i]; });
  }
}

// A candidate for each query and wave.
template <int kQueries>
__global__ void __launch_bounds__(kBlock)
    coarse_sample_kernel(Chain chain, Batch batch, Segment segment, DeviceHead head, Stage stage) {
  const int row = stage.first_row(blockIdx.x) + threadIdx.x, wave = (blockIdx.x * kBlock + threadIdx.x) / kWave;
  chain.wait();
  float upper[kQueries];
  bound_by_head(batch, segment, head, row, upper);
  SS_UNROLL for (int i = 0; i < kQueries; ++i) {
    const float best = lane_max(upper[i]);
    const bool leads = lane() == first_set(ballot(!(upper[i] < best)));
    if (i >= batch.count || !leads) continue;
    batch.candidates[int64_t(i) * batch.capacity + wave] = {best, uint32_t(row)};
    if (wave == 0) batch.counts[i] = gridDim.x * (kBlock / kWave);
  }
}

}  // namespace

void coarse_scan(Call& call, const Batch& batch, const Segment& segment, const DeviceHead& head, Stage stage) {
  launch_chained(call, batch.count == 1 ? coarse_scan_kernel<1> : coarse_scan_kernel<kMostCoarseQueries>, stage.tiles,
                 kBlock, 0, batch, segment, head, stage);
}

void coarse_sample(Call& call, const Batch& batch, const Segment& segment, const DeviceHead& head, Stage stage) {
  launch_chained(call, batch.count == 1 ? coarse_sample_kernel<1> : coarse_sample_kernel<kMostCoarseQueries>,
                 stage.tiles, kBlock, 0, batch, segment, head, stage);
}

}  // namespace simsearch::gpu
