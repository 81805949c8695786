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

constexpr int kRowsPerLeader = 64;

struct Kernel {
  const char* name;
  ScanFunction floats;  // a sketch kernel falls back on this where the sketch does not prune
  ScanFunction sketch;  // null for a float32 kernel
  double rate;          // rough multiply-adds a nanosecond for each multiprocessor, to keep launches interruptible
  // Why it cannot run on the current device, or nothing. Finding out may load a library, if that is allowed.
  std::string (*obstacle)(bool may_load) = nullptr;
  bool adjacent_tiles = false;  // it needs each stage to be one run of rows
  // Like `sketch`, but makes a candidate only of the most promising of every kRowsPerLeader rows, with a value that is
  // no bound. It may decline, and then returns false.
  bool (*sample)(const ScanWork&) = nullptr;
};

const std::vector<Kernel>& kernels();

}  // namespace simsearch::gpu
