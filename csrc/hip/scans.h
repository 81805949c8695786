// The HIP scans, one a file. kernels.cpp makes kernels of them.
#pragma once

#include "../gpu/kernels.h"

namespace simsearch::gpu {

void float_scan(const ScanWork& work);
void int8_scan(const ScanWork& work);

// Converted from csrc/cuda at build time.
void naive_scan(const ScanWork& work);
void tiled_scan(const ScanWork& work);

}  // namespace simsearch::gpu
