// How kernels read vectors. The common layouts get wide loads; `AnyReader` takes the rest.
#pragma once

#include "wave.h"

namespace simsearch::gpu {

template <class T>
struct alignas(4 * sizeof(T)) Four {
  T v[4];
};

// typed(rows, use) calls use(reader) with one that has no branch for the common types, so that several loads
// can be in flight.
template <class Reader>
struct OfOneType {
  template <class Use>
  static SS_DEVICE auto typed(const Rows&, Use use) {
    return use(Reader{});
  }
};

struct FloatReader : OfOneType<FloatReader> {
  static SS_DEVICE float one(const Rows&, const char* row, int j) { return reinterpret_cast<const float*>(row)[j]; }
  static SS_DEVICE Four<float> four(const Rows&, const char* row, int chunk) {
    return reinterpret_cast<const Four<float>*>(row)[chunk];
  }
};

struct HalfReader : OfOneType<HalfReader> {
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

// Zeros past the end of the row.
template <class Reader>
struct OneByOne {
  static SS_DEVICE Four<float> four(const Rows& rows, const char* row, int chunk) {
    const char* first = row + 4 * chunk * rows.stride;
    Four<float> x;
    SS_UNROLL for (int i = 0; i < 4; ++i) x.v[i] = 4 * chunk + i < int(rows.dim) ? Reader::one(rows, first, i) : 0;
    return x;
  }
};

// uint16_t stands for both floats of that size, and uint8_t for both integers.
template <class T>
struct StridedReader : OneByOne<StridedReader<T>> {
  static SS_DEVICE float one(const Rows& rows, const char* row, int j) {
    const T value = *reinterpret_cast<const T*>(row + j * rows.stride);
    if constexpr (sizeof(T) == 2) return HalfReader::widen(rows, value);
    if constexpr (sizeof(T) == 1) return rows.type == Type::i8 ? int8_t(value) : int(value);
    return float(value);
  }
};

struct RareReader : OneByOne<RareReader> {
  static SS_DEVICE float one(const Rows& rows, const char* row, int j) {
    const char* at = row + j * rows.stride;
    return rows.type == Type::f32 ? *reinterpret_cast<const float*>(at) : read_rare_element(at, rows.type);
  }
};

struct AnyReader : RareReader {
  template <class Use>
  static SS_DEVICE auto typed(const Rows& rows, Use use) {
    if (rows.type == Type::f32) return use(StridedReader<float>{});
    if (rows.type <= Type::bf16) return use(StridedReader<uint16_t>{});
    if (rows.type <= Type::u8) return use(StridedReader<uint8_t>{});
    if (rows.type == Type::f64) return use(StridedReader<double>{});
    return use(RareReader{});
  }
  static SS_DEVICE Four<float> four(const Rows& rows, const char* row, int chunk) {
    return typed(rows, [&](auto reader) { return reader.four(rows, row, chunk); });
  }
};

inline bool reads_in_fours(const Rows& rows) {
  return rows.dense() && rows.dim % 4 == 0 && rows.aligned(4 * size_of(rows.type));
}

enum class Loads { fours, ones };

// Calls use(reader) with the fastest reader of these rows.
template <class Use>
void with_reader(const Rows& rows, Use use, Loads loads = Loads::fours) {
  const bool wide = loads == Loads::ones ? rows.dense() : reads_in_fours(rows);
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

// The canonical sums, by each group of kLanes lanes, which share the partial sums.
template <bool kDifferences, int kLanes, class First, class Second>
SS_DEVICE Sums canonical_sums(int dim, First first, Second second) {
  constexpr int kInFlight = 8, kOwn = kPartialSums / kLanes;
  double pair[kOwn] = {}, square[kOwn] = {};
  for (int j = threadIdx.x % kLanes; j < dim; j += kInFlight * kLanes) {
    float a[kInFlight], b[kInFlight];
    SS_UNROLL for (int i = 0; i < kInFlight; ++i) {
      const int at = j + i * kLanes;
      a[i] = at < dim ? first(at) : 0;
      b[i] = at < dim ? second(at) : 0;
    }
    SS_UNROLL for (int i = 0; i < kInFlight; ++i) {
      const double q = a[i], x = b[i];
      square[i % kOwn] = fma(x, x, square[i % kOwn]);
      pair[i % kOwn] = kDifferences ? fma(q - x, q - x, pair[i % kOwn]) : fma(q, x, pair[i % kOwn]);
    }
  }
  SS_UNROLL for (int w = kOwn / 2; w; w /= 2) {
    SS_UNROLL for (int i = 0; i < w; ++i) pair[i] += pair[i + w], square[i] += square[i + w];
  }
  return {lane_sum<kLanes>(pair[0]), lane_sum<kLanes>(square[0])};
}

// Left to the compiler, one loop may work out both kinds of sum.
template <int kLanes = kPartialSums, class First, class Second>
SS_DEVICE Sums canonical_sums(Metric metric, int dim, First first, Second second) {
  return metric == Metric::l2 ? canonical_sums<true, kLanes>(dim, first, second)
                              : canonical_sums<false, kLanes>(dim, first, second);
}

// Every lane of the wave must call it. A group that has no row gives -1.
template <class Reader, int kLanes = kPartialSums>
SS_DEVICE Sums sums_of_row(const Batch& batch, const Segment& segment, int query, int row) {
  const float* values = batch.values + query * batch.pitch;
  const char* vector = segment.vector(greater(row, 0));
  return Reader::typed(segment.vectors, [&](auto reader) {
    return canonical_sums<kLanes>(
        batch.metric, row < 0 ? 0 : int(batch.dim), [&](int j) { return values[j]; },
        [&](int j) { return reader.one(segment.vectors, vector, j); });
  });
}

// A row that is not usable is reported, and has the least merit.
SS_DEVICE float merit_of_sums(const Batch& batch, const Segment& segment, int query, int row, Sums sums,
                              double query_square) {
  const bool plain = sums.square > 0 && is_finite(sums.square);
  if (plain || is_usable(segment.vectors, segment.vector(row), sums.square))
    return merit(batch.metric, sums, query_square);
  atomicMin(&batch.states[query].bad_row, static_cast<unsigned long long>(segment.id(row)));
  return -kInfinity;
}

// By a whole wave.
template <class Reader>
SS_DEVICE float merit_of_row(const Batch& batch, const Segment& segment, int query, int row) {
  const Sums sums = sums_of_row<Reader>(batch, segment, query, row);
  return merit_of_sums(batch, segment, query, row, sums, batch.states[query].square);
}

}  // namespace simsearch::gpu
