// The scan for few queries, bound by memory: eight lanes share a row, so a wave of any width reads whole 128-byte
// lines, and each keeps loads of four rows in flight. Rows that the filter leaves out are not read.
#pragma once

#include "kernels.h"
#include "operands.h"

namespace simsearch::gpu {

constexpr int kRowLanes = 8, kRowsPerLane = 4;
constexpr int kRowScanRows = kBlock / kRowLanes * kRowsPerLane;

template <class Operands, int kQueries>
__global__ void __launch_bounds__(kBlock) row_scan_kernel(Batch batch, Segment segment, Stage stage) {
  using Word = typename Operands::Word;
  constexpr int kParts = kTileRows / kRowScanRows;
  // Blocks that read the same rows are neighbours, so all but one find them in the cache.
  const int groups = int(ceil_div(batch.count, kQueries));
  const int first_query = blockIdx.x % groups * kQueries, part = blockIdx.x / groups;
  const int member = threadIdx.x % kRowLanes;
  const int first_row =
      stage.first_row(part / kParts) + part % kParts * kRowScanRows + threadIdx.x / kRowLanes * kRowsPerLane;
  const int own_row = first_row + member % kRowsPerLane;
  const RowTerms stored = Operands::stored_terms(segment, own_row);

  // A row that is left out is replaced by one that is already in the cache.
  const char* rows[kRowsPerLane];
  bool any = false;
  SS_UNROLL for (int r = 0; r < kRowsPerLane; ++r) {
    const bool admitted = segment.admits(first_row + r);
    rows[r] = Operands::row(batch, segment, admitted ? first_row + r : 0);
    any |= admitted;
  }
  if (!ballot(any)) return;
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

  Word own[kQueries] = {};
  float own_square = 0;
  SS_UNROLL for (int r = 0; r < kRowsPerLane; ++r) {
    const float square = Operands::template total_square<kRowLanes>(squares[r]);
    if (r == member) own_square = square;
    SS_UNROLL for (int i = 0; i < kQueries; ++i) {
      const Word sum = lane_sum<kRowLanes>(sums[i][r]);
      if (r == member) own[i] = sum;
    }
  }
  if (member >= kRowsPerLane) return;
  const RowTerms terms = Operands::terms(batch, stored, own_square);
  Operands::template select<kQueries, 1>(
      batch, [&](int i) { return first_query + i; }, [&](int) { return own_row; }, [&](int) { return terms; },
      [&](int i, int) { return own[i]; });
}

template <class Operands>
void row_scan(const ScanWork& work) {
  const int64_t parts = int64_t(work.stage.tiles) * (kTileRows / kRowScanRows);
  const bool one = work.batch.count == 1;
  launch(one ? row_scan_kernel<Operands, 1> : row_scan_kernel<Operands, 4>, parts * ceil_div(work.batch.count, 4),
         kBlock, work.call.stream, work.batch, work.segment, work.stage);
}

}  // namespace simsearch::gpu
