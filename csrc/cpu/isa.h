// What this CPU and operating system can run. Compiled without instruction-set flags.
#pragma once

#include <string>
#include <vector>

namespace simsearch::cpu {

enum class Isa { portable, avx2, avx512_vnni, amx_int8, neon, neon_dotprod };

bool has(Isa isa);
std::string name_of(Isa isa);
std::vector<std::string> instruction_sets();

}  // namespace simsearch::cpu
