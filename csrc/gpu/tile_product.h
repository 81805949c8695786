// The float64 sums of one of the exact scan's tiles, on tensor cores from Hopper on, and otherwise by plain arithmetic.
#pragma once

#include "tile_side.h"

namespace simsearch::gpu {

// Each 32 threads multiply kWarpQueries by kWarpRows, in the layout of the tensor cores' sums. See SideLoader too.
template <int kQueries_, int kRows_, int kWarpQueries_, int kWarpRows_, int kMembers_, int kAhead_, int kBlocksAtOnce_>
struct Shape {
  static constexpr int kQueries = kQueries_, kRows = kRows_, kWarpQueries = kWarpQueries_, kWarpRows = kWarpRows_;
  static constexpr int kOwnQueries = kWarpQueries / 8, kOwnRows = kWarpRows / 4;
  static constexpr int kMembers = kMembers_, kAhead = kAhead_, kBlocksAtOnce = kBlocksAtOnce_;
  static constexpr int kThreads = kQueries * kRows / (kOwnQueries * kOwnRows);
};

template <class Shape>
class TileProduct {
 public:
  using OfQueries = QuerySlice<Shape::kQueries, Shape::kMembers>;
  using OfRows = RowSlice<Shape::kRows, Shape::kMembers>;
  struct Slices {
    OfQueries queries[Shape::kAhead];
    OfRows rows[Shape::kAhead];
  };
  using Sums = double[Shape::kOwnQueries][Shape::kOwnRows];
  using Queries = SideLoader<Shape, Shape::kQueries, true>;
  using RowLoader = SideLoader<Shape, Shape::kRows, false>;
  static constexpr int kWarpsAcross = Shape::kRows / Shape::kWarpRows;

  // The lines of a thread's sums.
  static SS_DEVICE int own_query(int i) {
    return threadIdx.x / 32 / kWarpsAcross * Shape::kWarpQueries + threadIdx.x % 32 / 4 * 2 + i / 2 * 16 + i % 2;
  }
  static SS_DEVICE int warp_row() { return threadIdx.x / 32 % kWarpsAcross * Shape::kWarpRows; }
  static SS_DEVICE int own_row(int j) { return warp_row() + threadIdx.x % 4 * 2 + j / 2 * 8 + j % 2; }

  // Adds up products, or squared differences. It ends at a barrier, so `slices` is then free.
  template <bool kDifferences>
  static SS_DEVICE void multiply(Queries& queries, RowLoader& rows, int dim, Slices& slices, Sums& sums) {
    constexpr int kDepth = 4 * Shape::kMembers;
    for (int first = -Shape::kAhead * kDepth, left; (left = dim - first) > 0; first += Shape::kAhead * kDepth) {
      if (first >= 0) queries.put(left, slices.queries), rows.put(left, slices.rows);
      if (left > Shape::kAhead * kDepth)
        queries.fetch(first + Shape::kAhead * kDepth), rows.fetch(first + Shape::kAhead * kDepth);
      if (first < 0) continue;
      __syncthreads();
      SS_UNROLL for (int i = 0; i < Shape::kAhead; ++i) {
        if (left > i * kDepth) add<kDifferences>(slices.queries[i], slices.rows[i], left - i * kDepth, sums);
      }
      __syncthreads();
    }
  }

 private:
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  static SS_DEVICE void add_on_tensor_cores(OfQueries& queries, OfRows& rows, Sums& sums) {
    SS_UNROLL for (int step = 0; step < Shape::kMembers / 2; ++step) {
      const unsigned member = step / 2 * 4 + threadIdx.x % 4, half = step % 2;
      TwoDoubles q[Shape::kOwnQueries];
      SS_UNROLL for (int i = 0; i < Shape::kOwnQueries; ++i) q[i] =
          queries.at(own_query(0) / 2 + i / 2 * 8, member, 2 * half + i % 2);
      SS_UNROLL for (int r = 0; r < Shape::kOwnRows; r += 2) {
        const TwoDoubles x = rows.at(warp_row() + threadIdx.x % 32 / 4 + 4 * r, member, half);
        // Each step of the instruction is a fused multiply-add, rounded to nearest.
        SS_UNROLL for (int i = 0; i < Shape::kOwnQueries; i += 2) {
          asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
              "{%0, %1, %2, %3};"
              : "+d"(sums[i][r]), "+d"(sums[i][r + 1]), "+d"(sums[i + 1][r]), "+d"(sums[i + 1][r + 1])
              : "d"(q[i].v[0]), "d"(q[i].v[1]), "d"(q[i + 1].v[0]), "d"(q[i + 1].v[1]), "d"(x.v[0]), "d"(x.v[1]));
        }
      }
    }
  }
#endif

  // The lines have `left` more elements, from this slice on.
  template <bool kDifferences>
  static SS_DEVICE void add(OfQueries& queries, OfRows& rows, int left, Sums& sums) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    if (!kDifferences) return add_on_tensor_cores(queries, rows, sums);
#endif
    // Neighbours take the elements in different orders, since their rows are in the same banks.
    const unsigned turn = left >= 4 * Shape::kMembers ? threadIdx.x % 4 : 0;
    SS_UNROLL_BY(1) for (int j = 0; 2 * j < lesser(left, 4 * Shape::kMembers); ++j) {
      TwoDoubles q[Shape::kOwnQueries];
      SS_UNROLL for (int i = 0; i < Shape::kOwnQueries; ++i) q[i] =
          queries.at(own_query(0) / 2 + i / 2 * 8, j / 2 ^ turn, j % 2 * 2 + i % 2);
      SS_UNROLL for (int r = 0; r < Shape::kOwnRows; ++r) {
        const TwoDoubles x = rows.at(own_row(r), j / 2 ^ turn, j % 2);
        SS_UNROLL for (int i = 0; i < 2 * Shape::kOwnQueries; ++i) {
          const double a = q[i / 4 * 2 + i % 2].v[i / 2 % 2], b = x.v[i % 2];
          sums[i / 2][r] = kDifferences ? fma(a - b, a - b, sums[i / 2][r]) : fma(a, b, sums[i / 2][r]);
        }
      }
    }
  }
};

}  // namespace simsearch::gpu
