// `cuda-int8-mma`: the sketch scan on mma.sync (Ampere and later), 128 queries by 128 rows a block, fed by cp.async.
//
// An exact integer sum does not care in what order its terms come. So each lane takes sixteen adjacent bytes of a row
// in one load and feeds two instructions with them, with no ldmatrix, swizzle or bank conflict.
#include "../gpu/select.h"
#include "ptx.h"
#include "scans.h"

namespace simsearch::gpu {
namespace {

constexpr int kSide = 128, kChunks = 4;  // a slice is kChunks x 16 bytes of each row
[[maybe_unused]] constexpr int kDepth = 3;

struct Slice {
  Four<int> queries[kSide][kChunks], rows[kSide][kChunks];
};

__global__ void __launch_bounds__(kBlock, 2) mma_kernel(Batch batch, Segment segment, Stage stage) {
#if __CUDA_ARCH__ >= 800
  __shared__ Slice slices[kDepth];
  constexpr int kParts = kTileRows / kSide;
  const int groups = int(ceil_div(batch.count, kSide));
  const int first_query = blockIdx.x % groups * kSide, part = blockIdx.x / groups;
  const int first_row = stage.first_row(part / kParts) + part % kParts * kSide;
  if (first_row >= segment.count) return;

  const int pitch = int(batch.pitch), steps = int(ceil_div(pitch, 16 * kChunks));
  const int chunk = threadIdx.x % kChunks;
  const auto fetch = [&](int step) {
    const int offset = (step * kChunks + chunk) * 16;
    const bool real = offset < pitch;
    Slice& slice = slices[step % kDepth];
    SS_UNROLL for (int i = 0; i < kSide; i += kBlock / kChunks) {
      if (step >= steps) break;
      const int line = i + threadIdx.x / kChunks;
      const int64_t query = lesser(first_query + line, batch.count - 1),
                    row = lesser(first_row + line, segment.count - 1);
      ptx::copy_async(&slice.queries[line][chunk], batch.codes + query * pitch + (real ? offset : 0),
                      real && first_query + line < batch.count);
      ptx::copy_async(&slice.rows[line][chunk], segment.sketch.codes_of(row) + (real ? offset : 0), real);
    }
    ptx::commit_copies();
  };

  // A warp has 32 queries and 64 rows.
  const int warp = threadIdx.x / 32, line = lane() / 4;
  const int warp_query = warp / 2 * 32, warp_row = warp % 2 * 64;
  const bool idle = first_query + warp_query >= batch.count;
  int sums[2][8][4] = {};
  for (int step = 0; step < kDepth - 1; ++step) fetch(step);
  for (int step = 0; step < steps; ++step) {
    ptx::wait_for_copies<kDepth - 2>();
    __syncthreads();
    fetch(step + kDepth - 1);
    if (idle) continue;
    const Slice& slice = slices[step % kDepth];
    Four<int> a[4];
    SS_UNROLL for (int i = 0; i < 4; ++i) a[i] = slice.queries[warp_query + 8 * i + line][chunk];
    SS_UNROLL for (int n = 0; n < 8; ++n) {
      const Four<int> b = slice.rows[warp_row + 8 * n + line][chunk];
      SS_UNROLL for (int w = 0; w < 4; w += 2) {
        SS_UNROLL for (int m = 0; m < 2; ++m) {
          const Four<int>&top = a[2 * m], &bottom = a[2 * m + 1];
          ptx::mma(sums[m][n], top.v[w], bottom.v[w], top.v[w + 1], bottom.v[w + 1], b.v[w], b.v[w + 1]);
        }
      }
    }
  }

  RowTerms* terms = reinterpret_cast<RowTerms*>(&slices[steps % kDepth]);  // a slice that no warp still reads
  if (threadIdx.x < kSide) terms[threadIdx.x] = segment.sketch_terms(first_row + threadIdx.x);
  __syncthreads();
  if (idle) return;
  const auto column = [&](int j) { return warp_row + j / 2 * 8 + 2 * chunk + j % 2; };
  SS_UNROLL for (int part = 0; part < 4; ++part) {  // the bounds of more pairs at once would not fit the registers
    const int m = part / 2, first = part % 2 * 8;
    select<2, 8>(
        batch, [&](int i) { return first_query + warp_query + 16 * m + 8 * i + line; },
        [&](int j) { return first_row + column(first + j); }, [&](int j) { return terms[column(first + j)]; },
        [&](int i, int j) { return sums[m][(first + j) / 2][2 * i + j % 2]; });
  }
#endif
}

}  // namespace

bool has_mma() { return has_body(mma_kernel); }

void mma_scan(const ScanWork& work) {
  const int64_t blocks = int64_t(work.stage.tiles) * (kTileRows / kSide) * ceil_div(work.batch.count, kSide);
  launch(mma_kernel, blocks, kBlock, work.call.stream, work.batch, work.segment, work.stage);
}

}  // namespace simsearch::gpu
