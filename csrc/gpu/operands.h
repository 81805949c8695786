// What the portable scans multiply: float32 vectors or sketch codes, sixteen bytes of the queries' layout at a time.
#pragma once

#include "readers.h"
#include "select.h"

namespace simsearch::gpu {

SS_DEVICE bool is_left_out(const RowTerms& row) { return row.constant == -kInfinity; }

template <class Reader>
struct FloatOperands {
  using Stored = float;  // as it is loaded
  using Word = float;    // as it is multiplied
  using Square = float;
  using Terms = RowTerms;
  static constexpr bool kSelectsByWave = false;  // whether every lane must take part

  static SS_DEVICE int chunks(const Batch& batch) { return int(ceil_div(batch.dim, 4)); }
  static SS_DEVICE const char* row(const Segment& segment, int row) { return segment.vector(row); }
  static SS_DEVICE Four<float> load(const Segment& segment, const char* row, int chunk) {
    return Reader::four(segment.vectors, row, chunk);
  }
  // Of several rows at once, or zeros.
  template <int kRows>
  static SS_DEVICE void load_each(const Segment& segment, const char* const (&rows)[kRows], int chunk, bool real,
                                  Four<float> (&x)[kRows]) {
    Reader::typed(segment.vectors, [&](auto reader) {
      SS_UNROLL for (int r = 0; r < kRows; ++r) x[r] =
          real ? reader.four(segment.vectors, rows[r], chunk) : Four<float>{};
    });
  }
  static SS_DEVICE const Four<float>* query(const Batch& batch, int query) {
    return reinterpret_cast<const Four<float>*>(batch.scaled + query * batch.pitch);
  }
  static SS_DEVICE float add(float sum, float a, float b) { return fmaf(a, b, sum); }
  static SS_DEVICE float add_square(float square, const Four<float>& x) {
    return fmaf(x.v[0], x.v[0], fmaf(x.v[1], x.v[1], fmaf(x.v[2], x.v[2], fmaf(x.v[3], x.v[3], square))));
  }
  // `square` is one lane's part, of kLanes.
  template <int kLanes>
  static SS_DEVICE float total_square(float square) {
    return lane_sum<kLanes>(square);
  }
  static SS_DEVICE bool is_zero(const Rows& rows, const char* row) {
    return is_usable(rows, row, 0) && Reader::typed(rows, [&](auto reader) {
             bool zero = true;
             SS_UNROLL_BY(4) for (int j = 0; j < int(rows.dim); ++j) zero &= reader.one(rows, row, j) == 0;
             return zero;
           });
  }
  static SS_DEVICE RowTerms stored_terms(const Segment& segment, int row) {
    return segment.admits(row) ? RowTerms{} : never_survives();
  }
  static SS_DEVICE RowTerms terms(const Batch& batch, const Segment& segment, int row, const RowTerms& stored,
                                  float square) {
    if (stored.constant != 0) return stored;
    return square == 0 && is_zero(segment.vectors, segment.vector(row)) ? zero_row_terms()
                                                                        : float_row_terms(batch.metric, square);
  }
  template <int kQueries, int kRows, int kSharers, class... Accessors>
  static SS_DEVICE void select(const Batch& batch, const Segment&, Accessors... accessors) {
    select_floats<kQueries, kRows, kSharers>(batch, accessors...);
  }
};

struct CodeOperands {
  using Stored = int;
  using Word = int;
  using Square = float;
  using Terms = RowTerms;
  static constexpr bool kSelectsByWave = false;

  static SS_DEVICE int chunks(const Batch& batch) { return int(batch.pitch / 16); }
  static SS_DEVICE const char* row(const Segment& segment, int row) {
    return reinterpret_cast<const char*>(segment.sketch.codes_of(row));
  }
  static SS_DEVICE Four<int> load(const Segment&, const char* row, int chunk) {
    return reinterpret_cast<const Four<int>*>(row)[chunk];
  }
  template <int kRows>
  static SS_DEVICE void load_each(const Segment& segment, const char* const (&rows)[kRows], int chunk, bool real,
                                  Four<int> (&x)[kRows]) {
    SS_UNROLL for (int r = 0; r < kRows; ++r) x[r] = real ? load(segment, rows[r], chunk) : Four<int>{};
  }
  static SS_DEVICE const Four<int>* query(const Batch& batch, int query) {
    return reinterpret_cast<const Four<int>*>(batch.codes + query * batch.pitch);
  }
  static SS_DEVICE int add(int sum, int a, int b) { return dot4(a, b, sum); }
  static SS_DEVICE float add_square(float, const Four<int>&) { return 0; }
  template <int kLanes>
  static SS_DEVICE float total_square(float) {
    return 0;
  }
  static SS_DEVICE RowTerms stored_terms(const Segment& segment, int row) { return segment.sketch_terms(row); }
  static SS_DEVICE RowTerms terms(const Batch&, const Segment&, int, const RowTerms& stored, float) { return stored; }
  template <int kQueries, int kRows, int kSharers, class... Accessors>
  static SS_DEVICE void select(const Batch& batch, const Segment&, Accessors... accessors) {
    gpu::select<kQueries, kRows, kSharers>(batch, accessors...);
  }
};

}  // namespace simsearch::gpu
