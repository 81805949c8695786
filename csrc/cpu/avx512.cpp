// `avx512`: the float32 scan on 512-bit vfmadd.
#include "float_scan.h"

namespace simsearch::cpu {
namespace {

// Plain queries wait for memory, and with short rows the wider vectors take nearly twice as long.
void scan_widely(const Scan& scan) { scan.panel == 1 ? kAvx2.scan(scan) : float_scan(scan); }

}  // namespace

const Scanner kAvx512 = float_scanner(scan_widely);

}  // namespace simsearch::cpu
