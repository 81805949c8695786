// What the portable scans multiply: float32 vectors or sketch codes, sixteen bytes of the queries' layout at a time.
#pragma once

#include "readers.h"
#include "select.h"

namespace simsearch::gpu {

template <class Reader>
struct FloatOperands {
  using Word = float;

  static SS_DEVICE int chunks(const Batch& batch) { return int(ceil_div(batch.dim, 4)); }
  static SS_DEVICE const char* row(const Segment& segment, int row) { return segment.vector(row); }
  static SS_DEVICE Four<float> load(const Segment& segment, const char* row, int chunk) {
    return Reader::four(segment.vectors, row, chunk);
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
  static SS_DEVICE RowTerms stored_terms(const Segment& segment, int row) {
    return segment.admits(row) ? RowTerms{} : never_survives();
  }
  static SS_DEVICE RowTerms terms(const Batch& batch, const RowTerms& stored, float square) {
    return stored.constant == 0 ? float_row_terms(batch.metric, square) : stored;
  }
  template <int kQueries, int kRows, class... Accessors>
  static SS_DEVICE void select(const Batch& batch, Accessors... accessors) {
    select_floats<kQueries, kRows>(batch, accessors...);
  }
};

struct CodeOperands {
  using Word = int;

  static SS_DEVICE int chunks(const Batch& batch) { return int(batch.pitch / 16); }
  static SS_DEVICE const char* row(const Segment& segment, int row) {
    return reinterpret_cast<const char*>(segment.sketch.codes_of(row));
  }
  static SS_DEVICE Four<int> load(const Segment&, const char* row, int chunk) {
    return reinterpret_cast<const Four<int>*>(row)[chunk];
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
  static SS_DEVICE RowTerms terms(const Batch&, const RowTerms& stored, float) { return stored; }
  template <int kQueries, int kRows, class... Accessors>
  static SS_DEVICE void select(const Batch& batch, Accessors... accessors) {
    gpu::select<kQueries, kRows>(batch, accessors...);
  }
};

}  // namespace simsearch::gpu
