// Names a stage on a profiler's timeline. It costs nothing when none is attached.
#pragma once

#if !defined(SIMSEARCH_HIP) && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#define SIMSEARCH_NVTX
#endif

namespace simsearch::gpu {

struct Trace {
  Trace(const Trace&) = delete;
#if defined(SIMSEARCH_NVTX)
  explicit Trace(const char* name) { nvtxRangePushA(name); }
  ~Trace() { nvtxRangePop(); }
#else
  explicit Trace(const char*) {}
#endif
};

}  // namespace simsearch::gpu
