// What a CPU kernel is: a scan of one block of rows against some queries.
#pragma once

#include "../rows.h"
#include "../sketch_rows.h"

namespace simsearch::cpu {

constexpr int kRowGroup = 96;  // every kernel's rows at a time divides this
constexpr int kMostBlockRows = 11 * kRowGroup;
constexpr int kRowPadding = 128;     // readable entries of Scan::row past the last; Scan::terms fills whole groups
constexpr int kQueryGroup = 32;      // every kernel's queries at a time divides this
constexpr int kQueryAlign = 64;      // bytes that a packed query is padded to, with zeros
constexpr int kScratchPerByte = 32;  // Scan::scratch, for each byte of a packed query

// What a scan of columns sums for a block's rows, with room for their padding.
struct ColumnSums {
  static constexpr int kQueries = 8, kRoom = kMostBlockRows + 16;

  float squares[kRoom], products[kQueries][kRoom];
  int32_t nonzero[kRoom];  // needed only where the square is 0
};

struct Scan {
  Metric metric;
  int64_t dim;

  int rows;
  const char* const* row;  // float32 values or sketch codes, unless `in_place` is set
  bool adjacent;           // whether the codes of all the rows follow each other in memory
  Rows in_place;  // set where a float32 scan is to read an array as it is: by its columns, or as rows of float64
  ColumnSums* column_sums;
  RowTerms* terms;  // a float32 scan writes these when it meets query 0

  // Queries come in panels of `panel`, interleaved in words of four bytes. A panel of 1 is a plain row.
  int first_query, end_query, panel;
  int64_t query_bytes;
  const char* queries;
  const int32_t* bias;  // added to a sum of code products, it takes kCodeOffset out again
  QueryFactors<const float*> factors;
  const float* cutoffs;  // `keep` raises these

  char* scratch;
  // Takes a pair whose upper bound is not below its cutoff. It ignores rows and queries of the padding.
  void (*keep)(const Scan& scan, int query, int row, float upper);
  void* owner;
  // Where this is set, a scan may instead write such a bound to the row's place in the query's notes.
  float* noted;
  int noted_pitch;

  SS_INLINE float* notes_of(int query) const { return noted + int64_t(query - first_query) * noted_pitch; }
  // A scan for plain queries reads the block's four quarters side by side. Four adjacent rows at a time would confuse
  // the hardware's prefetcher and take nearly twice as long. Place 4 i + j is then row i of the j-th quarter.
  SS_INLINE int quarter() const { return (rows + 3) / 4; }
  SS_INLINE int row_at(int place) const { return panel == 1 ? place / 4 + place % 4 * quarter() : place; }
  SS_INLINE int place_of(int row) const { return panel == 1 ? row % quarter() * 4 + row / quarter() : row; }
};

// For a panel that is at byte `at` of kRows rows from `row` on, and takes kStep bytes at a time: fetches a share of the
// next rows. Fetching them all at once would stall it. Long rows are fetched a line behind: where they lie a multiple
// of 4 KB apart, as at 1,024 dimensions, the same byte of each has one set of the cache, which the panel's rows fill.
template <int kRows, int kStep>
SS_INLINE void fetch_ahead(const Scan& scan, int row, uint64_t at) {
  constexpr int kTurns = lesser(64 / kStep, int(round_up(kRows, 4))), kEach = int(ceil_div(kRows, kTurns));
  const char* const* rows = scan.row + row + kRows + at / kStep % kTurns * kEach;
  const int64_t lag = scan.query_bytes >= 1024 ? 64 : 0;
  for (int i = 0; i < kEach; ++i) __builtin_prefetch(rows[i] + at - lag, 0, 2);
}

using ScanFunction = void (*)(const Scan&);

struct Scanner {
  ScanFunction scan;
  int few;    // up to this many queries come as plain rows
  int panel;  // and more in panels of this many
  // Of a sketch scan: the same for plain queries and a head's high plane. A query's two halves are each padded.
  ScanFunction scan_coarse = nullptr;
  // Of a sketch scan: one row's codes times one plain query's.
  int32_t (*multiply)(const Scan&, int query, const uint8_t* codes) = nullptr;
  // For a kernel that cannot take all codes from -127 to 127: the smallest step it can take for this query.
  float (*least_step)(const float* v, int64_t dim) = nullptr;
  int64_t few_rows = 0;  // so few rows do not repay the interleaving, and any number of queries come plain

  // A plain query has more work for each row, which short rows do not hide.
  int few_for(int64_t dim) const {
    const int64_t row_bytes = multiply ? dim : 4 * dim;
    return dim < 64 ? lesser(few, int(1 + row_bytes / 36 + panel / 32)) : few;
  }
};

extern const Scanner kScalar, kAvx2, kAvx2Int8, kAvx512, kAvx512Int8, kAmxInt8, kNeon, kNeonInt8, kNeonDotInt8;

}  // namespace simsearch::cpu
