// The work on single rows that the pipeline needs around a scan, compiled once for each instruction set.
#pragma once

#include "../corpus.h"

namespace simsearch::cpu {

constexpr int kExactQueries = 4, kBoundQueries = 6;  // of a tile
constexpr int kLineRun = 64;                         // a line of values has room for so many more

constexpr int kExactTerms = 3;  // what a row has in a panel beyond its elements

// Some rows, for the canonical scores of many pairs. Their panels have their terms, and before those, for more than a
// few queries, their elements, interleaved in float64.
struct ExactScan {
  Metric metric;
  int64_t dim;
  bool interleaved;
  int64_t pitch;  // of the lines of merits
  int rows = 0;
  const float* const* values = nullptr;  // with kRowPadding more
  double* panels = nullptr;

  SS_INLINE int64_t room() const { return (interleaved ? dim : 0) + kExactTerms; }  // of a row in its panel
};

struct ExactQuery {
  static SS_INLINE int64_t room(int64_t dim) { return round_up(dim, 8); }

  const double* values;
  double square, scale;
  double allowance;  // for reordering a sum with a row of length 1, where its terms may cancel
  bool has_minus;
};

// Some rows in float32, interleaved in panels, and their scales and offsets; see line_bound.h.
struct BoundScan {
  int64_t dim, pitch;  // of the lines
  int rows;
  const float *panels, *scales, *offsets;
};

// Rows places[0] to places[count - 1] of these.
struct ListedRows {
  const float* const* values;
  const double* squares;
  const int* places;
  int count;
};

// For each place in a line, the k highest values that it has had, in order, and the numbers of their lines. The j-th
// of all places are a run of `pitch`, which is a multiple of 16. One that is still empty has NaN.
struct Leaders {
  int k, pitch;
  float* values;
  int* lines;
};

struct RowOps {
  // Adjacent elements of a storable type or of float64, at any alignment, to float32.
  void (*widen)(const char* from, Type type, int64_t dim, float* to);
  Sums (*canonical_sums)(Metric metric, const float* query, const float* row, int64_t dim);
  // The sum of squares in the canonical order.
  double (*square)(const float* row, int64_t dim);
  // Writes v (see bounds.h) and returns its largest magnitude.
  float (*centre)(const float* row, const float* centre, Centring centring, int64_t dim, float* v);
  // Writes code_pitch(dim) codes of v, each plus kCodeOffset. `coding` comes with `largest` and `step` set.
  void (*encode)(const float* v, const float* centre, int64_t dim, Coding& coding, uint8_t* codes);
  // Multiplies `count` adjacent rows by a head's basis.
  void (*project)(const float* rows, int count, int64_t dim, const float* basis, int64_t columns, float* to);
  // Makes whole codes from rows of a head's planes, or coarse ones where `low` is null.
  void (*join_planes)(const char* const* high, const char* const* low, int rows, int64_t columns, uint8_t* codes);
  // `evaluate`, for the kPredicateRows slots from `first` on.
  void (*test)(const Step* program, const Paged* columns, int64_t first, uint32_t (&passes)[kPredicateRows / 32]);
  // Makes a scan's panels, each of `exact_panel` rows.
  void (*lay_out_panels)(const ExactScan& scan);
  ExactQuery (*widen_query)(Metric metric, const float* query, double square, int64_t dim, double* room);
  // A line of merits for each of up to kExactQueries. A row that is not finite has NaN.
  void (*exact_merits)(const ExactScan& scan, int count, const ExactQuery* queries, float* merits);
  // Of one vector with some rows. Either side may be the queries. Returns the vector's square, unless there are no
  // rows.
  double (*merits_of_rows)(Metric metric, const float* vector, int64_t dim, const ListedRows& rows, float* merits);
  // Writes from[i][j] to to[j * pitch + i].
  void (*interleave)(const float* const* from, int count, int64_t length, float* to, int64_t pitch);
  // A line of values for each query. It reads and writes on to a multiple of kBoundQueries.
  void (*bound_lines)(BoundScan scan, int count, const float* const* queries, float* lines);
  // A value that k of a line's reach, and usually not many more. It overwrites the line's room, and `spare` is as long.
  float (*find_bar)(float* line, int count, int k, float* spare);
  // Lists the values that reach `least`, and their places. Returns how many they are. `found` may be the line.
  int (*list_reaching)(const float* line, int count, float least, float* found, int* places);
  // The places of a line's values, from the highest, and among equals from the first. It takes quadratic time.
  void (*rank_few)(const float* line, int count, int* order);
  // Lines come numbered from 0, and among equals an earlier one stays ahead. It reads on to a multiple of 16.
  void (*insert_line)(const float* line, int count, int number, Leaders leaders);
  int exact_panel, bound_panel;
};

extern const RowOps kPortableOps, kAvx2Ops, kAvx512Ops;

// The fastest that this CPU runs.
const RowOps& best_ops();

// The first row of `rows` as float32: in place if it is that already, otherwise in `scratch`.
const float* read_row(const RowOps& ops, const Rows& rows, float* scratch);

// Gives a NaN to a row that is not zero but has been rounded to zero, so that it is reported like one that overflows.
// `read_row` does that too.
void mark_if_vanished(const Rows& rows, float* rounded);

// Copies the first row of `rows` as adjacent elements of its storage type.
void copy_row(const Rows& rows, char* to);

}  // namespace simsearch::cpu
