// The scan for few queries, bound by memory: eight lanes share a row, so a wave of any width reads whole 128-byte
// lines, and each keeps loads of four rows in flight. Rows that the filter leaves out are not read.
#pragma once

#include "chain.h"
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

// Blocks that read the same rows are neighbours, so all but one find them in the cache. place(part, i) is the i-th of
// the kRowScanRows rows in the blocks' part-th share.
template <class Operands, int kQueries, class Place>
SS_DEVICE RowProducts<Operands, kQueries> multiply_rows(const Batch& batch, const Segment& segment, Place place) {
  using Word = typename Operands::Word;
  const int groups = (batch.count + kQueries - 1) / kQueries, member = threadIdx.x % kRowLanes;
  const int row = place(blockIdx.x / groups, threadIdx.x / kRowLanes * kRowsPerLane + member % kRowsPerLane);
  RowProducts<Operands, kQueries> own{int(blockIdx.x % groups) * kQueries, row, never_survives(), {}};
  const bool admitted = segment.admits(row);
  if (!ballot(admitted)) return own;
  const RowTerms stored = Operands::stored_terms(segment, row);

  // A row that is left out is replaced by one that is already in the cache.
  const char* rows[kRowsPerLane];
  SS_UNROLL for (int r = 0; r < kRowsPerLane; ++r) {
    rows[r] = Operands::row(segment, shuffle(admitted ? row : 0, lane() - member + r));
  }
  const Four<Word>* queries[kQueries];
  SS_UNROLL for (int i = 0; i < kQueries; ++i) queries[i] =
      Operands::query(batch, lesser(own.first_query + i, batch.count - 1));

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

// The n-th row of a tile that the mask admits, or a row past the end. Dealing only those keeps every load useful.
SS_DEVICE int nth_admitted(const Segment& segment, int first_row, int n) {
  if (!segment.mask || segment.first_slot % 32) return first_row + n;
  const uint32_t* words = segment.mask + (segment.first_slot + first_row) / 32;
  uint32_t word = 0;
  int row = segment.count;
  SS_UNROLL for (int w = 0; w < kTileRows / 32; ++w) {
    const uint32_t bits = first_row + 32 * w < segment.count ? words[w] : 0;
    if (word) continue;
    if (n < __popcll(bits)) {
      word = bits, row = first_row + 32 * w;
    } else {
      n -= __popcll(bits);
    }
  }
  SS_UNROLL for (int half = 16; half; half /= 2) {
    const int below = __popcll(word & ((1u << half) - 1));
    if (n >= below) n -= below, word >>= half, row += half;
  }
  return row;
}

template <class Operands, int kQueries>
__global__ void __launch_bounds__(kBlock) row_scan_kernel(Chain chain, Batch batch, Segment segment, Stage stage) {
  chain.wait();
  const auto own = multiply_rows<Operands, kQueries>(batch, segment, [&](int part, int i) {
    return nth_admitted(segment, stage.first_row(part / kRowScanParts), part % kRowScanParts * kRowScanRows + i);
  });
  if (own.terms.constant == -kInfinity) return;
  Operands::template select<kQueries, 1>(
      batch, [&](int i) { return own.first_query + i; }, [&](int) { return own.row; }, [&](int) { return own.terms; },
      [&](int i, int) { return own.products[i]; });
}

constexpr int kRowScanQueries = 4;  // for a block, unless there is only one

template <class Operands>
void row_scan(const ScanWork& work) {
  launch_chained(work.call,
                 work.batch.count == 1 ? row_scan_kernel<Operands, 1> : row_scan_kernel<Operands, kRowScanQueries>,
                 int64_t(work.stage.tiles) * kRowScanParts * ceil_div(work.batch.count, kRowScanQueries), kBlock, 0,
                 work.batch, work.segment, work.stage);
}

}  // namespace simsearch::gpu
