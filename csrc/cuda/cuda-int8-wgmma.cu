// The sketch scan of `cuda-int8` on Hopper; see wgmma_ring.h. With no more than 64 queries the warpgroups take tiles in
// turn, so that the slices keep coming while one of them selects.
#include <algorithm>

#include "wgmma_ring.h"
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#include "wgmma_epilogue.h"
#endif

namespace simsearch::gpu {
namespace {

template <bool kInTurn, bool kOwnFilters>
__global__ void __launch_bounds__(kThreads, 1) wgmma_kernel(Chain chain, const __grid_constant__ CUtensorMap query_map,
                                                            const __grid_constant__ CUtensorMap row_map, Batch batch,
                                                            Segment segment, Stage stage, bool sampling) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  constexpr int kScreens = 5;
  using TileScreen = Screen<kTileQueries>;
  extern __shared__ char dynamic[];
  __shared__ Ring::Barriers barriers;
  __shared__ ptx::Barrier multiplied[kGroups], filled[kScreens], used[kScreens];
  __shared__ TileScreen screens[kScreens];
  __shared__ QueueStorage queues[kGroups][4];

  const OwnTiles own(batch, stage);
  const int tiles = own.count();
  Ring ring(dynamic, barriers, int(batch.pitch));
  // The shuffles tell ptxas that a warp agrees on these.
  const int group = shuffle(threadIdx.x / 128, 0), warp = shuffle(threadIdx.x % 128 / 32, 0);
  constexpr int kSharing = kInTurn ? 1 : kGroups;  // warpgroups that read each slice
  if (threadIdx.x == 0) {
    barriers.init(4 * kSharing);
    // Every thread that touches a screen arrives itself, or compute-sanitizer cannot see the order.
    for (int i = 0; i < kScreens; ++i) filled[i].init(32), used[i].init(128 * kSharing);
    for (ptx::Barrier& barrier : multiplied) barrier.init(4);
    ptx::publish_barriers();
  }
  __syncthreads();
  chain.wait();

  if (group == kGroups) {
    ptx::shrink_registers<88>();
    for (int nth = 0; warp == 0 && lane() == 0 && nth < tiles; ++nth)
      ring.load(query_map, row_map, own.first_query(nth), own.first_row(nth), kSharing * kGroupQueries);
    for (unsigned nth = warp - 1; warp > 0 && nth < tiles; nth += 3) {
      used[nth % kScreens].wait((nth / kScreens & 1) ^ 1);
      screens[nth % kScreens].fill(batch, own.first_query(nth), segment, own.first_row(nth));
      filled[nth % kScreens].arrive();
    }
  } else {
    ptx::grow_registers<208>();
    int sums[128];
    SurvivorQueue survivors(queues[group][warp],
                            [&](const Passed& passed) { select_products(batch, segment, passed); });
    const int half = group % kSharing, later = group / kSharing, first_query = half * kGroupQueries + warp * 16;
    ring.skip(later * ring.steps);
    for (unsigned nth = later; nth < tiles; nth += kGroups / kSharing) {
      // A barrier tells only two phases apart, so a warpgroup must not wait for its slices a whole tile early.
      if (kInTurn) multiplied[group ^ 1].wait((nth / 2 & 1) ^ group ^ 1);
      ring.multiply(sums, half);
      if (kInTurn) {
        if (lane() == 0) multiplied[group].arrive();
        ring.skip(ring.steps);
      }
      const TileScreen& tile = screens[nth % kScreens];
      filled[nth % kScreens].wait(nth / kScreens & 1);
      const QueryPair<TileScreen, kOwnFilters> queries(batch, tile, first_query);
      ring.finish(sums);

      if (tile.first_query + first_query < batch.count)
        sampling ? take_leaders(batch, sums, tile, queries)
                 : survivors.add(screen_fours(sums, tile, queries), sums, queries.number(0), tile.first_row);
      used[nth % kScreens].arrive();
    }
    survivors.drain();
  }
#endif
}

const decltype(&wgmma_kernel<false, false>) kVariants[] = {wgmma_kernel<false, false>, wgmma_kernel<false, true>,
                                                           wgmma_kernel<true, false>, wgmma_kernel<true, true>};

// It reads the queries' own masks a whole tile at a time.
bool suits(const Batch& batch) { return !batch.own || batch.own_first % kTileRows == 0; }

void run(const ScanWork& work, bool sampling) {
  const Batch& batch = work.batch;
  const bool in_turn = batch.count <= kGroupQueries;
  launch_chained(work.call, kVariants[2 * in_turn + (batch.own != nullptr)], persistent_blocks(work), kThreads,
                 kRingBytes,
                 map_lines(batch.codes, batch.count, batch.pitch, batch.pitch, in_turn ? kGroupQueries : kTileQueries),
                 map_lines(work.segment.sketch.codes, work.segment.count, batch.pitch, batch.pitch, kTileRows), batch,
                 work.segment, work.stage, sampling);
}

}  // namespace

bool has_wgmma() {
  return std::all_of(std::begin(kVariants), std::end(kVariants), [](auto kernel) { return reserve_ring(kernel); });
}

void wgmma_scan(const ScanWork& work) { suits(work.batch) ? run(work, false) : mma_scan(work); }

bool wgmma_sample(const ScanWork& work) {
  if (suits(work.batch)) run(work, true);
  return suits(work.batch);
}

}  // namespace simsearch::gpu
