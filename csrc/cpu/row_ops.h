// The work on single rows that the pipeline needs around a scan, compiled once for each instruction set.
#pragma once

#include "../corpus.h"

namespace simsearch::cpu {

constexpr int kExactQueries = 4, kBoundQueries = 6;  // of a tile
constexpr int kLineRun = 64;                         // a line of values has room for so many more

// Some rows in float64, for the canonical scores of many pairs. The elements of each partial sum are a run, and the
// runs are in the order in which the fold joins them: the first with the second, those with the next two, and so on.
struct ExactScan {
  Metric metric;
  int64_t dim;
  const int *places, *ends;  // the place of each element, and that where each run ends
  int runs, rows;
  int64_t pitch;                   // of the lines of merits
  const double *panels, *squares;  // the squares only for cosine
};

// Some rows in float32, interleaved in panels, and their RowTerms. All are in range, or zero.
struct BoundScan {
  int64_t dim, pitch;  // of the lines of bounds
  int rows;
  const float *panels, *steps, *weights;
};

// Rows places[0] to places[count - 1] of these.
struct ListedRows {
  const float* const* values;
  const double* squares;
  const int* places;
  int count;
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
  // Makes whole codes from one row of a head's planes, or coarse ones where `low` is null.
  void (*join_planes)(const uint8_t* high, const uint8_t* low, int64_t columns, uint8_t* codes);
  // `evaluate`, for the kPredicateRows slots from `first` on.
  void (*test)(const Step* program, const Paged* columns, int64_t first, uint32_t (&passes)[kPredicateRows / 32]);
  // Interleaves float32 rows in panels of `exact_panel`. It reads on to the end of the last panel.
  void (*lay_out_panels)(const ExactScan& scan, const char* const* rows, double* panels, double* squares);
  // For up to kExactQueries queries, whose elements are in the same order. Each gets a line of merits.
  void (*exact_merits)(const ExactScan& scan, int count, const double* queries, const double* squares, float* merits);
  // `widened` is room for the query and kPartialSums more.
  void (*merits_of_rows)(Metric metric, const float* query, double square, int64_t dim, const ListedRows& rows,
                         double* widened, float* merits);
  // Writes from[i][j] to to[j * pitch + i].
  void (*interleave)(const float* const* from, int count, int64_t length, float* to, int64_t pitch);
  // A line of upper bounds for each query. It reads and writes on to a multiple of kBoundQueries.
  void (*bound_lines)(const BoundScan& scan, int count, const float* const* queries, const QueryFactors<float>* factors,
                      float* lines);
  // A value that k of a line's reach, and usually not many more. It overwrites the line's room, and `spare` is as long.
  float (*find_bar)(float* line, int count, int k, float* spare);
  // Lists the values that reach `least`, and their places. Returns how many they are. `found` may be the line.
  int (*list_reaching)(const float* line, int count, float least, float* found, int* places);
  // The places of a line's values, from the highest, and among equals from the first. It takes quadratic time.
  void (*rank_few)(const float* line, int count, int* order);
  int exact_panel, bound_panel;
};

extern const RowOps kPortableOps, kAvx2Ops, kAvx512Ops;

// The fastest that this CPU runs.
const RowOps& best_ops();

// The first row of `rows` as float32: in place if it is that already, otherwise in `scratch`. A row that is not zero
// but rounds to zero comes back with a NaN, so that it is reported like one that overflows.
const float* read_row(const RowOps& ops, const Rows& rows, float* scratch);

// Copies the first row of `rows` as adjacent elements of its storage type.
void copy_row(const Rows& rows, char* to);

}  // namespace simsearch::cpu
