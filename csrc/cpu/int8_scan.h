// The loops of a sketch scan, around one instruction set's byte products.
//
// Dot::add(sums, codes, queries) adds to each 32-bit lane the products of four unsigned codes with four signed ones.
// Dot::kRemovesOffset says that it takes kCodeOffset out itself.
#pragma once

#include "select.h"

namespace simsearch::cpu {
namespace {

// Far enough ahead to cover the latency of memory, in rows.
SS_INLINE int prefetch_distance(const Scan& scan) {
  return int(lesser<int64_t>(32, round_up(4096 / scan.query_bytes + 1, 4)));
}

// Few queries: four rows at a time, each summed along its length. Bound by memory.
template <class Dot>
SS_INLINE void scan_codes_by_row(const Scan& scan) {
  const int ahead = prefetch_distance(scan);
  for (int row = 0; row < scan.rows; row += 4) {
    const char* const* x = scan.row + row;
    for (int query = 0; query < scan.end_query; ++query) {
      const char* q = scan.queries + query * scan.query_bytes;
      Words sums[4] = {};
      for (int64_t j = 0; j < scan.query_bytes; j += 64) {
        SS_UNROLL for (int r = 0; r < 4; ++r) {
          __builtin_prefetch(x[r + ahead] + j);
          SS_UNROLL for (int i = 0; i < 64; i += sizeof(Words)) {
            sums[r] = Dot::add(sums[r], load<Words>(x[r] + j + i), load<Words>(q + j + i));
          }
        }
      }
      const Words4 total = sum_each(sums) + uint32_t(Dot::kRemovesOffset ? 0 : scan.bias[query]);
      select_rows(scan, query, row, __builtin_convertvector(Ints4(total), Floats4));
    }
  }
}

// The first panel to meet a block finds it in memory, and fetches the rows that come next.
SS_INLINE void prefetch_rows(const Scan& scan, int row, int rows) {
  for (int r = row; r < row + rows; ++r) {
    for (int64_t j = 0; j < scan.dim; j += 64) __builtin_prefetch(scan.row[r] + j, 0, 2);
  }
}

// Many queries: four bytes of a row are broadcast against kVectors vectors of queries, kRows rows at a time.
template <class Dot, int kRows, int kVectors>
SS_INLINE void scan_codes_by_panel(const Scan& scan) {
  for (int query = scan.first_query; query < scan.end_query; query += kVectors * kLanes) {
    for (int row = 0; row < scan.rows; row += kRows) {
      if (query == 0) prefetch_rows(scan, row + kRows, kRows);
      const char* q = scan.queries + query * scan.query_bytes;
      Words sums[kVectors][kRows];
      SS_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Words start = Dot::kRemovesOffset ? Words{} : load<Words>(scan.bias + query + v * kLanes);
        SS_UNROLL for (int r = 0; r < kRows; ++r) sums[v][r] = start;
      }
      for (int64_t j = 0; j < scan.dim; j += 4, q += kVectors * sizeof(Words)) {
        SS_UNROLL for (int r = 0; r < kRows; ++r) {
          const Words codes = Words{} + load<uint32_t>(scan.row[row + r] + j);
          SS_UNROLL for (int v = 0; v < kVectors; ++v) {
            sums[v][r] = Dot::add(sums[v][r], codes, load<Words>(q + v * sizeof(Words)));
          }
        }
      }
      SS_UNROLL for (int v = 0; v < kVectors; ++v) {
        select_queries<kRows>(scan, query + v * kLanes, row, [&](int r) { return to_floats(sums[v][r]); });
      }
    }
  }
}

}  // namespace
}  // namespace simsearch::cpu
