// `neon`: the float32 scan on fmla.
#include "float_scan.h"

const simsearch::cpu::Scanner simsearch::cpu::kNeon = float_scanner();
