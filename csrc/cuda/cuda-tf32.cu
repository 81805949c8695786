// `cuda-tf32`: the rounded scan (see bounds.h) on mma.sync, for Ampere and later. It needs no sketch, and its bound is
// a tenth as wide as one's. Rows are rounded on their way to shared memory.
#include "../gpu/kernels.h"
#include "../gpu/operands.h"
#include "ptx.h"
#include "scans.h"

namespace simsearch::gpu {
namespace {

constexpr int kRows = 128, kWarpQueries = 32;

// Few queries are bound by memory, and read whole 128-byte lines of a row at a time.
template <class Reader, int kQueries, int kChunks>
__global__ void __launch_bounds__(kBlock, 2) tf32_kernel(Batch batch, Segment segment, Stage stage) {
#if __CUDA_ARCH__ >= 800
  using Operands = FloatOperands<Reader>;
  __shared__ Four<float> query_tile[2][kQueries][kChunks], row_tile[2][kRows][kChunks];
  __shared__ RowTerms terms[kRows];
  // One chunk of eight neighbouring lines must be in different banks.
  const auto place = [](unsigned line, int chunk) { return chunk ^ line * kChunks / 8 % kChunks; };

  constexpr int kParts = kTileRows / kRows;
  const int groups = int(ceil_div(batch.count, kQueries));
  const int first_query = blockIdx.x % groups * kQueries, part = blockIdx.x / groups;
  const int first_row = stage.first_row(part / kParts) + part % kParts * kRows;
  if (first_row >= segment.count) return;

  constexpr int kLines = kBlock / kChunks, kRowPasses = kRows / kLines, kQueryPasses = kQueries / kLines;
  const int member = threadIdx.x % kChunks, chunks = Operands::chunks(batch);
  const auto loaded = [](int pass) { return pass * kLines + int(threadIdx.x) / kChunks; };
  const char* rows[kRowPasses];
  const Four<float>* queries[kQueryPasses];
  SS_UNROLL for (int p = 0; p < kRowPasses; ++p) rows[p] =
      segment.vector(lesser(first_row + loaded(p), segment.count - 1));
  SS_UNROLL for (int p = 0; p < kQueryPasses; ++p) queries[p] =
      Operands::query(batch, lesser(first_query + loaded(p), batch.count - 1));
  Four<float> x[kRowPasses], q[kQueryPasses];
  const auto fetch = [&](int chunk) {
    SS_UNROLL for (int p = 0; p < kQueryPasses; ++p) q[p] = chunk < chunks ? queries[p][chunk] : Four<float>{};
    Operands::load_each(segment, rows, chunk, chunk < chunks, x);
  };
  fetch(member);
  if (stage.begin > 0 && all_given_up<kQueries>(batch, first_query)) return;

  constexpr int kAcross = kBlock / 32 / (kQueries / kWarpQueries), kTiles = kRows / kAcross / 8;
  const int warp = threadIdx.x / 32, line = lane() / 4, quarter = lane() % 4;
  const int warp_query = warp / kAcross * kWarpQueries, warp_row = warp % kAcross * 8 * kTiles;
  const bool idle = first_query + warp_query >= batch.count;
  float sums[2][kTiles][4] = {}, squares[kRowPasses] = {};
  for (int chunk = 0, side = 0; chunk < chunks; chunk += kChunks, side ^= 1) {
    SS_UNROLL for (int p = 0; p < kRowPasses; ++p) {
      squares[p] = Operands::add_square(squares[p], x[p]);
      row_tile[side][loaded(p)][place(loaded(p), member)] = {
          {rounded(x[p].v[0]), rounded(x[p].v[1]), rounded(x[p].v[2]), rounded(x[p].v[3])}};
    }
    SS_UNROLL for (int p = 0; p < kQueryPasses; ++p) query_tile[side][loaded(p)][place(loaded(p), member)] = q[p];
    __syncthreads();
    fetch(chunk + kChunks + member);
    if (idle) continue;
    SS_UNROLL for (int first = 0; first < kChunks; first += 2) {
      int a[2][4], b[4];
      SS_UNROLL for (int m = 0; m < 2; ++m) ptx::load_matrices(
          a[m], &query_tile[side][warp_query + 16 * m + lane() % 16][place(lane(), first + lane() / 16)]);
      SS_UNROLL for (int n = 0; n < kTiles; n += 2) {
        ptx::load_matrices(
            b, &row_tile[side][warp_row + 8 * (n + lane() / 16) + lane() % 8][place(lane(), first + lane() / 8 % 2)]);
        SS_UNROLL for (int i = 0; i < 4; ++i)
            ptx::mma(sums[i % 2][n + i / 2], a[i % 2], b[i / 2 * 2], b[i / 2 * 2 + 1]);
      }
    }
  }

  SS_UNROLL for (int p = 0; p < kRowPasses; ++p) {
    const float square = lane_sum<kChunks>(squares[p]);
    const int row = first_row + loaded(p);
    if (member == 0)
      terms[loaded(p)] = Operands::terms(batch, segment, row, Operands::stored_terms(segment, row), square);
  }
  __syncthreads();
  if (idle) return;
  const auto column = [&](int j) { return warp_row + j / 2 * 8 + 2 * quarter + j % 2; };
  constexpr int kAtOnce = kTiles < 4 ? 2 * kTiles : 8;  // the bounds of more pairs would not fit the registers
  SS_UNROLL for (int part = 0; part < 4 * kTiles / kAtOnce; ++part) {
    const int m = part % 2, first = part / 2 * kAtOnce;
    select_finite<2, kAtOnce, 3>(
        batch, [&](int i) { return first_query + warp_query + 16 * m + 8 * i + line; },
        [&](int j) { return first_row + column(first + j); }, [&](int j) { return terms[column(first + j)]; },
        [&](int i, int j) { return sums[m][(first + j) / 2][2 * i + j % 2]; });
  }
#endif
}

template <class Reader, int kQueries, int kChunks>
void scan_with(const ScanWork& work) {
  launch(tf32_kernel<Reader, kQueries, kChunks>, ceil_div(work.rows(), kRows) * ceil_div(work.batch.count, kQueries),
         kBlock, work.call.stream, work.batch, work.segment, work.stage);
}

}  // namespace

void tf32_scan(const ScanWork& work) {
  with_reader(work.segment.vectors, [&](auto reader) {
    using Reader = decltype(reader);
    work.batch.count <= 2 * kWarpQueries ? scan_with<Reader, kWarpQueries, 8>(work) : scan_with<Reader, 128, 4>(work);
  });
}

}  // namespace simsearch::gpu
