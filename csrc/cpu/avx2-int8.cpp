// `avx2-int8`: the sketch scan on vpmaddubsw and vpmaddwd.
//
// vpmaddubsw adds two byte products into 16 bits and saturates, and widening its result costs a second multiplication.
// `least_step` codes each query just coarsely enough that no pair saturates and that four results can be added in 16
// bits before they are widened. That is five multiplications where eight were, and on Gaussian data it keeps more
// precision than 7-bit codes would.
#include "int8_scan.h"

namespace simsearch::cpu {
namespace {

using Shorts = uint16_t __attribute__((vector_size(32)));

SS_INLINE Shorts pair_products(Words codes, Words queries) {
  return Shorts(_mm256_maddubs_epi16(__m256i(codes), __m256i(queries)));
}

SS_INLINE Words widen_pairs(Shorts sums) { return Words(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1))); }

struct Dot {
  static constexpr bool kRemovesOffset = false;
  static SS_INLINE Words add(Words sums, Words codes, Words queries) {
    return sums + widen_pairs(pair_products(codes, queries));
  }
};

// A pair's codes sum to at most 127 + 1 in size after rounding, and 255 * 128 fits. The eight codes that share a
// 16-bit lane have sizes that sum to at most 253 + 4, and 127 * 257 fits, once the offset is taken out.
float least_step(const float* v, int64_t dim) {
  const auto sizes = [](Floats x) { return Floats(Ints(x) & 0x7fffffff); };
  const auto with_neighbours = [](Floats x) { return x + shuffle<1, 0, 3, 2, 5, 4, 7, 6>(x, x); };
  Floats pairs{}, lanes{};
  for (int64_t j = 0; j < dim; j += 16) {
    const int64_t left = lesser<int64_t>(16, dim - j);
    const Floats low = load_first(v + j, left), high = load_first(v + j + kLanes, left - kLanes);
    pairs = larger(pairs, larger(sizes(with_neighbours(low)), sizes(with_neighbours(high))));
    const Floats both = sizes(low) + sizes(high);
    lanes = larger(lanes, with_neighbours(both + shuffle<4, 5, 6, 7, 0, 1, 2, 3>(both, both)));
  }
  return greater(largest(pairs) / 127, largest(lanes) / 253);
}

void scan_panels(const Scan& scan) {
  constexpr int kRows = 8;
  const int64_t pitch = code_pitch(scan.dim);
  Shorts* offsets = reinterpret_cast<Shorts*>(scan.scratch);
  for (int query = scan.first_query; query < scan.end_query; query += kLanes) {
    const Words* panel = reinterpret_cast<const Words*>(scan.queries + query * scan.query_bytes);
    for (int64_t j = 0; j < pitch; j += 16) {
      offsets[j / 16] = Shorts{};
      for (int i = 0; i < 4; ++i)
        offsets[j / 16] -= pair_products(Words{} + kCodeOffset * 0x01010101u, panel[j / 4 + i]);
    }
    for (int row = 0; row < scan.rows; row += kRows) {
      const char* x[kRows];
      SS_UNROLL for (int r = 0; r < kRows; ++r) x[r] = scan.row[row + r];
      Words sums[kRows] = {};
      const Words* q = panel;
      const Shorts* offset = offsets;
      for (int64_t j = 0; j < pitch; j += 16, q += 4, ++offset) {
        if (query == 0) fetch_ahead<kRows, 16>(scan, row, j);
        SS_UNROLL for (int r = 0; r < kRows; ++r) {
          Shorts lanes = *offset;  // the sum may wrap on the way, but ends in range
          SS_UNROLL for (int i = 0; i < 4; ++i) {
            lanes += pair_products(Words{} + load<uint32_t>(x[r] + j + 4 * i), q[i]);
            asm("" : "+x"(lanes));  // or GCC reorders the additions and spills
          }
          sums[r] += widen_pairs(lanes);
          asm volatile("" : "+x"(sums[r]));
        }
      }
      select_queries<kRows>(scan, query, row, [&](int r) { return to_floats(sums[r]); });
    }
  }
}

void scan_codes(const Scan& scan) { scan.panel == 1 ? scan_codes_by_row<Dot>(scan) : scan_panels(scan); }

}  // namespace

const Scanner kAvx2Int8{scan_codes, 5, kLanes, scan_coarse_codes<Dot>, multiply_codes<Dot>, least_step};

}  // namespace simsearch::cpu
