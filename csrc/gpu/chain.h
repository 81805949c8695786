// Launches that overlap the end of the kernel before them, where the device can do that. A search is a dozen short
// kernels in a row, and starting each takes a good part of its time.
#pragma once

#include "workspace.h"

namespace simsearch::gpu {

// A chained kernel's first parameter. Every thread must call `wait` before it touches global memory.
struct Chain {
  SS_DEVICE void wait() const {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
  }
};

template <class... Parameters, class... Arguments>
void launch_chained(Call& call, void (*kernel)(Chain, Parameters...), int64_t blocks, int threads, int shared_bytes,
                    const Arguments&... arguments) {
#if defined(SIMSEARCH_HIP)
  (void)shared_bytes;
  launch(kernel, blocks, threads, call.stream, Chain{}, arguments...);
#else
  std::optional<bool>& chains = call.workspace.chains;
  if (!chains) {  // a newer card may be running older code, which does not wait
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, kernel), "looking for code for this GPU");
    chains = attributes.ptxVersion >= 90;
  }
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{unsigned(blocks), unsigned(threads),      size_t(shared_bytes), call.stream,
                                  &early,           *chains && call.chained};
  if (blocks) check(cudaLaunchKernelEx(&config, kernel, Chain{}, arguments...), "launching a kernel");
#endif
}

}  // namespace simsearch::gpu
