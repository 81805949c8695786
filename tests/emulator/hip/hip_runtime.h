// Stands in for HIP's runtime, with two devices.
//
// A stream runs nothing until something waits for it, and then only what that needs. So work that is not ordered by an
// event or a wait runs in the wrong order, and host memory that is reused too early arrives changed. Using a stream, an
// event or memory under another device than its own aborts. So does a launch on a card that SIMSEARCH_EMULATED_CARD
// names, for which there is no code.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "kernels.h"

enum hipError_t { hipSuccess, hipErrorOutOfMemory, hipErrorNotSupported };
enum hipDeviceAttribute_t { hipDeviceAttributeClockRate, hipDeviceAttributeMemoryClockRate };
enum { hipMemcpyDefault, hipStreamNonBlocking, hipEventDisableTiming };

struct hipDeviceProp_t {
  const char* name = "CPU emulator";
  int major = 0, minor = 0, multiProcessorCount = 1, warpSize = SIMSEARCH_EMULATED_WAVE, memoryBusWidth = 0;
  const char* gcnArchName = getenv("SIMSEARCH_EMULATED_CARD") ? getenv("SIMSEARCH_EMULATED_CARD") : "emulator";
};

struct hipPointerAttribute_t {
  int device;
};

namespace emulator {

constexpr int kDevices = 2;
inline thread_local int device = 0;

inline void require(bool condition, const char* otherwise) {
  if (!condition) fprintf(stderr, "emulator: %s\n", otherwise), abort();
}

struct Queue {
  int device;
  std::deque<std::function<void()>> waiting;
  uint64_t queued = 0, done = 0;

  void run_until(uint64_t position) {
    while (done < position) {
      const std::function<void()> work = std::move(waiting.front());
      waiting.pop_front();
      work();
      ++done;
    }
  }
};

using Stream = std::shared_ptr<Queue>;

struct Event {
  int device;
  Stream stream;
  uint64_t position = 0;
};

struct Machine {
  std::mutex mutex;
  std::set<Stream*> streams;
  std::map<char*, std::pair<size_t, int>> memory;  // the size and the device, which is -1 for pinned memory
};

// Holds the one lock. The machine is never destroyed, since Python may free memory very late.
struct Locked {
  static Machine& machine() {
    static Machine* const only = new Machine;
    return *only;
  }
  Machine* operator->() { return &machine(); }
  std::lock_guard<std::mutex> lock{machine().mutex};
};

// The default stream runs at once.
inline hipError_t enqueue(Stream* stream, std::function<void()> work) {
  Locked locked;
  if (!stream) return work(), hipSuccess;
  require((*stream)->device == device, "a stream of another device");
  (*stream)->waiting.push_back(std::move(work));
  ++(*stream)->queued;
  return hipSuccess;
}

inline void check_owner(const void* address) {
  Locked locked;
  auto next = locked->memory.upper_bound(static_cast<char*>(const_cast<void*>(address)));
  if (next == locked->memory.begin()) return;
  const auto& [first, held] = *--next;
  require(address >= first + held.first || held.second < 0 || held.second == device, "memory of another device");
}

inline void launch(unsigned blocks, unsigned threads, Stream* stream, std::function<void()> kernel) {
  require(!getenv("SIMSEARCH_EMULATED_CARD"), "no code for this card");
  enqueue(stream, [=] { run_grid(blocks, threads, kernel); });
}

// Fresh memory is filled with noise, so that nothing gets by on zeros. SIMSEARCH_EMULATED_MEMORY caps an allocation,
// and the device that SIMSEARCH_EMULATED_BROKEN names has none.
inline hipError_t allocate(void** memory, size_t bytes, int owner) {
  const char *most = getenv("SIMSEARCH_EMULATED_MEMORY"), *broken = getenv("SIMSEARCH_EMULATED_BROKEN");
  if ((most && owner >= 0 && bytes > size_t(atoll(most))) || (broken && atoi(broken) == device) ||
      posix_memalign(memory, 256, bytes))
    return hipErrorOutOfMemory;
  memset(*memory, 0xa5, bytes);
  Locked()->memory[static_cast<char*>(*memory)] = {bytes, owner};
  return hipSuccess;
}

}  // namespace emulator

