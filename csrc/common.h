// Names and small helpers that host and device code share.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

// Always inlined, so that a copy compiled for one instruction set is never linked into the code of another.
#define SS_INLINE inline __attribute__((always_inline))
#if defined(__CUDACC__) || defined(__HIP__)
#define SS_SHARED __attribute__((host)) __attribute__((device)) SS_INLINE
#else
#define SS_SHARED SS_INLINE
#endif

namespace simsearch {

enum class Metric : int { cosine, dot, l2 };

constexpr float kInfinity = __builtin_huge_valf();

template <class T>
SS_SHARED constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
SS_SHARED constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

SS_SHARED constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
SS_SHARED constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

template <class To, class From>
SS_SHARED To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#if defined(__HIP__)
  __builtin_memcpy(&to, &from, sizeof to);
#else
  memcpy(&to, &from, sizeof to);
#endif
  return to;
}

SS_SHARED bool bit_is_set(const uint32_t* words, int64_t i) { return words[i >> 5] >> (i & 31) & 1; }

// Without the instruction, which plain x86-64 lacks, the builtin is a call.
SS_SHARED int bits_set(uint32_t word) {
  word -= word >> 1 & 0x55555555;
  word = (word & 0x33333333) + (word >> 2 & 0x33333333);
  return ((word + (word >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}

// Unsigned keys in the order of the floats. NaN is above all, and no float's key is 0.
SS_SHARED uint32_t key_of(float x) {
  const uint32_t bits = bit_cast<uint32_t>(x);
  return x != x ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
}

SS_SHARED float float_of(uint32_t key) { return bit_cast<float>(key >> 31 ? key & ~(1u << 31) : ~key); }

// The next float32 towards -infinity.
SS_SHARED float step_down(float x) {
  if (x == -kInfinity) return x;
  if (x == 0) return bit_cast<float>(0x80000001u);
  return bit_cast<float>(bit_cast<uint32_t>(x) + (x > 0 ? ~0u : 1u));
}

// Visiting part (i * stride) % count for i = 0, 1, ... meets every part once, and each prefix of the visit is spread
// evenly. Thresholds then rise as fast on a sorted corpus as on a shuffled one.
inline int64_t scattering_stride(int64_t count) {
  for (int64_t stride = int64_t(count * 0.6180339887498949) + 1;; ++stride) {
    int64_t a = stride, b = count;
    while (b) {
      const int64_t rest = a % b;
      a = b;
      b = rest;
    }
    if (a == 1) return stride;
  }
}

}  // namespace simsearch
