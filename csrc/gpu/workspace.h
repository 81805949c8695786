// What one device keeps between calls, so that a warm call allocates nothing, and the state of one call.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "../cpu/threads.h"
#include "devices.h"
#include "filter_cache.h"

namespace simsearch::gpu {

struct ScanWork;
using ScanFunction = void (*)(const ScanWork&);

// Throws unless this build has code that the current device can run.
void check_code_for_device();

// Calls take turns with it. Its buffers grow on demand, each up to its share of `scratch` bytes.
struct Workspace {
  // The kernels of an `urgent` one start before those of others.
  Workspace(int device, int64_t scratch, bool urgent);
  ~Workspace();

  int64_t batch_bytes() const { return scratch / 2; }      // `batch`: queries, candidates and the best so far
  int64_t sketch_bytes() const { return scratch / 4; }     // `sketch`: codes made or gathered for this call
  int64_t incoming_bytes() const { return scratch / 16; }  // each of `incoming`, and `spare`
  int64_t filter_bytes() const { return scratch / 32; }    // `filters`, beyond the one in use

  int device;
  int64_t scratch;
  DeviceInfo info;
  Stream compute, transfer;
  DeviceMemory batch, sketch, incoming[2], spare, centre;
  FilterCache filters;
  Event incoming_free[2];
  std::deque<PinnedMemory> pinned;  // see Pinned
  size_t pinned_in_use = 0;

  struct Staging {
    PinnedMemory memory;
    Event sent;
  } staging[3];
  int next_staging = 0;
  bool in_use = false;

  std::shared_ptr<void> library;  // a vendor library's handle
  // The best of each kind that this device has, once it has been looked up.
  ScanFunction matrix_scan = nullptr;
  std::optional<ScanFunction> rounded_scan;
  std::optional<bool> chains;  // see chain.h
};

class Call {
 public:
  // `stream` is the caller's, where any of its arrays are on the device.
  Call(Workspace& workspace, StreamHandle stream, cpu::Team& team);
  // A call that fails may leave work in flight, on buffers that the next one reuses.
  ~Call();

  using Fill = std::function<void(int64_t begin, int64_t end, char* to)>;

  // Sends `count` items through pinned buffers, which several threads fill while the previous one travels. Work queued
  // on `stream` afterwards sees them. The caller makes sure that nothing still reads the destination. Without
  // `overlap`, a small copy waits its turn on `stream`.
  void upload(void* to, int64_t count, int64_t item_bytes, const Fill& fill, bool overlap = true);
  void upload(void* to, const void* from, int64_t bytes);

  // What `upload` is made of. It fills a pinned buffer with a piece of the items, leaves `extra_bytes` for each after
  // them, and has `carry` queue on `carrier` whatever reads it.
  void stage(int64_t count, int64_t item_bytes, int64_t extra_bytes, const Fill& fill, StreamHandle carrier,
             const std::function<void(int64_t first, int64_t count, char* pinned)>& carry);

  static constexpr double kPaceNanoseconds = 20e6;
  // Notes queued work, and when enough has piled up waits for it, so that the call can be interrupted.
  void pace(double nanoseconds);

  Workspace& workspace;
  StreamHandle stream;
  cpu::Team& team;
  bool chained = true;  // see chain.h

 private:
  OnDevice on_device_;
  double queued_ = 0;
};

// Host memory that kernels read and write directly, for as long as this lives. Wait for them before it ends.
template <class T>
class Pinned {
 public:
  Pinned(Call& call, int64_t count) : workspace_(call.workspace) {
    if (workspace_.pinned_in_use == workspace_.pinned.size()) workspace_.pinned.emplace_back();
    data_ = workspace_.pinned[workspace_.pinned_in_use].reserve<T>(count);
    ++workspace_.pinned_in_use;
  }
  Pinned(const Pinned&) = delete;
  ~Pinned() { --workspace_.pinned_in_use; }

  T* get() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  Workspace& workspace_;
  T* data_;
};

}  // namespace simsearch::gpu
