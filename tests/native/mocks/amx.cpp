// isa.cpp on a CPU with AMX: amx ERRNO, where -1 is a Linux that knows nothing of it. Prints what each step asked for.
#include <cpuid.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <system_error>

#include "cpu/isa.h"

#define __builtin_cpu_supports(feature) true
#define __get_cpuid(leaf, a, b, c, d) (*(c) = ~0u)
#define __get_cpuid_count(leaf, part, a, b, c, d) (*(d) = ~0u)
#include <unistd.h>
#define syscall(number, ...) mock_arch_prctl(__VA_ARGS__)

static int answer, requests;

static long mock_arch_prctl(int option, unsigned long* supported) {
  if (option != 0x1021 || answer < 0) return errno = EINVAL, -1;
  return *supported = 3ul << 17, 0;
}

static long mock_arch_prctl(int option, int state) {
  requests += option == 0x1023 && state == 18;
  return (errno = answer) ? -1 : 0;
}

#include "cpu/isa.cpp"

int main(int, char** arguments) {
  using namespace simsearch::cpu;
  answer = atoi(arguments[1]);
  const std::string best = instruction_sets().back();
  obstacle(Isa::amx_int8, false), has(Isa::avx512_vnni);
  printf("%s after %d requests\n", best.c_str(), requests);
  const std::string why = obstacle(Isa::amx_int8, true);
  const bool usable = has(Isa::amx_int8);
  printf("%s after %d requests\n", usable ? "usable" : why.c_str(), requests);
}
