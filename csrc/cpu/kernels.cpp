#include "kernels.h"

namespace simsearch::cpu {

const std::vector<Kernel>& kernels() {
  static const std::vector<Kernel> table{
      {"scalar", Isa::portable, &kPortableOps, &kScalar, nullptr, false, 6, 6},
#if defined(__x86_64__)
      {"avx2", Isa::avx2, &kAvx2Ops, &kAvx2, nullptr, false, 35, 35},
      {"avx2-omp", Isa::avx2, &kAvx2Ops, &kAvx2, nullptr, true, 35, 35},
      {"avx512", Isa::avx512_vnni, &kAvx512Ops, &kAvx512, nullptr, true, 60, 60},
      {"avx2-int8", Isa::avx2, &kAvx2Ops, &kAvx2, &kAvx2Int8, true, 100, 35},
      {"avx512-int8", Isa::avx512_vnni, &kAvx512Ops, &kAvx512, &kAvx512Int8, true, 220, 60},
      {"amx-int8", Isa::amx_int8, &kAvx512Ops, &kAvx512, &kAmxInt8, true, 800, 60},
#elif defined(__aarch64__)
      {"neon", Isa::neon, &kPortableOps, &kNeon, nullptr, true, 18, 18},
      {"neon-int8", Isa::neon, &kPortableOps, &kNeon, has(Isa::neon_dotprod) ? &kNeonDotInt8 : &kNeonInt8, true, 60,
       18},
#endif
  };
  return table;
}

}  // namespace simsearch::cpu
