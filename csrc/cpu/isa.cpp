#include "isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace simsearch::cpu {
namespace {

#if defined(__x86_64__)
bool has_f16c() {
  unsigned a, b, c, d;
  return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

// Linux hands out the tile registers only to a process that asks.
bool may_use_amx() {
#if defined(__linux__)
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  constexpr unsigned kTilesAndInt8 = 3u << 24;
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & kTilesAndInt8) == kTilesAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}
#endif

}  // namespace

bool has(Isa isa) {
#if defined(__x86_64__)
  static const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
  static const bool vnni = avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vnni");
  if (isa == Isa::avx2) return avx2;
  if (isa == Isa::avx512_vnni) return vnni;
  if (isa == Isa::amx_int8) {
    static const bool amx = vnni && may_use_amx();
    return amx;
  }
#elif defined(__aarch64__)
  if (isa == Isa::neon) return true;
#if defined(__linux__)
  if (isa == Isa::neon_dotprod) return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#endif
#endif
  return isa == Isa::portable;
}

std::string name_of(Isa isa) {
  const char* names[] = {"portable", "AVX2", "AVX-512 VNNI", "AMX", "NEON", "NEON dotprod"};
  return names[int(isa)];
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> found;
  for (Isa isa : {Isa::avx2, Isa::avx512_vnni, Isa::amx_int8, Isa::neon, Isa::neon_dotprod}) {
    if (has(isa)) found.push_back(name_of(isa));
  }
  return found;
}

}  // namespace simsearch::cpu
