// The loops of a sketch scan, around one instruction set's byte products.
//
// Dot::add(sums, codes, queries) adds to each 32-bit lane the products of four unsigned codes with four signed ones.
// Dot::kRemovesOffset says that it takes kCodeOffset out itself.
#pragma once

#include "../head.h"
#include "select.h"

namespace simsearch::cpu {
namespace {

// Few queries: four rows at a time, each summed along its length. Bound by memory. The hardware keeps up with one
// query over adjacent rows (kStreams); otherwise the rows ahead are fetched here.
template <class Dot, bool kStreams>
SS_INLINE void scan_quarters(const Scan& scan, int query, int first, int end) {
  const int64_t step = scan.quarter(), bytes = scan.query_bytes, ahead = 1536 / bytes + 1;
  const char* const* rows = scan.row;
  const char* q = scan.queries + query * bytes;
  const QueryFactors<Floats4> factors = factors_of(scan, query);
  const Words4 bias = Words4{} + uint32_t(Dot::kRemovesOffset ? 0 : scan.bias[query]);
  for (int64_t row = first; row < end; ++row) {
    Words sums[4] = {};
    int64_t j = 0;
    do {
      SS_UNROLL for (int r = 0; r < 4; ++r) {
        if (!kStreams) __builtin_prefetch(rows[row + r * step + ahead] + j);
        SS_UNROLL for (int i = 0; i < 64; i += sizeof(Words)) {
          sums[r] = Dot::add(sums[r], load<Words>(rows[row + r * step] + j + i), load<Words>(q + j + i));
        }
      }
    } while ((j += 64) < bytes);
    select_rows(scan, factors, query, int(row), int(step),
                __builtin_convertvector(Ints4(sum_each(sums) + bias), Floats4));
  }
}

// Several queries take turns with as many rows as stay in the first-level cache.
template <class Quarters>
SS_INLINE void take_turns(const Scan& scan, Quarters quarters) {
  const int all = scan.quarter(), run = scan.end_query == 1 ? all : int(2048 / scan.query_bytes) + 1;
  for (int first = 0; first < all; first += run) {
    for (int query = scan.first_query; query < scan.end_query; ++query)
      quarters(query, first, lesser(all, first + run));
  }
}

template <class Dot>
SS_INLINE void scan_codes_by_row(const Scan& scan) {
  take_turns(scan, [&](int query, int first, int end) __attribute__((always_inline)) {
    if (scan.adjacent && scan.end_query == 1) {
      scan_quarters<Dot, true>(scan, query, first, end);
    } else {
      scan_quarters<Dot, false>(scan, query, first, end);
    }
  });
}

// The same for a head's high plane. Four bits are multiplied as a number from 0 to 15, so no query can saturate a sum.
template <class Dot>
SS_INLINE void scan_coarse_quarters(const Scan& scan, int query, int first, int end) {
  const int64_t step = scan.quarter(), bytes = scan.dim / 2, ahead = 1024 / bytes + 1;
  const char* const* rows = scan.row;
  const char *upper = scan.queries + query * scan.query_bytes, *lower = upper + scan.query_bytes / 2;
  const QueryFactors<Floats4> factors = factors_of(scan, query);
  const int32_t total = scan.bias[query] / -kCodeOffset;  // of the query's codes
  const uint32_t bias = uint32_t(total) * (coarse_code(0) + (Dot::kRemovesOffset ? 15 : -1) * kCodeOffset);
  for (int64_t row = first; row < end; ++row) {
    Words sums[4] = {};
    for (int64_t j = 0; j < bytes; j += sizeof(Words)) {
      SS_UNROLL for (int r = 0; r < 4; ++r) {
        __builtin_prefetch(rows[row + r * step + ahead] + j);
        const Words codes = load<Words>(rows[row + r * step] + j);
        sums[r] = Dot::add(sums[r], codes >> 4 & 0x0f0f0f0fu, load<Words>(upper + j));
        sums[r] = Dot::add(sums[r], codes & 0x0f0f0f0fu, load<Words>(lower + j));
      }
    }
    select_rows(scan, factors, query, int(row), int(step),
                __builtin_convertvector(Ints4(16 * sum_each(sums) + bias), Floats4));
  }
}

template <class Dot>
void scan_coarse_codes(const Scan& scan) {
  take_turns(scan, [&](int query, int first, int end) { scan_coarse_quarters<Dot>(scan, query, first, end); });
}

template <class Dot>
int32_t multiply_codes(const Scan& scan, int query, const uint8_t* codes) {
  const char* q = scan.queries + query * scan.query_bytes;
  Words sums{};
  for (int64_t j = 0; j < scan.query_bytes; j += sizeof(Words))
    sums = Dot::add(sums, load<Words>(codes + j), load<Words>(q + j));
  const Words4 four = fold_to_four(sums);
  return int32_t(four[0] + four[1] + four[2] + four[3] + uint32_t(Dot::kRemovesOffset ? 0 : scan.bias[query]));
}

// Many queries: four bytes of a row are broadcast against kVectors vectors of queries, kRows rows at a time.
template <class Dot, int kRows, int kVectors>
SS_INLINE void scan_codes_by_panel(const Scan& scan) {
  for (int query = scan.first_query; query < scan.end_query; query += kVectors * kLanes) {
    for (int row = 0; row < scan.rows; row += kRows) {
      const char* q = scan.queries + query * scan.query_bytes;
      Words sums[kVectors][kRows];
      SS_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Words start = Dot::kRemovesOffset ? Words{} : load<Words>(scan.bias + query + v * kLanes);
        SS_UNROLL for (int r = 0; r < kRows; ++r) sums[v][r] = start;
      }
      for (int64_t j = 0; j < scan.dim; j += 4, q += kVectors * sizeof(Words)) {
        if (query == 0) fetch_ahead<kRows, 4>(scan, row, j);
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
