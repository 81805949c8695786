// `avx512-int8`: the sketch scan on vpdpbusd (VNNI), which takes full 8-bit queries.
#include "int8_scan.h"

namespace simsearch::cpu {
namespace {

struct Dot {
  static constexpr bool kRemovesOffset = false;
  static SS_INLINE Words add(Words sums, Words codes, Words queries) {
    // As an intrinsic, GCC 12 copies the sums to another register and back around every use.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(queries));
    return sums;
  }
};

void scan_codes(const Scan& scan) {
  scan.panel == 1 ? scan_codes_by_row<Dot>(scan) : scan_codes_by_panel<Dot, 8, 2>(scan);
}

}  // namespace

const Scanner kAvx512Int8{scan_codes, 12, 2 * kLanes, scan_coarse_codes<Dot>, multiply_codes<Dot>};

}  // namespace simsearch::cpu
