// The sketch scan of `cuda-int8` on Hopper: wgmma, fed by the tensor copy engine, in persistent blocks.
//
// A block takes 128 queries by 256 rows at a time. One thread keeps four slices of 128 bytes in flight. Two warpgroups
// each multiply 64 of the queries and select from their registers, while the next tile's slices arrive. With no more
// than 64 queries they take tiles in turn, so that the slices keep coming while one of them selects.
#include "../gpu/select.h"
#include "ptx.h"
#include "scans.h"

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
// A place in the ring of slices.
struct Turn {
  unsigned slice = 0, phase = 0;

  SS_DEVICE void skip(unsigned slices) {
    phase ^= (slice + slices) / kDepth & 1;
    slice = (slice + slices) % kDepth;
  }
};

// Bit j is whether a query's own filter passes the j-th of a thread's rows, which are two of every eight in the tile.
SS_DEVICE uint64_t own_rows(const Four<uint32_t> (&words)[2]) {
  uint64_t bits = 0;
  SS_UNROLL for (int w = 0; w < 8; ++w) {
    const uint32_t pairs = words[w / 4].v[w % 4] >> 2 * (lane() % 4) & 0x03030303;
    bits |= uint64_t(pairs * 0x01041040 >> 24) << 8 * w;
  }
  return bits;
}
#endif

template <bool kInTurn, bool kOwnFilters>
__global__ void __launch_bounds__(kThreads, 1)
    wgmma_kernel(const __grid_constant__ CUtensorMap query_map, const __grid_constant__ CUtensorMap row_map,
                 Batch batch, Segment segment, Stage stage) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  extern __shared__ char dynamic[];
  __shared__ ptx::Barrier full[kDepth], empty[kDepth], multiplied[kGroups];
  __shared__ RowTerms terms[kGroups][2][kTileRows];
  Slice* slices = reinterpret_cast<Slice*>(dynamic + (-ptx::shared_address(dynamic) & (kSwizzleAlign - 1)));

  // Tiles that share rows are neighbours, so the rows come from memory once.
  const int query_tiles = int(ceil_div(batch.count, kTileQueries)), tiles = query_tiles * stage.tiles;
  const int steps = int(ceil_div(batch.pitch, kSliceBytes));
  const int group = threadIdx.x / 128, member = threadIdx.x % 128;
  constexpr int kSharing = kInTurn ? 1 : kGroups;  // warpgroups that read each slice
  if (threadIdx.x == 0) {
    for (int i = 0; i < kDepth; ++i) full[i].init(1), empty[i].init(4 * kSharing);
    for (ptx::Barrier& barrier : multiplied) barrier.init(4);
    ptx::publish_barriers();
  }
  __syncthreads();

  Turn turn;
  if (group == kGroups) {
    ptx::shrink_registers<40>();
    for (int tile = blockIdx.x; member == 0 && tile < tiles; tile += gridDim.x) {
      const int first_query = tile % query_tiles * kTileQueries, first_row = stage.first_row(tile / query_tiles);
      for (int step = 0; step < steps; ++step, turn.skip(1)) {
        Slice& slice = slices[turn.slice];
        empty[turn.slice].wait(turn.phase ^ 1);
        full[turn.slice].arrive_expecting((kTileRows + kSharing * kGroupQueries) * kSliceBytes);
        ptx::load_box(slice.rows, row_map, step * kSliceBytes, first_row, full[turn.slice]);
        ptx::load_box(slice.queries, query_map, step * kSliceBytes, first_query, full[turn.slice]);
      }
    }
  } else {
    ptx::grow_registers<232>();
    int sums[128];
    const int half = group % kSharing, later = group / kSharing, stride = kGroups / kSharing * gridDim.x;
    turn.skip(later * steps);
    for (int tile = blockIdx.x + later * gridDim.x, side = 0; tile < tiles; tile += stride, side ^= 1) {
      const int first_query = tile % query_tiles * kTileQueries + half * kGroupQueries + member / 32 * 16;
      const int first_row = stage.first_row(tile / query_tiles);
      // Loaded now, so that their latency passes during the multiplication.
      const RowTerms low = segment.sketch_terms(first_row + member),
                     high = segment.sketch_terms(first_row + 128 + member);
      const auto query = [&](int i) { return first_query + 8 * i + lane() / 4; };
      const Cutoffs<2> cutoffs(batch, query);
      Four<uint32_t> own_words[2][2];
      SS_UNROLL for (int i = 0; i < (kOwnFilters ? 4 : 0); ++i) {
        const uint32_t* mask = batch.own[lesser(query(i / 2), batch.count - 1)] + (batch.own_first + first_row) / 32;
        own_words[i / 2][i % 2] = reinterpret_cast<const Four<uint32_t>*>(mask)[i % 2];
      }

      // A barrier tells only two phases apart, so a warpgroup must not wait for its slices a whole tile early.
      if (kInTurn) multiplied[group ^ 1].wait(side ^ group ^ 1);
      int previous = 0;
      for (int step = 0; step < steps; ++step, turn.skip(1)) {
        const Slice& slice = slices[turn.slice];
        const uint64_t a = ptx::descriptor(slice.queries[half]), b = ptx::descriptor(slice.rows);
        full[turn.slice].wait(turn.phase);
        ptx::wgmma_fence();
        SS_UNROLL for (int i = 0; i < kSliceBytes / 32; ++i) ptx::wgmma(sums, a + 2 * i, b + 2 * i, step + i > 0);
        ptx::wgmma_commit();
        ptx::wgmma_wait<1>();
        if (step > 0 && lane() == 0) empty[previous].arrive();
        previous = turn.slice;
      }
      if (kInTurn) {
        if (lane() == 0) multiplied[group].arrive();
        turn.skip(steps);
      }
      RowTerms* tile_terms = terms[group][side];
      tile_terms[member] = low;
      tile_terms[128 + member] = high;
      ptx::wgmma_wait<0>();
      ptx::pin(sums);
      if (lane() == 0) empty[previous].arrive();
      ptx::sync_warpgroup(1 + group);

      if (first_query >= batch.count) continue;
      const auto column = [&](int j) { return j / 2 * 8 + 2 * (lane() % 4) + j % 2; };
      const uint64_t own[2] = {kOwnFilters ? own_rows(own_words[0]) : 0, kOwnFilters ? own_rows(own_words[1]) : 0};
      select<2, 64>(
          batch, cutoffs, query, [&](int j) { return first_row + column(j); },
          [&](int j) { return tile_terms[column(j)]; }, [&](int i, int j) { return sums[j / 2 * 4 + 2 * i + j % 2]; },
          [&](int i, int j, uint32_t bits) { return kOwnFilters ? bits & uint32_t(own[i] >> j) : bits; });
    }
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
  kVariants[2 * in_turn + (batch.own != nullptr)]<<<blocks, kThreads, kDynamicBytes, work.call.stream>>>(
      map_codes(batch.codes, batch.count, batch.pitch, in_turn ? kGroupQueries : kTileQueries),
      map_codes(work.segment.sketch.codes, work.segment.count, batch.pitch, kTileRows), batch, work.segment,
      work.stage);
  check_launch();
}

}  // namespace simsearch::gpu
