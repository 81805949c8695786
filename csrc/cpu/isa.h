// What this CPU and operating system can run. Compiled without instruction-set flags.
#pragma once

#include <string>
#include <vector>

namespace simsearch::cpu {

enum class Isa { portable, avx2, avx512_vnni, amx_int8, neon, neon_dotprod };

// Whether its instructions may be run. For AMX that takes the system's permission, which the first call asks for.
bool has(Isa isa);
// Why not, or nothing. Unless it `may_ask`, a permission that would be needed is taken as given.
std::string obstacle(Isa isa, bool may_ask);
// The names of those that are there. This asks for nothing.
std::vector<std::string> instruction_sets();

}  // namespace simsearch::cpu
