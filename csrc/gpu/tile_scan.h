// The scan for many queries without matrix instructions: a tile of queries and one of rows in shared memory, up to 8 by
// 8 sums in each thread's registers, and the next slice loaded while this one is multiplied.
#pragma once

#include "row_scan.h"

namespace simsearch::gpu {

// A slice has kChunks x 4 words of each row and query. A thread has kOwnQueries x kOwnRows sums.
template <int kQueries_, int kRows_, int kChunks_, int kOwnRows_ = 8>
struct TileShape {
  static constexpr int kQueries = kQueries_, kRows = kRows_, kChunks = kChunks_, kOwnRows = kOwnRows_;
  static constexpr int kAcross = kRows / kOwnRows, kDown = kBlock / kAcross, kOwnQueries = kQueries / kDown;
  static constexpr int kBlocksAtOnce = kOwnRows < 8 ? 4 : 2;
};

using FlatTile = TileShape<32, 256, 4>;  // for few queries
using SquareTile = TileShape<128, 128, 2>;
// For work that would leave those mostly empty, or too few to fill the card. It loads more for each product.
using SmallTile = TileShape<32, 32, 8, 2>;
constexpr double kSmallTileCost = 2.5;

// The rows or the queries of two slices. They are transposed, and padded so that the threads of one store to different
// banks.
template <class Word, int kCount, int kChunks, int kOwn>
struct TileSide {
  static constexpr int kRun = 16 / sizeof(Word) < kOwn ? 16 / sizeof(Word) : kOwn;  // read at once
  static constexpr int kLines = kBlock / kChunks, kPasses = (kCount + kLines - 1) / kLines;

  struct alignas(kRun * sizeof(Word)) Run {
    Word v[kRun];
  } runs[2][4 * kChunks][kCount / kRun + 128 / kChunks / (kRun * sizeof(Word))];

  // kChunks threads load each.
  static SS_DEVICE int loaded(int pass) { return pass * kLines + threadIdx.x / kChunks; }
  static SS_DEVICE bool loads() { return kCount >= kLines || loaded(0) < kCount; }

  SS_DEVICE void put(int side, const Four<Word> (&chunks)[kPasses]) {
    if (!loads()) return;
    SS_UNROLL for (int i = 0; i < 4 * kPasses; ++i) {
      const int at = loaded(i / 4);
      runs[side][i % 4 * kChunks + threadIdx.x % kChunks][at / kRun].v[at % kRun] = chunks[i / 4].v[i % 4];
    }
  }

  // The i-th of a thread's own, where kSharers threads take turns with runs.
  template <int kSharers>
  static SS_DEVICE int owned(int sharer, int i) {
    return (i / kRun * kSharers + sharer) * kRun + i % kRun;
  }

