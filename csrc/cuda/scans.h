// The CUDA scans, one a file. kernels.cpp makes kernels of them.
#pragma once

#include "../gpu/kernels.h"

namespace simsearch::gpu {

void naive_scan(const ScanWork& work);
void tiled_scan(const ScanWork& work);
void cublas_scan(const ScanWork& work);
void tf32_scan(const ScanWork& work);
void tf32_wgmma_scan(const ScanWork& work);
bool suits_tf32_wgmma(const Rows& rows);
void dp4a_scan(const ScanWork& work);
void mma_scan(const ScanWork& work);
void wgmma_scan(const ScanWork& work);
bool wgmma_sample(const ScanWork& work);

std::string cublas_obstacle(bool may_load);

// Whether the code that the current device would run has the instructions: a newer card may be running older PTX.
bool has_mma();
bool has_wgmma();
bool has_tf32_wgmma();

// A kernel that was compiled for an architecture without its instructions is empty, and has no shared memory.
template <class Function>
bool has_body(Function* kernel) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel), "looking for code for this GPU");
  return attributes.sharedSizeBytes > 0;
}

}  // namespace simsearch::gpu
