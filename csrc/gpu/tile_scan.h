// The scan for many queries without matrix instructions: 128 queries by 128 rows in shared memory, 8 by 8 sums in each
// thread's registers, and the next slice loaded while this one is multiplied.
#pragma once

#include "row_scan.h"

namespace simsearch::gpu {

constexpr int kTileSide = 128;

template <class Operands>
__global__ void __launch_bounds__(kBlock, 2) tile_scan_kernel(Batch batch, Segment segment, Stage stage) {
  using Word = typename Operands::Word;
  constexpr int kParts = kTileRows / kTileSide, kSlice = 8;  // words
  // Transposed, and padded so that the two threads of a row store to different banks.
  __shared__ Four<Word> query_tile[2][kSlice][kTileSide / 4 + 1], row_tile[2][kSlice][kTileSide / 4 + 1];
  __shared__ RowTerms terms[kTileSide];

  const int groups = int(ceil_div(batch.count, kTileSide));
  const int first_query = blockIdx.x % groups * kTileSide, part = blockIdx.x / groups;
  const int first_row = stage.first_row(part / kParts) + part % kParts * kTileSide;
  if (first_row >= segment.count) return;

  // Two threads load each row and each query.
  const int line = threadIdx.x / 2, half = threadIdx.x % 2, chunks = Operands::chunks(batch);
  const char* row = Operands::row(segment, lesser(first_row + line, segment.count - 1));
  const Four<Word>* query = Operands::query(batch, lesser(first_query + line, batch.count - 1));
  Four<Word> x, q;
  const auto fetch = [&](int chunk) {
    x = chunk < chunks ? Operands::load(segment, row, chunk) : Four<Word>{};
    q = chunk < chunks ? query[chunk] : Four<Word>{};
  };

  // A thread's eight are two runs of four, half a tile apart.
  const int across = threadIdx.x % 16, down = threadIdx.x / 16;
  Word sums[8][8] = {};
  float square = 0;
  fetch(half);
  for (int chunk = 0, side = 0; chunk < chunks; chunk += 2, side ^= 1) {
    square = Operands::add_square(square, x);
    SS_UNROLL for (int w = 0; w < 4; ++w) {
      row_tile[side][4 * half + w][line / 4].v[line % 4] = x.v[w];
      query_tile[side][4 * half + w][line / 4].v[line % 4] = q.v[w];
    }
    __syncthreads();
    fetch(chunk + 2 + half);
    SS_UNROLL for (int w = 0; w < kSlice; ++w) {
      const Four<Word> a[2] = {query_tile[side][w][down], query_tile[side][w][16 + down]};
      const Four<Word> b[2] = {row_tile[side][w][across], row_tile[side][w][16 + across]};
      SS_UNROLL for (int i = 0; i < 8; ++i) {
        SS_UNROLL for (int j = 0; j < 8; ++j) sums[i][j] =
            Operands::add(sums[i][j], a[i / 4].v[i % 4], b[j / 4].v[j % 4]);
      }
    }
  }

  square = Operands::template total_square<2>(square);
  if (half == 0) terms[line] = Operands::terms(batch, Operands::stored_terms(segment, first_row + line), square);
  __syncthreads();
  const auto column = [&](int j) { return j / 4 * 64 + 4 * across + j % 4; };
  SS_UNROLL for (int i = 0; i < 8; ++i) {
    Operands::template select<1, 8>(
        batch, [&](int) { return first_query + i / 4 * 64 + 4 * down + i % 4; },
        [&](int j) { return first_row + column(j); }, [&](int j) { return terms[column(j)]; },
        [&](int, int j) { return sums[i][j]; });
  }
}

// Whichever of the two portable scans suits the number of queries.
template <class Operands>
void portable_scan(const ScanWork& work) {
  if (work.batch.count <= 32) return row_scan<Operands>(work);
  const int64_t blocks = int64_t(work.stage.tiles) * (kTileRows / kTileSide) * ceil_div(work.batch.count, kTileSide);
  launch(tile_scan_kernel<Operands>, blocks, kBlock, work.call.stream, work.batch, work.segment, work.stage);
}

}  // namespace simsearch::gpu
