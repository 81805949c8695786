// The scan for few queries, bound by memory: eight lanes share a row, so a wave of any width reads whole 128-byte
// lines, and each keeps loads of four rows in flight. Rows that the filter leaves out are not read.
#pragma once

#include "kernels.h"
#include "operands.h"

namespace simsearch::gpu {

constexpr int kRowLanes = 8, kRowsPerLane = 4;
constexpr int kRowScanRows = kBlock / kRowLanes * kRowsPerLane, kRowScanParts = kTileRows / kRowScanRows;

// What one lane holds after its block has multiplied kRowScanRows rows by kQueries queries.
template <class Operands, int kQueries>
struct RowProducts {
  int first_query, row;
  RowTerms terms;  // `never_survives` in the lanes that hold no row
  typename Operands::Word products[kQueries];
};

// Blocks that read the same rows are neighbours, so all but one find them in the cache. place(part, team) is the first
// row of one team of lanes, in the blocks' part-th share of the rows.
template <class Operands, int kQueries, class Place>
SS_DEVICE RowProducts<Operands, kQueries> multiply_rows(const Batch& batch, const Segment& segment, Place place) {
  using Word = typename Operands::Word;
  const int groups = int(ceil_div(batch.count, kQueries)), member = threadIdx.x % kRowLanes;
  const int first_query = blockIdx.x % groups * kQueries,
            first_row = place(blockIdx.x / groups, threadIdx.x / kRowLanes);
  RowProducts<Operands, kQueries> own{first_query, first_row + member % kRowsPerLane, never_survives(), {}};
  const RowTerms stored = Operands::stored_terms(segment, own.row);

  // A row that is left out is replaced by one that is already in the cache.
  const char* rows[kRowsPerLane];
  bool any = false;
  SS_UNROLL for (int r = 0; r < kRowsPerLane; ++r) {
    const bool admitted = segment.admits(first_row + r);
    rows[r] = Operands::row(batch, segment, admitted ? first_row + r : 0);
    any |= admitted;
  }
  if (!ballot(any)) return own;
  const Four<Word>* queries[kQueries];
  SS_UNROLL for (int i = 0; i < kQueries; ++i) queries[i] =
      Operands::query(batch, lesser(first_query + i, batch.count - 1));

  Word sums[kQueries][kRowsPerLane] = {};
  float squares[kRowsPerLane] = {};
  const int chunks = Operands::chunks(batch);
  SS_UNROLL_BY(2) for (int chunk = member; chunk < chunks; chunk += kRowLanes) {
    Four<Word> x[kRowsPerLane];
    SS_UNROLL for (int r = 0; r < kRowsPerLane; ++r) x[r] = Operands::load(segment, rows[r], chunk);
    SS_UNROLL for (int r = 0; r < kRowsPerLane; ++r) squares[r] = Operands::add_square(squares[r], x[r]);
    SS_UNROLL for (int i = 0; i < kQueries; ++i) {
      const Four<Word> q = queries[i][chunk];
      SS_UNROLL for (int r = 0; r < kRowsPerLane; ++r) {
        SS_UNROLL for (int w = 0; w < 4; ++w) sums[i][r] = Operands::add(sums[i][r], q.v[w], x[r].v[w]);
      }
    }
  }

  float own_square = 0;
  SS_UNROLL for (int r = 0; r < kRowsPerLane; ++r) {
    const float square = Operands::template total_square<kRowLanes>(squares[r]);
    if (r == member) own_square = square;
    SS_UNROLL for (int i = 0; i < kQueries; ++i) {
      const Word sum = lane_sum<kRowLanes>(sums[i][r]);
      if (r == member) own.products[i] = sum;
    }
  }
  if (member < kRowsPerLane) own.terms = Operands::terms(batch, stored, own_square);
  return own;
}

template <class Operands, int kQueries>
__global__ void __launch_bounds__(kBlock) row_scan_kernel(Batch batch, Segment segment, Stage stage) {
  const auto own = multiply_rows<Operands, kQueries>(batch, segment, [&](int part, int team) {
    return stage.first_row(part / kRowScanParts) + part % kRowScanParts * kRowScanRows + team * kRowsPerLane;
  });
  if (own.terms.constant == -kInfinity) return;
  Operands::template select<kQueries, 1>(
      batch, [&](int i) { return own.first_query + i; }, [&](int) { return own.row; }, [&](int) { return own.terms; },
      [&](int i, int) { return own.products[i]; });
}

constexpr int kRowScanQueries = 4;  // for a block, unless there is only one

template <class Operands>
void row_scan(const ScanWork& work) {
  launch(work.batch.count == 1 ? row_scan_kernel<Operands, 1> : row_scan_kernel<Operands, kRowScanQueries>,
         int64_t(work.stage.tiles) * kRowScanParts * ceil_div(work.batch.count, kRowScanQueries), kBlock,
         work.call.stream, work.batch, work.segment, work.stage);
}

}  // namespace simsearch::gpu
