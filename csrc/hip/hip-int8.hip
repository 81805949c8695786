// `hip-int8`: the sketch scan on v_dot4_i32_i8 (v_dot4_i32_iu8 from RDNA 3 on).
#include "../gpu/tile_scan.h"
#include "scans.h"

namespace simsearch::gpu {

void int8_scan(const ScanWork& work) { portable_scan<CodeOperands>(work); }

}  // namespace simsearch::gpu
