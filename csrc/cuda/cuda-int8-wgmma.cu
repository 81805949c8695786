// The sketch scan of `cuda-int8` on Hopper: wgmma, fed by the tensor copy engine, in persistent blocks.
//
// A block takes 128 queries by 256 rows at a time. One thread keeps four slices of 128 bytes in flight. Two warpgroups
// each multiply 64 of the queries and select from their registers, while the next tile's slices arrive. With no more
// than 64 queries they take tiles in turn, so that the slices keep coming while one of them selects.
#include "../gpu/select.h"
#include "ptx.h"
#include "scans.h"
#include "screen.h"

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

// Bit j is whether a query's own filter passes the j-th of a thread's rows, which are two of every eight in the tile.
SS_DEVICE uint64_t own_rows(const Four<uint32_t> (&words)[2]) {
  uint64_t bits = 0;
  SS_UNROLL for (int w = 0; w < 8; ++w) {
    const uint32_t pairs = words[w / 4].v[w % 4] >> 2 * (lane() % 4) & 0x03030303;
    bits |= uint64_t(pairs * 0x01041040 >> 24) << 8 * w;
  }
  return bits;
}

// A thread's products are those of two queries with 64 rows. They pass the screen in groups of four rows, and the rare
// groups that do are put aside, so that the registers are free for the next tile while the bound is worked out.
struct Survivors {
  static constexpr int kGroupRows = 4, kCount = 64 / kGroupRows;

  uint32_t groups = 0;
  int first_query, first_row;
  uint64_t own[2];

  static SS_DEVICE int column(int j) { return j / 2 * 8 + 2 * (lane() % 4) + j % 2; }
  static SS_DEVICE int place(int i, int j) { return j / 2 * 4 + 2 * i + j % 2; }  // among the sums
  SS_DEVICE int query(int i) const { return first_query + 8 * i + lane() / 4; }

  template <bool kOwnFilters>
  SS_DEVICE void screen(const int (&sums)[128], const TileScreen& tile, const float (&steps)[2], Four<int>* aside) {
    const float bars[2] = {tile.bars[query(0) % kTileQueries], tile.bars[query(1) % kTileQueries]};
    SS_UNROLL for (int group = 0; group < kCount; ++group) {
      bool any = false;
      SS_UNROLL for (int i = 0; i < 2; ++i) {
        float highest;
        SS_UNROLL for (int r = 0; r < kGroupRows; ++r) {
          const int j = kGroupRows * group + r;
          const float level = TileScreen::level(sums[place(i, j)], steps[i], tile.rows[column(j)]);
          highest = r ? fmaxf(highest, level) : level;
        }
        any |= highest >= bars[i] && (!kOwnFilters || own[i] >> kGroupRows * group & 15);
      }
      if (any) {
        SS_UNROLL for (int i = 0; i < 8; ++i) aside[2 * group + i / 4].v[i % 4] = sums[8 * group + i];
      }
      groups |= uint32_t(any) << group;
    }
  }

  template <bool kOwnFilters>
  SS_DEVICE void select(const Batch& batch, const TileScreen& tile, const Cutoffs<2>& cutoffs, Four<int>* aside) {
    uint64_t survivors[2] = {};
    for (; groups; groups &= groups - 1) {
      const int group = __ffs(groups) - 1;
      Four<int> values[2] = {aside[2 * group], aside[2 * group + 1]};
      uint32_t bits[2] = {};
      SS_UNROLL for (int r = 0; r < kGroupRows; ++r) {
        const RowTerms terms = tile.terms[16 * group + column(r)];
        SS_UNROLL for (int i = 0; i < 2; ++i) {
          int& value = values[r / 2].v[place(i, r % 2)];
          const float upper = upper_bound(float(value), cutoffs.factors[i], terms);
          value = bit_cast<int>(upper);
          bits[i] |= uint32_t(!(upper < cutoffs.values[i])) << r;
        }
      }
      aside[2 * group] = values[0], aside[2 * group + 1] = values[1];
      SS_UNROLL for (int i = 0; i < 2; ++i) survivors[i] |= uint64_t(bits[i]) << kGroupRows * group;
    }
    if (kOwnFilters) survivors[0] &= own[0], survivors[1] &= own[1];
    append(
        batch, survivors, [&](int i) { return query(i); }, [&](int j) { return first_row + column(j); },
        [&](int i, int j) { return bit_cast<float>(aside[j / 2].v[place(i, j % 2)]); });
  }
};
#endif

