// RowOps, written once on simd.h. Each row_ops_*.cpp compiles it for one instruction set.
#pragma once

#include "exact_tiles.h"
#include "line_ops.h"

namespace simsearch::cpu {
namespace {

SS_INLINE void narrow_eight(const char* from, float* to) {
  SS_UNROLL for (int i = 0; i < 8; i += kDoubles) store(to + i, narrowed(load<Doubles>(from + 8 * i)));
}

void widen(const char* from, Type type, int64_t dim, float* to) {
  int64_t j = 0;
  switch (type) {
    case Type::f16:
#if defined(__F16C__)
      for (; j + 8 <= dim; j += 8) store(to + j, _mm256_cvtph_ps(load<__m128i>(from + 2 * j)));
#elif defined(__aarch64__)
      for (; j + 4 <= dim; j += 4) store(to + j, vcvt_f32_f16(load<float16x4_t>(from + 2 * j)));
#endif
      for (; j < dim; ++j) to[j] = widen_float16(load<uint16_t>(from + 2 * j));
      break;
    case Type::bf16:
      for (; j < dim; ++j) to[j] = widen_bfloat16(load<uint16_t>(from + 2 * j));
      break;
    case Type::i8:
      for (; j < dim; ++j) to[j] = int8_t(from[j]);
      break;
    case Type::u8:
      for (; j < dim; ++j) to[j] = uint8_t(from[j]);
      break;
    case Type::f64:
      // Memory gives a long run sooner as four side by side.
      if (const int64_t quarter = dim / 32 * 8; quarter >= 2048) {
        for (; j < quarter; j += 8) {
          SS_UNROLL for (int r = 0; r < 4; ++r) narrow_eight(from + 8 * (j + r * quarter), to + j + r * quarter);
        }
        j *= 4;
      }
      for (; j + 8 <= dim; j += 8) {
        __builtin_prefetch(from + 8 * j + 4096, 0, 2);  // which is usually in the rows that come next
        narrow_eight(from + 8 * j, to + j);
      }
      for (; j < dim; ++j) to[j] = float(load<double>(from + 8 * j));
      break;
    default:
      memcpy(to, from, 4 * dim);
  }
}

float subtract_centre(const float* row, const float* centre, Centring centring, int64_t dim, float* v) {
  // Magnitudes are compared as integers, which the compiler may vectorise.
  int32_t largest = 0;
  for (int64_t j = 0; j < dim; ++j) {
    v[j] = centring.scale * row[j] - centring.shift * centre[j];
    largest = greater(largest, bit_cast<int32_t>(v[j]) & 0x7fffffff);
  }
  return bit_cast<float>(largest);
}

void encode(const float* v, const float* centre, int64_t dim, Coding& coding, uint8_t* codes) {
  // Adding this leaves the nearest integer, plus the offset, in the low byte.
  constexpr float kRounder = 0x1.8p23f + kCodeOffset;
  const int64_t pitch = code_pitch(dim);
  if (coding.step == 0) {
    memset(codes, kCodeOffset, pitch);
    return;
  }
  const float inverse = 1 / coding.step;
  Floats residuals{}, squares{}, products{};
  const auto add = [&](int64_t j, Floats value, Floats mean) __attribute__((always_inline)) {
    const Floats z = value * inverse, shifted = z + kRounder, r = z - (shifted - kRounder);
    residuals += r * r;
    squares += z * z;
    products += value * mean;
    store_bytes(codes + j, Ints(shifted) & 0xff);
  };
  int64_t j = 0;
  for (; j + kLanes <= dim; j += kLanes) add(j, load<Floats>(v + j), load<Floats>(centre + j));
  if (j < dim) add(j, load_first(v + j, dim - j), load_first(centre + j, dim - j));
  if (dim < pitch) memset(codes + dim, kCodeOffset, pitch - dim);
  coding.residual_square = sum(residuals);
  coding.coded_square = sum(squares);
  coding.centre_product = sum(products);
}

// kRows rows by two vectors of columns.
template <int kRows>
SS_INLINE void project_tile(const float* rows, int64_t dim, const float* basis, int64_t columns, float* to) {
  for (int64_t first = 0; first < dim; first += kProjectionRun) {
    Floats sums[kRows][2] = {};
    for (int64_t j = first, end = lesser(dim, first + kProjectionRun); j < end; ++j) {
      const Floats left = load<Floats>(basis + j * columns), right = load<Floats>(basis + j * columns + kLanes);
      SS_UNROLL for (int r = 0; r < kRows; ++r) {
        sums[r][0] += rows[r * dim + j] * left;
        sums[r][1] += rows[r * dim + j] * right;
      }
    }
    SS_UNROLL for (int i = 0; i < 2 * kRows; ++i) {
      float* at = to + i / 2 * columns + i % 2 * kLanes;
      store(at, first ? load<Floats>(at) + sums[i / 2][i % 2] : sums[i / 2][i % 2]);
    }
  }
}

void project(const float* rows, int count, int64_t dim, const float* basis, int64_t columns, float* to) {
  constexpr int kRows = 6;
  static_assert(kHeadMultiple % (2 * kLanes) == 0);
  for (int64_t column = 0; column < columns; column += 2 * kLanes) {
    int row = 0;
    for (; row + kRows <= count; row += kRows)
      project_tile<kRows>(rows + row * dim, dim, basis + column, columns, to + row * columns + column);
    for (; row < count; ++row)
      project_tile<1>(rows + row * dim, dim, basis + column, columns, to + row * columns + column);
  }
}

template <class V>
SS_INLINE void join_some(const char* high, const char* low, int64_t half, int64_t j, uint8_t* codes) {
  const V upper = load<V>(high + j), lower = low ? load<V>(low + j) : V{} + 0x88888888u;
  store(codes + j, (upper & 0xf0f0f0f0u) | (lower >> 4 & 0x0f0f0f0fu));
  store(codes + half + j, (upper << 4 & 0xf0f0f0f0u) | (lower & 0x0f0f0f0fu));
}

void join_planes(const char* const* high, const char* const* low, int rows, int64_t columns, uint8_t* codes) {
  constexpr int kAhead = 16;
  const int64_t half = columns / 2;
  for (int row = 0; row < rows; ++row, codes += columns) {
    const char *upper = high[row], *lower = low ? low[row] : nullptr;
    const int later = lesser(row + kAhead, rows - 1);
    for (int64_t j = 0; j < half; j += 64) {
      __builtin_prefetch(high[later] + j, 0, 2);
      if (low) __builtin_prefetch(low[later] + j, 0, 2);
    }
    int64_t j = 0;
    for (; j + 4 * kLanes <= half; j += 4 * kLanes) join_some<Words>(upper, lower, half, j, codes);
    for (; j < half; j += 16) join_some<Words4>(upper, lower, half, j, codes);
  }
}

void test(const Step* program, const Paged* columns, int64_t first, uint32_t (&passes)[kPredicateRows / 32]) {
  evaluate<kPredicateRows>(program, first, [&](int column) { return columns[column].at<int64_t>(first); }, passes);
}

constexpr RowOps kOps{widen,    sums_by<float>, square,      subtract_centre, encode,         project,    join_planes,
                      test,     lay_out_panels, widen_query, exact_merits<>,  merits_of_rows, interleave, bound_lines,
                      find_bar, list_reaching,  rank_few,    insert_line,     kExactPanel,    kBoundPanel};

}  // namespace
}  // namespace simsearch::cpu
