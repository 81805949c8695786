// What Hopper's scans share: persistent blocks, whose wgmma is fed by the tensor copy engine.
//
// A block takes 128 queries by 256 rows at a time. One thread keeps four slices of 128 bytes in flight. Two warpgroups
// each multiply 64 of the queries and select from their registers, while the next tile's slices arrive.
#pragma once

#include "../gpu/chain.h"
#include "ptx.h"
#include "scans.h"

namespace simsearch::gpu {

constexpr int kGroupQueries = 64, kGroups = 2, kTileQueries = kGroups * kGroupQueries;
constexpr int kSliceBytes = 128, kDepth = 4, kThreads = 128 * (kGroups + 1);

struct Slice {
  int8_t queries[kGroups][kGroupQueries * kSliceBytes], rows[kTileRows * kSliceBytes];
};

constexpr int kSwizzleAlign = 1024;
constexpr int kRingBytes = kDepth * sizeof(Slice) + kSwizzleAlign;  // of dynamic shared memory

// The copy engine fills with zeros whatever lies past the last line or byte. `first` and `pitch` are multiples of 16.
inline CUtensorMap map_lines(const void* first, int64_t lines, int64_t bytes, int64_t pitch, int box_lines) {
  static const auto encode = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const cuuint64_t size[] = {cuuint64_t(bytes), cuuint64_t(lines)}, stride[] = {cuuint64_t(pitch)};
  const cuuint32_t box[] = {kSliceBytes, cuuint32_t(box_lines)}, step[] = {1, 1};
  CUtensorMap map;
  if (!encode || encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, const_cast<void*>(first), size, stride, box, step,
                        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
    throw DeviceError("CUDA failed while describing rows to the tensor copy engine");
  }
  return map;
}

// Returns false if the current device has no code for the kernel.
template <class Function>
bool reserve_ring(Function* kernel) {
  if (!has_body(kernel)) return false;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kRingBytes),
        "reserving shared memory");
  return true;
}

inline int persistent_blocks(const ScanWork& work) {
  const int64_t tiles = ceil_div(work.batch.count, kTileQueries) * work.stage.tiles;
  return int(lesser<int64_t>(tiles, work.call.workspace.info.multiprocessors));
}

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

// A thread has the products of two queries with 64 rows of a tile. This is its j-th row: it has two of every eight.
SS_DEVICE int tile_row(int j) { return j / 2 * 8 + 2 * (lane() % 4) + j % 2; }
// Where the product of its i-th query and j-th row is.
SS_DEVICE int sum_of(int i, int j) { return j / 2 * 4 + 2 * i + j % 2; }

// One block's tiles. Those that share rows go to neighbouring blocks, so the rows come from memory once.
class OwnTiles {
 public:
  SS_DEVICE OwnTiles(const Batch& batch, const Stage& stage)
      : stage_(stage), across_(int(ceil_div(batch.count, kTileQueries))) {}

  SS_DEVICE int count() const { return (across_ * stage_.tiles - blockIdx.x + gridDim.x - 1) / gridDim.x; }
  SS_DEVICE int first_query(int nth) const { return int((blockIdx.x + nth * gridDim.x) % across_ * kTileQueries); }
  SS_DEVICE int first_row(int nth) const { return stage_.first_row((blockIdx.x + nth * gridDim.x) / across_); }

 private:
  const Stage& stage_;
  const int across_;
};

// One thread's place in the ring of slices.
class Ring {
 public:
  struct Barriers {
    ptx::Barrier full[kDepth], empty[kDepth];

    // A slice is free again after so many calls of `release`.
    SS_DEVICE void init(int releases) {
      for (int i = 0; i < kDepth; ++i) full[i].init(1), empty[i].init(releases);
    }
  };

  // For queries and rows of so many bytes.
  SS_DEVICE Ring(char* memory, Barriers& barriers, int bytes)
      : steps(int(ceil_div(bytes, kSliceBytes))),
        slices_(reinterpret_cast<Slice*>(memory + (-ptx::shared_address(memory) & (kSwizzleAlign - 1)))),
        barriers_(barriers),
        bytes_(bytes) {}

  SS_DEVICE void skip(unsigned slices) {
    phase_ ^= (place_ + slices) / kDepth & 1;
    place_ = (place_ + slices) % kDepth;
  }

  // By one thread: all the slices of a tile, whose query map has boxes of so many `queries`.
  SS_DEVICE void load(const CUtensorMap& query_map, const CUtensorMap& row_map, int first_query, int first_row,
                      int queries) {
    for (int step = 0; step < steps; ++step, skip(1)) {
      ptx::Barrier& full = barriers_.full[place_];
      barriers_.empty[place_].wait(phase_ ^ 1);
      full.arrive_expecting((kTileRows + queries) * kSliceBytes);
      ptx::load_box(slices_[place_].rows, row_map, step * kSliceBytes, first_row, full);
      ptx::load_box(slices_[place_].queries, query_map, step * kSliceBytes, first_query, full);
    }
  }

  // Waits for the next slice.
  SS_DEVICE const Slice& take() {
    barriers_.full[place_].wait(phase_);
    taken_ = place_, skip(1);
    return slices_[taken_];
  }
  SS_DEVICE void release() { barriers_.empty[taken_].arrive(); }

  // By a warpgroup, each warp of which releases a slice once: one `half` of a tile. The last slice is left in flight.
  template <class Sum>
  SS_DEVICE void multiply(Sum (&sums)[128], int half) {
    for (int step = 0; step < steps; ++step) {
      const unsigned previous = taken_;
      const Slice& slice = take();
      start(sums, ptx::descriptor(slice.queries[half]), ptx::descriptor(slice.rows), bytes_ - step * kSliceBytes,
            step > 0);
      ptx::wgmma_wait<1>();
      if (step > 0 && lane() == 0) barriers_.empty[previous].arrive();
    }
  }
  template <class Sum>
  SS_DEVICE void finish(Sum (&sums)[128]) {
    ptx::wgmma_wait<0>();
    ptx::pin(sums);
    if (lane() == 0) release();
  }

  const int steps;  // slices of a tile

 private:
  // Of a slice of which `bytes` or more are real. Each length has its own fence and commit, or ptxas would wait for
  // every instruction.
  template <int kParts = kSliceBytes / 32, class Sum>
  static SS_DEVICE void start(Sum (&sums)[128], uint64_t a, uint64_t b, int bytes, bool accumulate) {
    if constexpr (kParts > 1) {
      if (bytes <= 32 * (kParts - 1)) return start<kParts - 1>(sums, a, b, bytes, accumulate);
    }
    ptx::wgmma_fence();
    SS_UNROLL for (int i = 0; i < kParts; ++i) ptx::wgmma(sums, a + 2 * i, b + 2 * i, accumulate || i > 0);
    ptx::wgmma_commit();
  }

  Slice* const slices_;
  Barriers& barriers_;
  const int bytes_;
  unsigned place_ = 0, phase_ = 0, taken_ = 0;
};

#endif

}  // namespace simsearch::gpu
