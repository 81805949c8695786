// The sketch scan of `cuda-int8` on Hopper: wgmma, fed by the tensor copy engine, in persistent blocks.
//
// A block takes 128 queries by 256 rows at a time. One thread keeps four slices of 128 bytes in flight. Two warpgroups
// each multiply 64 of the queries and select from their registers, while the next tile's slices arrive. With no more
// than 64 queries they take tiles in turn, so that the slices keep coming while one of them selects.
#include "../gpu/chain.h"
#include "ptx.h"
#include "scans.h"
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#include "wgmma_epilogue.h"
#endif

namespace simsearch::gpu {
namespace {

constexpr int kGroupQueries = 64, kGroups = 2, kTileQueries = kGroups * kGroupQueries;
constexpr int kSliceBytes = 128, kDepth = 4, kThreads = 128 * (kGroups + 1);

struct Slice {
  int8_t queries[kGroups][kGroupQueries * kSliceBytes], rows[kTileRows * kSliceBytes];
};

constexpr int kSwizzleAlign = 1024;
constexpr int kDynamicBytes = kDepth * sizeof(Slice) + kSwizzleAlign;

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
constexpr int kScreens = 5;
using TileScreen = Screen<kTileQueries>;

// A place in the ring of slices.
struct Turn {
  unsigned slice = 0, phase = 0;

  SS_DEVICE void skip(unsigned slices) {
    phase ^= (slice + slices) / kDepth & 1;
    slice = (slice + slices) % kDepth;
  }
};

// Starts to multiply a slice, of which `bytes` or more are real. Each length has its own fence and commit, or ptxas
// would wait for every instruction.
template <int kParts = kSliceBytes / 32>
SS_DEVICE void multiply(int (&sums)[128], uint64_t a, uint64_t b, int bytes, bool accumulate) {
  if constexpr (kParts > 1) {
    if (bytes <= 32 * (kParts - 1)) return multiply<kParts - 1>(sums, a, b, bytes, accumulate);
  }
  ptx::wgmma_fence();
  SS_UNROLL for (int i = 0; i < kParts; ++i) ptx::wgmma(sums, a + 2 * i, b + 2 * i, accumulate || i > 0);
  ptx::wgmma_commit();
}
#endif

template <bool kInTurn, bool kOwnFilters>
__global__ void __launch_bounds__(kThreads, 1) wgmma_kernel(Chain chain, const __grid_constant__ CUtensorMap query_map,
                                                            const __grid_constant__ CUtensorMap row_map, Batch batch,
                                                            Segment segment, Stage stage, bool sampling) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  extern __shared__ char dynamic[];
  __shared__ ptx::Barrier full[kDepth], empty[kDepth], multiplied[kGroups], filled[kScreens], used[kScreens];
  __shared__ TileScreen screens[kScreens];
  __shared__ SurvivorQueue::Storage queues[kGroups][4];
  Slice* slices = reinterpret_cast<Slice*>(dynamic + (-ptx::shared_address(dynamic) & (kSwizzleAlign - 1)));

  // Tiles that share rows are neighbours, so the rows come from memory once. `nth` counts a block's own.
  const int query_tiles = int(ceil_div(batch.count, kTileQueries));
  const int tiles = (query_tiles * stage.tiles - blockIdx.x + gridDim.x - 1) / gridDim.x;
  const auto query_of = [&](int nth) { return int((blockIdx.x + nth * gridDim.x) % query_tiles * kTileQueries); };
  const auto row_of = [&](int nth) { return stage.first_row((blockIdx.x + nth * gridDim.x) / query_tiles); };
  const int pitch = int(batch.pitch), steps = int(ceil_div(pitch, kSliceBytes));
  // The shuffles tell ptxas that a warp agrees on these.
  const int group = shuffle(threadIdx.x / 128, 0), warp = shuffle(threadIdx.x % 128 / 32, 0);
  constexpr int kSharing = kInTurn ? 1 : kGroups;  // warpgroups that read each slice
  if (threadIdx.x == 0) {
    for (int i = 0; i < kDepth; ++i) full[i].init(1), empty[i].init(4 * kSharing);
    // Every thread that touches a screen arrives itself, or compute-sanitizer cannot see the order.
    for (int i = 0; i < kScreens; ++i) filled[i].init(32), used[i].init(128 * kSharing);
    for (ptx::Barrier& barrier : multiplied) barrier.init(4);
    ptx::publish_barriers();
  }
  __syncthreads();
  chain.wait();

