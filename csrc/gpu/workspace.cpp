#include "workspace.h"

#include <exception>

#include "trace.h"

namespace simsearch::gpu {

Workspace::Workspace(int device, int64_t scratch, bool urgent)
    : device(device), scratch(scratch), info(device_info(device)), compute(urgent), transfer(urgent) {}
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

void Call::stage(int64_t count, int64_t item_bytes, int64_t extra_bytes, const Fill& fill, StreamHandle carrier,
                 const std::function<void(int64_t, int64_t, char*)>& carry) {
  Trace trace("upload");
  Counters::instance().sent += count * item_bytes;
  const int64_t piece = greater<int64_t>(1, (16 << 20) / (item_bytes + extra_bytes));
  for (int64_t first = 0; first < count; first += piece) {
    const int64_t items = lesser(piece, count - first);
    Workspace::Staging& staging = workspace.staging[workspace.next_staging++];
    workspace.next_staging %= 3;
    staging.sent.wait();
    // Allocating takes milliseconds, so sizes that differ a little must not each cause it.
    const int64_t bytes = items * (item_bytes + extra_bytes) + extra_bytes;
    char* pinned = staging.memory.reserve<char>(int64_t(1) << (64 - __builtin_clzll((bytes - 1) | 0x3ffff)));
    team.for_ranges(items, item_bytes / 8.0,
                    [&](int64_t begin, int64_t end) { fill(first + begin, first + end, pinned + begin * item_bytes); });
    carry(first, items, pinned);
    staging.sent.record(carrier);
    if (carrier != stream && first + items == count) staging.sent.hold(stream);
    team.poll();
  }
}

void Call::upload(void* to, int64_t count, int64_t item_bytes, const Fill& fill, bool overlap) {
  // A small copy takes less time than ordering two streams does.
  const StreamHandle carrier = overlap || count * item_bytes > 256 << 10 ? workspace.transfer : stream;
  stage(count, item_bytes, 0, fill, carrier, [&](int64_t first, int64_t items, char* pinned) {
    copy(static_cast<char*>(to) + first * item_bytes, pinned, items * item_bytes, carrier);
  });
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
  if ((queued_ += nanoseconds) < kPaceNanoseconds) return;
  queued_ = 0;
  wait_for(stream);
}

}  // namespace simsearch::gpu
