// How kernels read vectors. The common layouts get wide loads; `AnyReader` takes the rest.
#pragma once

#include "wave.h"

namespace simsearch::gpu {

template <class T>
struct alignas(4 * sizeof(T)) Four {
  T v[4];
};

struct FloatReader {
  static SS_DEVICE float one(const Rows&, const char* row, int j) { return reinterpret_cast<const float*>(row)[j]; }
  static SS_DEVICE Four<float> four(const Rows&, const char* row, int chunk) {
    return reinterpret_cast<const Four<float>*>(row)[chunk];
  }
};

struct HalfReader {
  static SS_DEVICE float widen(const Rows& rows, uint16_t bits) {
    return rows.type == Type::f16 ? widen_half(bits) : widen_bfloat16(bits);
  }
  static SS_DEVICE float one(const Rows& rows, const char* row, int j) {
    return widen(rows, reinterpret_cast<const uint16_t*>(row)[j]);
  }
  static SS_DEVICE Four<float> four(const Rows& rows, const char* row, int chunk) {
    const Four<uint16_t> h = reinterpret_cast<const Four<uint16_t>*>(row)[chunk];
    return {{widen(rows, h.v[0]), widen(rows, h.v[1]), widen(rows, h.v[2]), widen(rows, h.v[3])}};
  }
};

// Out of line, or every unrolled loop would hold a copy of the switch.
static __device__ __attribute__((noinline, unused)) float read_rare_element(const char* at, Type type) {
  return read_element(at, type);
}

struct AnyReader {
  static SS_DEVICE float one(const Rows& rows, const char* row, int j) {
    const char* at = row + j * rows.stride;
    if (rows.type == Type::f32) return *reinterpret_cast<const float*>(at);
    if (rows.type == Type::i8) return *reinterpret_cast<const int8_t*>(at);
    if (rows.type == Type::u8) return *reinterpret_cast<const uint8_t*>(at);
    return read_rare_element(at, rows.type);
  }
  // Zeros past the end of the row.
  static SS_DEVICE Four<float> four(const Rows& rows, const char* row, int chunk) {
    Four<float> x;
    SS_UNROLL for (int i = 0; i < 4; ++i) x.v[i] = 4 * chunk + i < rows.dim ? one(rows, row, 4 * chunk + i) : 0;
    return x;
  }
};

// Calls use(reader) with the fastest reader of these rows.
template <class Use>
void with_reader(const Rows& rows, Use use) {
  const bool wide = rows.dense() && rows.dim % 4 == 0 && rows.aligned(4 * size_of(rows.type));
  if (wide && rows.type == Type::f32) return use(FloatReader{});
  if (wide && (rows.type == Type::f16 || rows.type == Type::bf16)) return use(HalfReader{});
  use(AnyReader{});
}

// Whether float32 holds a row whose sum of squares is this: finite, and not rounded away to zero.
SS_DEVICE bool is_usable(const Rows& rows, const char* row, double square) {
  if (square != 0 || rows.type != Type::f64) return is_finite(square);
  for (int j = 0; j < rows.dim; ++j) {
    if (*reinterpret_cast<const double*>(row + j * rows.stride) != 0) return false;
  }
  return true;
}

// The canonical sums, by 32 lanes that each hold one partial sum. A 64-wide wave does the work twice over.
template <bool kDifferences, class First, class Second>
SS_DEVICE Sums canonical_sums(int dim, First first, Second second) {
  constexpr int kInFlight = 8;
  double pair = 0, square = 0;
  for (int j = threadIdx.x % kPartialSums; j < dim; j += kInFlight * kPartialSums) {
    float a[kInFlight], b[kInFlight];
    SS_UNROLL for (int i = 0; i < kInFlight; ++i) {
      const int at = j + i * kPartialSums;
      a[i] = at < dim ? first(at) : 0;
      b[i] = at < dim ? second(at) : 0;
    }
    SS_UNROLL for (int i = 0; i < kInFlight; ++i) {
      const double q = a[i], x = b[i];
      square = fma(x, x, square);
      pair = kDifferences ? fma(q - x, q - x, pair) : fma(q, x, pair);
    }
  }
  return {lane_sum<kPartialSums>(pair), lane_sum<kPartialSums>(square)};
}

// Left to the compiler, one loop may work out both kinds of sum.
template <class First, class Second>
SS_DEVICE Sums canonical_sums(Metric metric, int dim, First first, Second second) {
  return metric == Metric::l2 ? canonical_sums<true>(dim, first, second) : canonical_sums<false>(dim, first, second);
}

// By a whole wave. A row that is not usable is reported, and has the least merit.
template <class Reader>
SS_DEVICE float merit_of_row(const Batch& batch, const Segment& segment, int query, int row) {
  const float* values = batch.values + query * batch.pitch;
  const char* vector = segment.vector(row);
  const Sums sums = canonical_sums(
      batch.metric, int(batch.dim), [&](int j) { return values[j]; },
      [&](int j) { return Reader::one(segment.vectors, vector, j); });
  QueryState& state = batch.states[query];
  if (is_usable(segment.vectors, vector, sums.square)) return merit(batch.metric, sums, state.square);
  if (lane() == 0) atomicMin(&state.bad_row, static_cast<unsigned long long>(segment.id(row)));
  return -kInfinity;
}

}  // namespace simsearch::gpu
