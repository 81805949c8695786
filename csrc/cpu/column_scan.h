// The float32 scan of a column-major array for plain queries, a row to a lane. Part of float_scan.h.
#pragma once

#include "scan.h"
#include "simd.h"

namespace simsearch::cpu {
namespace {

// Adds kColumns columns to one query's sums. The first query's pass meets them in memory, and also sums the squares.
template <class Element, int kColumns, bool kFirst>
SS_INLINE void add_columns(const Scan& scan, int query, int64_t first, ColumnSums& sums) {
  const float* q = reinterpret_cast<const float*>(scan.queries + query * scan.query_bytes) + first;
  const int64_t stride = scan.in_place.stride;
  const char* columns = scan.in_place.data + first * stride;
  float weights[kColumns], *products = sums.products[query];
  memcpy(weights, q, sizeof weights);
  int row = 0;
  for (const int rows = scan.rows; row + kLanes <= rows; row += kLanes) {
    Floats product = load<Floats>(products + row), square = load<Floats>(sums.squares + row);
    SS_UNROLL for (int i = 0; i < kColumns; ++i) {
      const char* at = columns + i * stride + row * sizeof(Element);
      if (kFirst) __builtin_prefetch(at + kColumns * stride, 0, 3);  // a run is too short for the hardware to notice
      const Floats x = load_floats<Element>(at);
      product += weights[i] * x, square += x * x;
    }
    store(products + row, product);
    if (kFirst) store(sums.squares + row, square);
  }
  for (; row < scan.rows; ++row) {
    for (int i = 0; i < kColumns; ++i) {
      const float x = float(load<Element>(columns + i * stride + row * sizeof(Element)));
      products[row] += weights[i] * x, sums.squares[row] += kFirst ? x * x : 0;
    }
  }
}

template <class Element>
void sum_columns(const Scan& scan, ColumnSums& sums) {
  constexpr int kAtOnce = 8;
  const size_t bytes = round_up(scan.rows, kLanes) * sizeof(float);
  memset(sums.squares, 0, bytes), memset(sums.nonzero, 0, bytes);
  for (int query = 0; query < scan.end_query; ++query) memset(sums.products[query], 0, bytes);
  const auto add = [&](int64_t first, auto columns) {
    add_columns<Element, columns, true>(scan, 0, first, sums);
    for (int query = 1; query < scan.end_query; ++query) add_columns<Element, columns, false>(scan, query, first, sums);
  };
  int64_t first = 0;
  for (; first + kAtOnce <= scan.dim; first += kAtOnce) add(first, std::integral_constant<int, kAtOnce>{});
  for (; first < scan.dim; ++first) add(first, std::integral_constant<int, 1>{});

  int zeros = 0;
  for (int row = 0; row < scan.rows; ++row) zeros += sums.squares[row] == 0;
  for (int64_t j = 0; zeros && j < scan.dim; ++j) {
    const char* column = scan.in_place.data + j * scan.in_place.stride;
    for (int row = 0, rows = scan.rows; row < rows; ++row)
      sums.nonzero[row] |= load<Element>(column + row * sizeof(Element)) != 0;
  }
}

}  // namespace
}  // namespace simsearch::cpu
