// `cuda-int8-dp4a`: the sketch scan on dp4a. `cuda-int8` uses it for few queries, and on Turing for all.
#include "../gpu/tile_scan.h"
#include "scans.h"

namespace simsearch::gpu {

void dp4a_scan(const ScanWork& work) { portable_scan<CodeOperands>(work); }

}  // namespace simsearch::gpu
