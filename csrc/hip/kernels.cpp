#include "scans.h"

namespace simsearch::gpu {
namespace {

// Tiles pay only where the rows are long enough to reuse.
void converted_scan(const ScanWork& work) { work.batch.dim <= 16 ? naive_scan(work) : tiled_scan(work); }

}  // namespace

RoundedScan rounded_scan(Call&, const Rows&, bool) { return {}; }

const std::vector<Kernel>& kernels() {
  static const std::vector<Kernel> table{
      {"hip-hipify", converted_scan, nullptr, 50},
      {"hip", float_scan, nullptr, 50},
      {"hip-int8", float_scan, int8_scan, 200},
  };
  return table;
}

}  // namespace simsearch::gpu
