// What a GPU kernel is: a scan of one stage against a batch of queries. Each back end has a table of them.
#pragma once

#include <vector>

#include "views.h"
#include "workspace.h"

namespace simsearch::gpu {

struct ScanWork {
  Call& call;
  const Batch& batch;
  const Segment& segment;
  Stage stage;
};

struct Kernel {
  const char* name;
  ScanFunction floats;  // a sketch kernel falls back on this where the sketch does not prune
  ScanFunction sketch;  // null for a float32 kernel
  double rate;          // rough multiply-adds a nanosecond for each multiprocessor, to keep launches interruptible
  // Why it cannot run on the current device, or nothing. Finding out may load a library, if that is allowed.
  std::string (*obstacle)(bool may_load) = nullptr;
  bool adjacent_tiles = false;  // it needs each stage to be one run of rows
};

const std::vector<Kernel>& kernels();

}  // namespace simsearch::gpu