  Turn turn;
  if (group == kGroups) {
    ptx::shrink_registers<88>();
    for (int nth = 0; warp == 0 && lane() == 0 && nth < tiles; ++nth) {
      const int first_query = query_of(nth), first_row = row_of(nth);
      for (int step = 0; step < steps; ++step, turn.skip(1)) {
        Slice& slice = slices[turn.slice];
        empty[turn.slice].wait(turn.phase ^ 1);
        full[turn.slice].arrive_expecting((kTileRows + kSharing * kGroupQueries) * kSliceBytes);
        ptx::load_box(slice.rows, row_map, step * kSliceBytes, first_row, full[turn.slice]);
        ptx::load_box(slice.queries, query_map, step * kSliceBytes, first_query, full[turn.slice]);
      }
    }
    for (unsigned nth = warp - 1; warp > 0 && nth < tiles; nth += 3) {
      used[nth % kScreens].wait((nth / kScreens & 1) ^ 1);
      screens[nth % kScreens].fill(batch, query_of(nth), segment, row_of(nth));
      filled[nth % kScreens].arrive();
    }
  } else {
    ptx::grow_registers<208>();
    int sums[128];
    SurvivorQueue survivors(queues[group][warp]);
    const int half = group % kSharing, later = group / kSharing, first_query = half * kGroupQueries + warp * 16;
    turn.skip(later * steps);
    for (unsigned nth = later; nth < tiles; nth += kGroups / kSharing) {
      // A barrier tells only two phases apart, so a warpgroup must not wait for its slices a whole tile early.
      if (kInTurn) multiplied[group ^ 1].wait((nth / 2 & 1) ^ group ^ 1);
      int previous = 0;
      for (int step = 0; step < steps; ++step, turn.skip(1)) {
        const Slice& slice = slices[turn.slice];
        full[turn.slice].wait(turn.phase);
        multiply(sums, ptx::descriptor(slice.queries[half]), ptx::descriptor(slice.rows), pitch - step * kSliceBytes,
                 step > 0);
        ptx::wgmma_wait<1>();
        if (step > 0 && lane() == 0) empty[previous].arrive();
        previous = turn.slice;
      }
      if (kInTurn) {
        if (lane() == 0) multiplied[group].arrive();
        turn.skip(steps);
      }
      const TileScreen& tile = screens[nth % kScreens];
      filled[nth % kScreens].wait(nth / kScreens & 1);
      const QueryPair<TileScreen, kOwnFilters> queries(batch, tile, first_query);
      ptx::wgmma_wait<0>();
      ptx::pin(sums);
      if (lane() == 0) empty[previous].arrive();

      if (tile.first_query + first_query < batch.count)
        sampling ? take_leaders(batch, sums, tile, queries) : survivors.screen(batch, segment, sums, tile, queries);
      used[nth % kScreens].arrive();
    }
    survivors.drain(batch, segment);
  }
#endif
}

// The copy engine fills with zeros whatever lies past the last row or byte.
CUtensorMap map_codes(const int8_t* codes, int64_t rows, int64_t pitch, int box_rows) {
  static const auto encode = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const cuuint64_t size[] = {cuuint64_t(pitch), cuuint64_t(rows)}, stride[] = {cuuint64_t(pitch)};
  const cuuint32_t box[] = {kSliceBytes, cuuint32_t(box_rows)}, step[] = {1, 1};
  CUtensorMap map;
  if (!encode || encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, const_cast<int8_t*>(codes), size, stride, box, step,
                        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
    throw DeviceError("CUDA failed while describing the sketch to the tensor copy engine");
  }
  return map;
}

const decltype(&wgmma_kernel<false, false>) kVariants[] = {wgmma_kernel<false, false>, wgmma_kernel<false, true>,
                                                           wgmma_kernel<true, false>, wgmma_kernel<true, true>};

// It reads the queries' own masks a whole tile at a time.
bool suits(const Batch& batch) { return !batch.own || batch.own_first % kTileRows == 0; }

void run(const ScanWork& work, bool sampling) {
  const Batch& batch = work.batch;
  const int64_t tiles = ceil_div(batch.count, kTileQueries) * work.stage.tiles;
  const int blocks = int(lesser<int64_t>(tiles, work.call.workspace.info.multiprocessors));
  const bool in_turn = batch.count <= kGroupQueries;
  launch_chained(work.call, kVariants[2 * in_turn + (batch.own != nullptr)], blocks, kThreads, kDynamicBytes,
                 map_codes(batch.codes, batch.count, batch.pitch, in_turn ? kGroupQueries : kTileQueries),
                 map_codes(work.segment.sketch.codes, work.segment.count, batch.pitch, kTileRows), batch, work.segment,
                 work.stage, sampling);
}

}  // namespace

bool has_wgmma() {
  if (!has_body(kVariants[0])) return false;
  for (const auto kernel : kVariants) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kDynamicBytes),
          "reserving shared memory");
  }
  return true;
}

void wgmma_scan(const ScanWork& work) { suits(work.batch) ? run(work, false) : mma_scan(work); }

bool wgmma_sample(const ScanWork& work) {
  if (suits(work.batch)) run(work, true);
  return suits(work.batch);
}

}  // namespace simsearch::gpu