template <bool kInTurn, bool kOwnFilters, bool kDefer>
__global__ void __launch_bounds__(kThreads, 1)
    wgmma_kernel(const __grid_constant__ CUtensorMap query_map, const __grid_constant__ CUtensorMap row_map,
                 Batch batch, Segment segment, Stage stage) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  extern __shared__ char dynamic[];
  __shared__ ptx::Barrier full[kDepth], empty[kDepth], multiplied[kGroups], filled[kScreens], used[kScreens];
  __shared__ TileScreen screens[kScreens];
  Slice* slices = reinterpret_cast<Slice*>(dynamic + (-ptx::shared_address(dynamic) & (kSwizzleAlign - 1)));

  // Tiles that share rows are neighbours, so the rows come from memory once. `nth` counts a block's own.
  const int query_tiles = int(ceil_div(batch.count, kTileQueries));
  const int tiles = (query_tiles * stage.tiles - blockIdx.x + gridDim.x - 1) / gridDim.x;
  const auto query_of = [&](int nth) { return int((blockIdx.x + nth * gridDim.x) % query_tiles * kTileQueries); };
  const auto row_of = [&](int nth) { return stage.first_row((blockIdx.x + nth * gridDim.x) / query_tiles); };
  const int pitch = int(batch.pitch), steps = int(ceil_div(pitch, kSliceBytes));
  const int group = shuffle(threadIdx.x / 128, 0), warp = shuffle(threadIdx.x % 128 / 32, 0);
  constexpr int kSharing = kInTurn ? 1 : kGroups;  // warpgroups that read each slice
  if (threadIdx.x == 0) {
    for (int i = 0; i < kDepth; ++i) full[i].init(1), empty[i].init(4 * kSharing);
    for (int i = 0; i < kScreens; ++i) filled[i].init(32), used[i].init(128 * kSharing);
    for (ptx::Barrier& barrier : multiplied) barrier.init(4);
    ptx::publish_barriers();
  }
  __syncthreads();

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
    for (int nth = warp - 1; warp > 0 && nth < tiles; nth += 3) {
      used[nth % kScreens].wait(nth / kScreens & 1 ^ 1);
      screens[nth % kScreens].fill(batch, query_of(nth), segment, row_of(nth));
      filled[nth % kScreens].arrive();
    }
  } else {
    ptx::grow_registers<208>();
    int sums[128];
    Four<int> aside[2 * Survivors::kCount];  // indexed at run time, so it is in local memory
    Survivors survivors;
    Cutoffs<2> earlier(batch, [](int) { return 0; });
    const int half = group % kSharing, later = group / kSharing;
    constexpr int kStride = kGroups / kSharing;
    const auto finish = [&](int nth) {
      if (survivors.groups) survivors.select<kOwnFilters>(batch, screens[nth % kScreens], earlier, aside);
      used[nth % kScreens].arrive();
      __syncwarp();
    };
    turn.skip(later * steps);
    int nth = later;
    for (; nth < tiles; nth += kStride) {
      const int first_query = query_of(nth) + half * kGroupQueries + warp * 16, first_row = row_of(nth);
      // Loaded now, so that their latency passes during the multiplication.
      const auto query = [&](int i) { return first_query + 8 * i + lane() / 4; };
      const Cutoffs<2> cutoffs(batch, query);
      Four<uint32_t> own_words[2][2];
      SS_UNROLL for (int i = 0; i < (kOwnFilters ? 4 : 0); ++i) {
        const uint32_t* mask = batch.own[lesser(query(i / 2), batch.count - 1)] + (batch.own_first + first_row) / 32;
        own_words[i / 2][i % 2] = reinterpret_cast<const Four<uint32_t>*>(mask)[i % 2];
      }

      // A barrier tells only two phases apart, so a warpgroup must not wait for its slices a whole tile early.
      if (kInTurn) multiplied[group ^ 1].wait(nth / 2 & 1 ^ group ^ 1);
      int previous = 0;
      for (int step = 0; step < steps; ++step, turn.skip(1)) {
        const Slice& slice = slices[turn.slice];
        const uint64_t a = ptx::descriptor(slice.queries[half]), b = ptx::descriptor(slice.rows);
        full[turn.slice].wait(turn.phase);
        multiply(sums, a, b, pitch - step * kSliceBytes, step > 0);
        if (kDefer && step == 0 && nth > later) finish(nth - kStride);
        ptx::wgmma_wait<1>();
        if (step > 0 && lane() == 0) empty[previous].arrive();
        previous = turn.slice;
      }
      if (kInTurn) {
        if (lane() == 0) multiplied[group].arrive();
        turn.skip(steps);
      }
      survivors = {0, first_query, first_row, {kOwnFilters ? own_rows(own_words[0]) : 0, kOwnFilters ? own_rows(own_words[1]) : 0}};
      earlier = cutoffs;
      filled[nth % kScreens].wait(nth / kScreens & 1);
      ptx::wgmma_wait<0>();
      ptx::pin(sums);
      if (lane() == 0) empty[previous].arrive();

      if (first_query < batch.count)
        survivors.screen<kOwnFilters>(sums, screens[nth % kScreens], {cutoffs.factors[0].step, cutoffs.factors[1].step}, aside);
      if (!kDefer) finish(nth);
    }
    if (kDefer && nth > later) finish(nth - kStride);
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

const decltype(&wgmma_kernel<false, false, false>) kVariants[] = {wgmma_kernel<false, false, false>, wgmma_kernel<false, true, false>,
 wgmma_kernel<true, false, false>, wgmma_kernel<true, true, false>, wgmma_kernel<false, false, true>, wgmma_kernel<false, true, true>,
 wgmma_kernel<true, false, true>, wgmma_kernel<true, true, true>};

}  // namespace

bool has_wgmma() {
  if (!has_body(kVariants[0])) return false;
  for (const auto kernel : kVariants) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kDynamicBytes),
          "reserving shared memory");
  }
  return true;
}

void wgmma_scan(const ScanWork& work) {
  const Batch& batch = work.batch;
  if (batch.own && batch.own_first % kTileRows) return mma_scan(work);
  const int64_t tiles = ceil_div(batch.count, kTileQueries) * work.stage.tiles;
  const int blocks = int(lesser<int64_t>(tiles, work.call.workspace.info.multiprocessors));
  const bool in_turn = batch.count <= kGroupQueries;
  kVariants[(getenv("X_DEFER") ? 4 : 0) + 2 * in_turn + (batch.own != nullptr)]<<<blocks, kThreads, kDynamicBytes, work.call.stream>>>(
      map_codes(batch.codes, batch.count, batch.pitch, in_turn ? kGroupQueries : kTileQueries),
      map_codes(work.segment.sketch.codes, work.segment.count, batch.pitch, kTileRows), batch, work.segment,
      work.stage);
  check_launch();
}

}  // namespace simsearch::gpu
