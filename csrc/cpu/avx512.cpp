// `avx512`: the float32 scan on 512-bit vfmadd.
#include "float_scan.h"

const simsearch::cpu::Scanner simsearch::cpu::kAvx512 = kFloatScanner;
