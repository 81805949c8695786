#include "isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <system_error>

#include "../system.h"

namespace simsearch::cpu {
namespace {

#if defined(__x86_64__)
bool has_f16c() {
  unsigned a, b, c, d;
  return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

bool has_int8_tiles() {
  constexpr unsigned kTilesAndInt8 = 3u << 24;
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & kTilesAndInt8) == kTilesAndInt8;
}
#endif

bool in_cpu(Isa isa) {
#if defined(__x86_64__)
  static const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
  static const bool vnni = avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vnni");
  static const bool amx = vnni && has_int8_tiles();
  if (isa == Isa::avx2) return avx2;
  if (isa == Isa::avx512_vnni) return vnni;
  if (isa == Isa::amx_int8) return amx;
#elif defined(__aarch64__)
  static const bool dotprod = os::has_dotprod();
  if (isa == Isa::neon) return true;
  if (isa == Isa::neon_dotprod) return dotprod;
#endif
  return isa == Isa::portable;
}

std::string name_of(Isa isa) {
  const char* names[] = {"portable", "AVX2", "AVX-512 VNNI", "AMX", "NEON", "NEON dotprod"};
  return names[int(isa)];
}

std::string amx_obstacle(bool may_ask) {
  if (!os::offers_tiles()) return "this operating system does not support AMX; Linux does from 5.16 on";
  if (!may_ask) return "";
  static const int refusal = os::request_tiles();
  if (!refusal) return "";
  return "the operating system refused this process AMX: " +
         (refusal == ENOSPC ? "a thread's signal stack is too small for its registers"
                            : std::generic_category().message(refusal));
}

}  // namespace

bool has(Isa isa) { return in_cpu(isa) && obstacle(isa, true).empty(); }

std::string obstacle(Isa isa, bool may_ask) {
  if (!in_cpu(isa)) return "this CPU has no " + name_of(isa);
  return isa == Isa::amx_int8 ? amx_obstacle(may_ask) : "";
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> found;
  for (Isa isa : {Isa::avx2, Isa::avx512_vnni, Isa::amx_int8, Isa::neon, Isa::neon_dotprod}) {
    if (obstacle(isa, false).empty()) found.push_back(name_of(isa));
  }
  return found;
}

}  // namespace simsearch::cpu
