// Compiled for AMD cards with and without a dot instruction, by scripts/check-build hip-compiles.
#include "gpu/vendor.h"

__global__ void one_product(int* values) { values[0] = simsearch::gpu::dot4(values[1], values[2], values[3]); }
