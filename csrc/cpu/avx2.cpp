// `avx2` and `avx2-omp`: the float32 scan on vfmadd, on one thread and on many.
#include "float_scan.h"

const simsearch::cpu::Scanner simsearch::cpu::kAvx2 = float_scanner();
