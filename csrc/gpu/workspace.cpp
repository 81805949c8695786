#include "workspace.h"

#include <exception>

#include "trace.h"

namespace simsearch::gpu {

int device_count() {
  int count = 0;
  check(GPU(GetDeviceCount)(&count), "looking for a device");
  return count;
}

DeviceInfo device_info(int device) {
  DeviceProperties properties;
  check(GPU(GetDeviceProperties)(&properties, device), "describing a device");
  return {properties.name, properties.major, properties.minor, properties.multiProcessorCount};
}

int64_t free_memory(int device) {
  OnDevice on_device(device);
  size_t free = 0, total = 0;
  check(GPU(MemGetInfo)(&free, &total), "starting");
  return free;
}

Workspace::Workspace(int device, int64_t scratch) : device(device), scratch(scratch), info(device_info(device)) {}
Workspace::~Workspace() = default;

Call::~Call() {
  if (!std::uncaught_exceptions()) return;
  (void)GPU(StreamSynchronize)(workspace.transfer);
  (void)GPU(StreamSynchronize)(stream);
}

void Call::upload(void* to, int64_t count, int64_t item_bytes, const Fill& fill) {
  Trace trace("upload");
  const int64_t piece = greater<int64_t>(1, (16 << 20) / item_bytes);
  for (int64_t first = 0; first < count; first += piece) {
    const int64_t items = lesser(piece, count - first);
    Workspace::Staging& staging = workspace.staging[workspace.next_staging++];
    workspace.next_staging %= 3;
    staging.sent.wait();
    char* pinned = staging.memory.reserve<char>(items * item_bytes);
    team.for_ranges(items, item_bytes / 8.0,
                    [&](int64_t begin, int64_t end) { fill(first + begin, first + end, pinned + begin * item_bytes); });
    copy(static_cast<char*>(to) + first * item_bytes, pinned, items * item_bytes, workspace.transfer);
    staging.sent.record(workspace.transfer);
    if (first + items == count) staging.sent.hold(stream);
    team.poll();
  }
}

void Call::upload(void* to, const void* from, int64_t bytes) {
  upload(to, bytes, 1, [&](int64_t begin, int64_t end, char* pinned) {
    memcpy(pinned, static_cast<const char*>(from) + begin, end - begin);
  });
}

void Call::pace(double nanoseconds) {
  team.poll();
  if ((queued_ += nanoseconds) < 20e6) return;
  queued_ = 0;
  wait_for(stream);
}

}  // namespace simsearch::gpu
