// `neon-int8`: the sketch scan on sdot, or on smull and sadalp where the CPU lacks it. This file is compiled once for
// each. Both multiply signed bytes, so flipping the top bit takes the codes' offset out.
#include "int8_scan.h"

namespace simsearch::cpu {
namespace {

struct Dot {
  static constexpr bool kRemovesOffset = true;
  static SS_INLINE Words add(Words sums, Words codes, Words queries) {
    const int8x16_t a = int8x16_t(codes ^ 0x80808080u), b = int8x16_t(queries);
#if defined(SIMSEARCH_DOTPROD)
    return Words(vdotq_s32(int32x4_t(sums), a, b));
#else
    // Two products of codes within 127 fit 16 bits.
    const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    return Words(vpadalq_s16(int32x4_t(sums), pairs));
#endif
  }
};

void scan_codes(const Scan& scan) {
  scan.panel == 1 ? scan_codes_by_row<Dot>(scan) : scan_codes_by_panel<Dot, 4, 4>(scan);
}

}  // namespace

#if defined(SIMSEARCH_DOTPROD)
const Scanner kNeonDotInt8{scan_codes, 8, 4 * kLanes, scan_coarse_codes<Dot>, multiply_codes<Dot>};
#else
const Scanner kNeonInt8{scan_codes, 8, 4 * kLanes, scan_coarse_codes<Dot>, multiply_codes<Dot>};
#endif

}  // namespace simsearch::cpu
