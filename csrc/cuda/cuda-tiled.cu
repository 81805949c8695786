// `cuda-tiled`: float32 on shared-memory tiles, or one fused pass over the rows for few queries.
#include <cuda_runtime.h>

#include "../gpu/tile_scan.h"

namespace simsearch::gpu {

void tiled_scan(const ScanWork& work) {
  with_reader(work.segment.vectors, [&](auto reader) { portable_scan<FloatOperands<decltype(reader)>>(work); });
}

}  // namespace simsearch::gpu
