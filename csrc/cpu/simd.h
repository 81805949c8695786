// Vectors as wide as the instruction set that the including file is compiled for. Everything here has internal
// linkage, because the same name means different code in different files.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <type_traits>

#include "../common.h"

#define SS_UNROLL _Pragma("GCC unroll 32")

namespace simsearch::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

constexpr int kDoubles = kLanes / 2;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));  // for sums that may wrap on the way
using Doubles = double __attribute__((vector_size(4 * kLanes)));
using HalfFloats = float __attribute__((vector_size(4 * kDoubles)));
using Floats4 = float __attribute__((vector_size(16)));
using Ints4 = int32_t __attribute__((vector_size(16)));
using Words4 = uint32_t __attribute__((vector_size(16)));

template <class V>
SS_INLINE V load(const void* from) {
  V v;
  memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
SS_INLINE void store(void* to, V v) {
  memcpy(to, &v, sizeof v);
}

// The first `count` floats, then zeros. Only with AVX-512 must `count` be from 0 to kLanes.
SS_INLINE Floats load_first(const float* from, int64_t count) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, __m256i(Ints{0, 1, 2, 3, 4, 5, 6, 7} < int(count)));
#else
  Floats v{};
  for (int i = 0; i < kLanes; ++i) v[i] = i < count ? load<float>(from + i) : 0;
  return v;
#endif
}

SS_INLINE Doubles load_widened(const float* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
  return Doubles{from[0], from[1]};
#endif
}

// No more than `count` floats, which is at least 1, and then zeros.
SS_INLINE Doubles load_first_widened(const float* from, int64_t count) {
  const Floats first = load_first(from, lesser<int64_t>(count, kDoubles));
  return load_widened(reinterpret_cast<const float*>(&first));
}

SS_INLINE HalfFloats narrowed(Doubles v) { return __builtin_convertvector(v, HalfFloats); }

SS_INLINE Doubles root(Doubles v) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_pd(0xff, v);
#elif defined(__AVX2__)
  return _mm256_sqrt_pd(v);
#else
  return Doubles{__builtin_sqrt(v[0]), __builtin_sqrt(v[1])};
#endif
}

SS_INLINE Floats4 root(Floats4 v) {
#if defined(__x86_64__)
  return _mm_sqrt_ps(v);
#else
  return Floats4{__builtin_sqrtf(v[0]), __builtin_sqrtf(v[1]), __builtin_sqrtf(v[2]), __builtin_sqrtf(v[3])};
#endif
}

SS_INLINE Doubles fused(Doubles a, Doubles b, Doubles c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_pd(a, b, c);
#else
  return Doubles{__builtin_fma(a[0], b[0], c[0]), __builtin_fma(a[1], b[1], c[1])};
#endif
}

// The low byte of each lane, whose value is 0 to 255.
SS_INLINE void store_bytes(uint8_t* to, Ints v) {
#if defined(__AVX512F__)
  store(to, _mm512_maskz_cvtepi32_epi8(0xffff, __m512i(v)));
#elif defined(__AVX2__)
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(v)), _mm256_extracti128_si256(__m256i(v), 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packus_epi16(words, words));
#else
  for (int i = 0; i < kLanes; ++i) to[i] = uint8_t(v[i]);
#endif
}

// One bit for each lane in which a < b is false, as it is for NaN.
SS_INLINE unsigned not_below(Floats4 a, Floats4 b) {
#if defined(__x86_64__)
  return _mm_movemask_ps(_mm_cmpnlt_ps(a, b));
#else
  const Ints4 bits = ~(a < b) & Ints4{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

#if defined(__AVX512F__)
SS_INLINE unsigned not_below(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_NLT_UQ); }
#elif defined(__AVX2__)
SS_INLINE unsigned not_below(Floats a, Floats b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_NLT_UQ)); }
#endif

// Whether any of a run of comparisons has had such a lane, at one or two instructions each.
class AnyNotBelow {
 public:
#if defined(__AVX512F__)
  SS_INLINE void add(Floats a, Floats b) { below_ = _mm512_mask_cmp_ps_mask(below_, a, b, _CMP_LT_OQ); }
  SS_INLINE explicit operator bool() const { return below_ != 0xffff; }

 private:
  __mmask16 below_ = 0xffff;
#else
  SS_INLINE void add(Floats a, Floats b) { lanes_ |= not_below(a, b); }
  SS_INLINE explicit operator bool() const { return lanes_; }

 private:
  unsigned lanes_ = 0;
#endif
};

// These lanes of a followed by b. GCC 11 has only a shuffle that keeps the width.
template <int... kPicks, class V>
SS_INLINE auto shuffle(V a, V b) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, kPicks...);
#else
  using Lane = std::decay_t<decltype(a[0])>;
  typedef Lane Picked __attribute__((vector_size(sizeof(Lane) * sizeof...(kPicks))));
  const V all = __builtin_shuffle(a, b, decltype(a < b){kPicks...});
  return load<Picked>(&all);
