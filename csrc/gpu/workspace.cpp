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

Call::Call(Workspace& workspace, StreamHandle stream, cpu::Team& team)
    : workspace(workspace), stream(stream), team(team), on_device_(workspace.device) {
  // Only a signal handler or a finaliser, run by the thread that holds the turn, can get here in the middle of a call.
  if (std::exchange(workspace.in_use, true))
    throw CallDeclined("the GPU is in use by the search that this one interrupted");
}

Call::~Call() {
  workspace.in_use = false;
  if (!std::uncaught_exceptions()) return;
  (void)GPU(StreamSynchronize)(workspace.transfer);
  (void)GPU(StreamSynchronize)(stream);
}

void Call::upload(void* to, int64_t count, int64_t item_bytes, const Fill& fill, bool overlap) {
  Trace trace("upload");
  const int64_t piece = greater<int64_t>(1, (16 << 20) / item_bytes);
  // A small copy takes less time than ordering two streams does.
  const StreamHandle carrier = overlap || count * item_bytes > 256 << 10 ? workspace.transfer : stream;
  for (int64_t first = 0; first < count; first += piece) {
    const int64_t items = lesser(piece, count - first);
    Workspace::Staging& staging = workspace.staging[workspace.next_staging++];
    workspace.next_staging %= 3;
    staging.sent.wait();
    char* pinned = staging.memory.reserve<char>(items * item_bytes);
    team.for_ranges(items, item_bytes / 8.0,
                    [&](int64_t begin, int64_t end) { fill(first + begin, first + end, pinned + begin * item_bytes); });
    copy(static_cast<char*>(to) + first * item_bytes, pinned, items * item_bytes, carrier);
    staging.sent.record(carrier);
    if (carrier != stream && first + items == count) staging.sent.hold(stream);
    team.poll();
  }
}

void Call::upload(void* to, const void* from, int64_t bytes) {
  upload(
      to, bytes, 1,
      [&](int64_t begin, int64_t end, char* pinned) {
        memcpy(pinned, static_cast<const char*>(from) + begin, end - begin);
      },
      false);
}

void Call::pace(double nanoseconds) {
  team.poll();
  if ((queued_ += nanoseconds) < 20e6) return;
  queued_ = 0;
  wait_for(stream);
}

}  // namespace simsearch::gpu
