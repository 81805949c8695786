// The table of CPU kernels.
#pragma once

#include <vector>

#include "isa.h"
#include "row_ops.h"
#include "scan.h"

namespace simsearch::cpu {

struct Kernel {
  const char* name;
  Isa isa;
  const RowOps* ops;
  const Scanner* floats;  // a sketch kernel falls back on this where the sketch does not prune
  const Scanner* sketch;  // null for a float32 kernel
  bool threaded;
  double rate, float_rate;  // rough multiply-adds a nanosecond on one core, of its first scan and of `floats`
};

// All that were built, whether or not this CPU runs them, slowest first.
const std::vector<Kernel>& kernels();

}  // namespace simsearch::cpu