#endif
}

SS_INLINE Floats joined(HalfFloats low, HalfFloats high) {
#if defined(__AVX512F__)
  return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
#elif defined(__AVX2__)
  return _mm256_set_m128(high, low);
#else
  return Floats{low[0], low[1], high[0], high[1]};
#endif
}

// A vector's worth of float or double, at any alignment.
template <class Element>
SS_INLINE Floats load_floats(const void* from) {
  if constexpr (std::is_same_v<Element, float>) return load<Floats>(from);
  return joined(narrowed(load<Doubles>(from)),
                narrowed(load<Doubles>(static_cast<const char*>(from) + sizeof(Doubles))));
}

SS_INLINE Floats load_first(const double* from, int64_t count) {
  const float* words = reinterpret_cast<const float*>(from);
  const Floats low = load_first(words, lesser<int64_t>(2 * count, kLanes));
  const Floats high = count > kDoubles ? load_first(words + kLanes, 2 * count - kLanes) : Floats{};
  return joined(narrowed(Doubles(low)), narrowed(Doubles(high)));
}

// Adds a vector's groups of four lanes.
template <class V>
SS_INLINE auto fold_to_four(V v) {
#if defined(__AVX512F__)
  const auto half = shuffle<0, 1, 2, 3, 4, 5, 6, 7>(v, v) + shuffle<8, 9, 10, 11, 12, 13, 14, 15>(v, v);
  return shuffle<0, 1, 2, 3>(half, half) + shuffle<4, 5, 6, 7>(half, half);
#elif defined(__AVX2__)
  return shuffle<0, 1, 2, 3>(v, v) + shuffle<4, 5, 6, 7>(v, v);
#else
  return v;
#endif
}

SS_INLINE float sum(Floats v) {
  const Floats4 four = fold_to_four(v);
  return (four[0] + four[2]) + (four[1] + four[3]);
}

SS_INLINE Floats larger(Floats a, Floats b) { return a > b ? a : b; }

SS_INLINE float largest(Floats v) {
  Floats4 quarters[kLanes / 4];
  store(quarters, v);
  Floats4 four = quarters[0];
  SS_UNROLL for (int i = 1; i < kLanes / 4; ++i) four = four > quarters[i] ? four : quarters[i];
  return greater(greater(four[0], four[2]), greater(four[1], four[3]));
}

template <class V4>
SS_INLINE void transpose(V4 (&v)[4]) {
  const V4 a = shuffle<0, 4, 1, 5>(v[0], v[1]), b = shuffle<2, 6, 3, 7>(v[0], v[1]);
  const V4 c = shuffle<0, 4, 1, 5>(v[2], v[3]), d = shuffle<2, 6, 3, 7>(v[2], v[3]);
  v[0] = shuffle<0, 1, 4, 5>(a, c);
  v[1] = shuffle<2, 3, 6, 7>(a, c);
  v[2] = shuffle<0, 1, 4, 5>(b, d);
  v[3] = shuffle<2, 3, 6, 7>(b, d);
}

// Writes the sum of each.
SS_INLINE void store_sums(double* to, const Doubles (&v)[4]) {
#if defined(__AVX2__)
  __m256d four[4];
  SS_UNROLL for (int i = 0; i < 4; ++i) {
#if defined(__AVX512F__)
    four[i] = shuffle<0, 1, 2, 3>(v[i], v[i]) + shuffle<4, 5, 6, 7>(v[i], v[i]);
#else
    four[i] = v[i];
#endif
  }
  const __m256d low = _mm256_hadd_pd(four[0], four[1]), high = _mm256_hadd_pd(four[2], four[3]);
  store(to, shuffle<0, 1, 4, 5>(low, high) + shuffle<2, 3, 6, 7>(low, high));
#else
  for (int i = 0; i < 4; ++i) to[i] = v[i][0] + v[i][1];
#endif
}

SS_INLINE bool has_sign_bit(Doubles v) {
  int64_t all = 0;
  SS_UNROLL for (int i = 0; i < kDoubles; ++i) all |= bit_cast<int64_t>(double(v[i]));
  return all < 0;
}

// Lane i is the sum of v[i].
template <class V>
SS_INLINE auto sum_each(const V (&v)[4]) {
  decltype(fold_to_four(v[0])) four[4] = {fold_to_four(v[0]), fold_to_four(v[1]), fold_to_four(v[2]),
                                          fold_to_four(v[3])};
  transpose(four);
  return (four[0] + four[1]) + (four[2] + four[3]);
}

}  // namespace
}  // namespace simsearch::cpu
