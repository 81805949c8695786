// The scan for few queries, bound by memory: eight lanes share a row, so a wave of any width reads whole 128-byte
// lines, and each keeps loads of four rows in flight. Rows that the filter leaves out are not read.
// A small stage of long rows is bound by latency instead, and has more lanes share a row.
#pragma once

#include "chain.h"
#include "kernels.h"
#include "operands.h"

namespace simsearch::gpu {

constexpr int kRowLanes = 8, kRowsPerLane = 4;
template <int kLanes>
constexpr int kBlockRows = kBlock / kLanes * kRowsPerLane;

// What one lane holds after its block has multiplied its rows by kQueries queries.
template <class Operands, int kQueries>
struct RowProducts {
  int first_query, row;
  typename Operands::Terms terms;  // of a row that never survives, in the lanes that hold none
  typename Operands::Word products[kQueries];
};

// Blocks that read the same rows are neighbours, so all but one find them in the cache. place(part, i) is the i-th of
// the rows in the blocks' part-th share.
template <class Operands, int kQueries, int kLanes, class Place>
SS_DEVICE RowProducts<Operands, kQueries> multiply_rows(const Batch& batch, const Segment& segment, Place place) {
  using Word = typename Operands::Word;
  using Chunk = Four<typename Operands::Stored>;
  using Square = typename Operands::Square;
  const int groups = (batch.count + kQueries - 1) / kQueries, member = threadIdx.x % kLanes;
  const int row = place(blockIdx.x / groups, threadIdx.x / kLanes * kRowsPerLane + member % kRowsPerLane);
  RowProducts<Operands, kQueries> own{
      int(blockIdx.x % groups) * kQueries, row, Operands::terms(batch, segment, row, never_survives(), {}), {}};
  const bool admitted = segment.admits(row);
  if (!ballot(admitted)) return own;
  const RowTerms stored = Operands::stored_terms(segment, row);

  // A row that is left out is replaced by one that is already in the cache.
  const char* rows[kRowsPerLane];
  SS_UNROLL for (int r = 0; r < kRowsPerLane; ++r) {
    rows[r] = Operands::row(segment, shuffle(admitted ? row : 0, lane() - member + r));
  }
  const Chunk* queries[kQueries];
  SS_UNROLL for (int i = 0; i < kQueries; ++i) queries[i] =
      Operands::query(batch, lesser(own.first_query + i, batch.count - 1));

  Word sums[kQueries][kRowsPerLane] = {};
  Square squares[kRowsPerLane] = {};
  const int chunks = Operands::chunks(batch);
  SS_UNROLL_BY(2) for (int chunk = member; chunk < chunks; chunk += kLanes) {
    Chunk x[kRowsPerLane];
    Operands::load_each(segment, rows, chunk, true, x);
    SS_UNROLL for (int r = 0; r < kRowsPerLane; ++r) squares[r] = Operands::add_square(squares[r], x[r]);
    SS_UNROLL for (int i = 0; i < kQueries; ++i) {
      const Chunk q = queries[i][chunk];
      SS_UNROLL for (int r = 0; r < kRowsPerLane; ++r) {
        SS_UNROLL for (int w = 0; w < 4; ++w) sums[i][r] = Operands::add(sums[i][r], q.v[w], x[r].v[w]);
      }
    }
  }

  Square own_square{};
  SS_UNROLL for (int r = 0; r < kRowsPerLane; ++r) {
    const Square square = Operands::template total_square<kLanes>(squares[r]);
    if (r == member) own_square = square;
    SS_UNROLL for (int i = 0; i < kQueries; ++i) {
      const Word sum = lane_sum<kLanes>(sums[i][r]);
      if (r == member) own.products[i] = sum;
    }
  }
  if (member < kRowsPerLane) own.terms = Operands::terms(batch, segment, row, stored, own_square);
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

template <class Operands, int kQueries, int kLanes>
__global__ void __launch_bounds__(kBlock) row_scan_kernel(Chain chain, Batch batch, Segment segment, Stage stage) {
  chain.wait();
  constexpr int kParts = kTileRows / kBlockRows<kLanes>;
  const auto own = multiply_rows<Operands, kQueries, kLanes>(batch, segment, [&](int part, int i) {
    return nth_admitted(segment, stage.first_row(part / kParts), part % kParts * kBlockRows<kLanes> + i);
  });
  // One query's scan has no registers to spare for sharing its rare atomics.
  constexpr int kSharers = kQueries > 1 || Operands::kSelectsByWave ? kWave - 1 : 0;
  const bool holds = !is_left_out(own.terms);
  if (kSharers ? !ballot(holds) : !holds) return;
  Operands::template select<kQueries, 1, kSharers>(
      batch, segment, [&](int i) { return own.first_query + i; }, [&](int) { return own.row; },
      [&](int) { return own.terms; }, [&](int i, int) { return own.products[i]; });
}

constexpr int kRowScanQueries = 4;  // for a block, unless there is only one

template <class Operands, int kLanes>
void row_scan(const ScanWork& work) {
  launch_chained(
      work.call,
      work.batch.count == 1 ? row_scan_kernel<Operands, 1, kLanes> : row_scan_kernel<Operands, kRowScanQueries, kLanes>,
      ceil_div(work.rows(), kBlockRows<kLanes>) * ceil_div(work.batch.count, kRowScanQueries), kBlock, 0, work.batch,
      work.segment, work.stage);
}

// Returns false for work that tiles suit better.
template <class Operands>
bool try_row_scan(const ScanWork& work) {
  if (is_bound_by_latency(work.call.workspace.info, work.batch.count, work.rows(), work.batch.dim))
    return row_scan<Operands, 32>(work), true;
  return work.batch.count <= kMostRowScanQueries && (row_scan<Operands, kRowLanes>(work), true);
}

}  // namespace simsearch::gpu