  template <int kSharers>
  SS_DEVICE void get(int side, int w, int sharer, Word (&own)[kCount / kSharers]) const {
    SS_UNROLL for (int r = 0; r < kCount / kSharers / kRun; ++r) {
      const Run run = runs[side][w][r * kSharers + sharer];
      SS_UNROLL for (int i = 0; i < kRun; ++i) own[r * kRun + i] = run.v[i];
    }
  }
};

template <class Operands, class Tile>
__global__ void __launch_bounds__(kBlock, Tile::kBlocksAtOnce)
    tile_scan_kernel(Batch batch, Segment segment, Stage stage) {
  using Word = typename Operands::Word;
  using Chunk = Four<Word>;
  using QuerySide = TileSide<Word, Tile::kQueries, Tile::kChunks, Tile::kOwnQueries>;
  using RowSide = TileSide<Word, Tile::kRows, Tile::kChunks, Tile::kOwnRows>;
  __shared__ QuerySide query_tile;
  __shared__ RowSide row_tile;
  __shared__ typename Operands::Terms terms[Tile::kRows];

  constexpr int kParts = kTileRows / Tile::kRows;
  const int groups = int(ceil_div(batch.count, Tile::kQueries));
  const int first_query = blockIdx.x % groups * Tile::kQueries, part = blockIdx.x / groups;
  const int first_row = stage.first_row(part / kParts) + part % kParts * Tile::kRows;
  if (first_row >= segment.count) return;

  const int member = threadIdx.x % Tile::kChunks, chunks = Operands::chunks(batch);
  const char* rows[RowSide::kPasses];
  const Chunk* queries[QuerySide::kPasses];
  SS_UNROLL for (int p = 0; p < RowSide::kPasses; ++p) rows[p] =
      Operands::row(segment, lesser(first_row + RowSide::loaded(p), segment.count - 1));
  SS_UNROLL for (int p = 0; p < QuerySide::kPasses; ++p) queries[p] =
      Operands::query(batch, lesser(first_query + QuerySide::loaded(p), batch.count - 1));
  Chunk x[RowSide::kPasses], q[QuerySide::kPasses];
  const auto fetch = [&](int chunk) {
    SS_UNROLL for (int p = 0; p < QuerySide::kPasses; ++p) q[p] =
        chunk < chunks && QuerySide::loads() ? queries[p][chunk] : Chunk{};
    Operands::load_each(segment, rows, chunk, chunk < chunks && RowSide::loads(), x);
  };
  fetch(member);
  if (stage.begin > 0 && all_given_up<Tile::kQueries>(batch, first_query)) return;

  // Shared memory serves twice as many lanes at once where neighbours, or neighbours but one, read the same run.
  constexpr int kAbreast = 8, kWarpsAcross = Tile::kAcross / kAbreast;
  const int warp = threadIdx.x / 32, within = threadIdx.x % 32;
  const int across = warp % kWarpsAcross * kAbreast + within / 2 % kAbreast;
  const int down = warp / kWarpsAcross * (32 / kAbreast) + within / (2 * kAbreast) * 2 + within % 2;
  Word sums[Tile::kOwnQueries][Tile::kOwnRows] = {};
  typename Operands::Square squares[RowSide::kPasses] = {};
  for (int chunk = 0, side = 0; chunk < chunks; chunk += Tile::kChunks, side ^= 1) {
    SS_UNROLL for (int p = 0; p < RowSide::kPasses; ++p) squares[p] = Operands::add_square(squares[p], x[p]);
    row_tile.put(side, x);
    query_tile.put(side, q);
    __syncthreads();
    fetch(chunk + Tile::kChunks + member);
    SS_UNROLL for (int w = 0; w < 4 * Tile::kChunks; ++w) {
      Word a[Tile::kOwnQueries], b[Tile::kOwnRows];
      query_tile.template get<Tile::kDown>(side, w, down, a);
      row_tile.template get<Tile::kAcross>(side, w, across, b);
      SS_UNROLL for (int i = 0; i < Tile::kOwnQueries; ++i) {
        SS_UNROLL for (int j = 0; j < Tile::kOwnRows; ++j) sums[i][j] = Operands::add(sums[i][j], a[i], b[j]);
      }
    }
  }

  SS_UNROLL for (int p = 0; p < RowSide::kPasses; ++p) {
    const auto square = Operands::template total_square<Tile::kChunks>(squares[p]);
    const int at = RowSide::loaded(p), row = first_row + at;
    if (member == 0 && RowSide::loads())
      terms[at] = Operands::terms(batch, segment, row, Operands::stored_terms(segment, row), square);
  }
  __syncthreads();
  const auto column = [&](int j) { return RowSide::template owned<Tile::kAcross>(across, j); };
  SS_UNROLL for (int i = 0; i < Tile::kOwnQueries; ++i) {
    Operands::template select<1, Tile::kOwnRows, 2 * (kAbreast - 1)>(
        batch, segment, [&](int) { return first_query + QuerySide::template owned<Tile::kDown>(down, i); },
        [&](int j) { return first_row + column(j); }, [&](int j) { return terms[column(j)]; },
        [&](int, int j) { return sums[i][j]; });
  }
}

template <class Tile>
int64_t count_tiles(const ScanWork& work) {
  return ceil_div(work.rows(), Tile::kRows) * ceil_div(work.batch.count, Tile::kQueries);
}

// In these tiles, or in small ones if the busiest multiprocessor would be done sooner.
template <class Operands, class Tile>
void tile_scan(const ScanWork& work) {
  const int64_t all = work.call.workspace.info.multiprocessors;
  const int64_t large = count_tiles<Tile>(work), small = count_tiles<SmallTile>(work);
  // One large tile cannot keep a multiprocessor busy.
  const bool by_small = kSmallTileCost * ceil_div(small, all) * SmallTile::kQueries * SmallTile::kRows <
                        greater<double>(ceil_div(large, all), 1.5) * Tile::kQueries * Tile::kRows;
  launch(by_small ? tile_scan_kernel<Operands, SmallTile> : tile_scan_kernel<Operands, Tile>, by_small ? small : large,
         kBlock, work.call.stream, work.batch, work.segment, work.stage);
}

// Whichever of the portable scans suits the numbers of queries and rows.
template <class Operands>
void portable_scan(const ScanWork& work) {
  if (try_row_scan<Operands>(work)) return;
  work.batch.count <= 3 * SquareTile::kQueries / 4 ? tile_scan<Operands, FlatTile>(work)
                                                   : tile_scan<Operands, SquareTile>(work);
}

}  // namespace simsearch::gpu
