#include "scans.h"

namespace simsearch::gpu {
namespace {

// Up to this many queries, reading the sketch takes longer than multiplying it without tensor cores.
constexpr int kFewQueries = 4;

ScanFunction best_scan(const ScanWork& work) {
  if (work.batch.count <= kFewQueries) return dp4a_scan;
  ScanFunction& chosen = work.call.workspace.matrix_scan;
  if (!chosen) chosen = has_wgmma() ? wgmma_scan : has_mma() ? mma_scan : dp4a_scan;
  return chosen;
}

void int8_scan(const ScanWork& work) { best_scan(work)(work); }

bool int8_sample(const ScanWork& work) { return best_scan(work) == wgmma_scan && wgmma_sample(work); }

std::string mma_obstacle(bool) {
  return has_mma() ? "" : "it needs an Ampere or newer GPU, and a build that has code for it";
}

}  // namespace

RoundedScan rounded_scan(Call& call, const Rows& vectors, bool picked) {
  std::optional<ScanFunction>& best = call.workspace.rounded_scan;
  if (!best) best = has_tf32_wgmma() ? tf32_wgmma_scan : has_mma() ? tf32_scan : nullptr;
  if (*best == tf32_wgmma_scan && !picked && suits_tf32_wgmma(vectors)) return {tf32_wgmma_scan, 1280, 0.0007, 128};
  return {*best ? tf32_scan : nullptr, 540, 0.003, 32};
}

const std::vector<Kernel>& kernels() {
  static const std::vector<Kernel> table{
      {"cuda-naive", naive_scan, nullptr, 5},
      {"cuda-tiled", tiled_scan, nullptr, 100},
      {"cuda-cublas", cublas_scan, nullptr, 100, cublas_obstacle, true},
      {"cuda-tf32", tiled_scan, nullptr, 100, mma_obstacle, false, nullptr, true},
      {"cuda-int8-dp4a", tiled_scan, dp4a_scan, 300},
      {"cuda-int8-mma", tiled_scan, mma_scan, 1000, mma_obstacle},
      {"cuda-int8", tiled_scan, int8_scan, 2000, nullptr, false, int8_sample},
  };
  return table;
}

}  // namespace simsearch::gpu