using hipStream_t = emulator::Stream*;
using hipEvent_t = emulator::Event*;

inline hipError_t hipMalloc(void** memory, size_t bytes) { return emulator::allocate(memory, bytes, emulator::device); }
inline hipError_t hipHostMalloc(void** memory, size_t bytes, int) { return emulator::allocate(memory, bytes, -1); }

// It waits for the device, as the real one does.
inline hipError_t hipFree(void* memory) {
  emulator::check_owner(memory);
  emulator::Locked locked;
  for (emulator::Stream* stream : locked->streams) {
    if ((*stream)->device == emulator::device) (*stream)->run_until((*stream)->queued);
  }
  locked->memory.erase(static_cast<char*>(memory));
  return free(memory), hipSuccess;
}
inline hipError_t hipHostFree(void* memory) { return hipFree(memory); }
inline hipError_t hipMemGetInfo(size_t* free, size_t* total) { return *free = *total = size_t(2) << 30, hipSuccess; }

inline hipError_t hipMemsetAsync(void* to, int value, size_t bytes, hipStream_t stream) {
  emulator::check_owner(to);
  return emulator::enqueue(stream, [=] { memset(to, value, bytes); });
}
inline hipError_t hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t bytes,
                                   size_t lines, int, hipStream_t stream) {
  emulator::check_owner(to);
  emulator::check_owner(from);
  return emulator::enqueue(stream, [=] {
    for (size_t i = 0; i < lines; ++i) {
      memcpy(static_cast<char*>(to) + i * to_pitch, static_cast<const char*>(from) + i * from_pitch, bytes);
    }
  });
}
inline hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, int kind, hipStream_t stream) {
  return hipMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

inline hipError_t hipGetDeviceCount(int* count) { return *count = emulator::kDevices, hipSuccess; }
inline hipError_t hipGetDevice(int* device) { return *device = emulator::device, hipSuccess; }
inline hipError_t hipSetDevice(int device) { return emulator::device = device, hipSuccess; }
inline hipError_t hipGetDeviceProperties(hipDeviceProp_t*, int) { return hipSuccess; }
inline hipError_t hipDeviceGetAttribute(int*, hipDeviceAttribute_t, int) { return hipErrorNotSupported; }
inline hipError_t hipDeviceGetPCIBusId(char*, int, int) { return hipErrorNotSupported; }
// The tests' arrays stand for memory of the first device.
inline hipError_t hipPointerGetAttributes(hipPointerAttribute_t* found, const void*) {
  return *found = {0}, hipSuccess;
}

inline hipError_t hipStreamCreateWithPriority(hipStream_t* stream, int, int) {
  *stream = new emulator::Stream(new emulator::Queue{emulator::device, {}});
  emulator::Locked()->streams.insert(*stream);
  return hipSuccess;
}
inline hipError_t hipStreamSynchronize(hipStream_t stream) {
  emulator::Locked locked;
  if (stream) (*stream)->run_until((*stream)->queued);
  return hipSuccess;
}
inline hipError_t hipStreamDestroy(hipStream_t stream) {
  emulator::require((*stream)->device == emulator::device, "destroying a stream of another device");
  hipStreamSynchronize(stream);
  emulator::Locked()->streams.erase(stream);
  return delete stream, hipSuccess;
}
inline hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, int) {
  return emulator::enqueue(stream, [recorded = *event] {
    if (recorded.stream) recorded.stream->run_until(recorded.position);
  });
}

inline hipError_t hipEventCreateWithFlags(hipEvent_t* event, int) {
  return *event = new emulator::Event{emulator::device, nullptr}, hipSuccess;
}
inline hipError_t hipEventDestroy(hipEvent_t event) {
  emulator::require(event->device == emulator::device, "destroying an event of another device");
  return delete event, hipSuccess;
}
inline hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  emulator::Locked locked;
  emulator::require(event->device == emulator::device, "an event of another device");
  event->stream = stream ? *stream : nullptr;
  event->position = stream ? (*stream)->queued : 0;
  return hipSuccess;
}
inline hipError_t hipEventSynchronize(hipEvent_t event) { return hipStreamWaitEvent(nullptr, event, 0); }

inline hipError_t hipGetLastError() { return hipSuccess; }
inline const char* hipGetErrorString(hipError_t) { return "out of memory"; }
