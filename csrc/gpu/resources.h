// Device memory, pinned memory, streams and events, each released with its owner.
#pragma once

#include <atomic>
#include <utility>

#include "vendor.h"

namespace simsearch::gpu {

// Makes a device current, and puts the caller's back.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    check(GPU(GetDevice)(&previous_), "looking for a device");
    changed_ = device != previous_;
    if (changed_) check(GPU(SetDevice)(device), "selecting a device");
  }
  OnDevice(const OnDevice&) = delete;
  ~OnDevice() {
    if (changed_) (void)GPU(SetDevice)(previous_);
  }

 private:
  int previous_ = 0;
  bool changed_ = false;
};

// Bytes of device memory that this module holds, and the most it has held since the last look.
struct MemoryUse {
  std::atomic<int64_t> now{0}, peak{0};

  static MemoryUse& instance() {
    static MemoryUse use;
    return use;
  }
};

template <bool kPinned>
class Memory {
 public:
  Memory() = default;
  Memory(const Memory&) = delete;
  ~Memory() { release(); }

  // At least `count` elements. Growing loses the contents, and waits for the device.
  template <class T>
  T* reserve(int64_t count) {
    const int64_t bytes = count * sizeof(T);
    if (bytes > bytes_) {
      release();
      void* data = nullptr;
      check(kPinned ? allocate_pinned(&data, bytes) : GPU(Malloc)(&data, bytes),
            ("allocating " + std::to_string(bytes) + (kPinned ? " bytes of pinned memory" : " bytes")).c_str());
      data_ = data;
      count_bytes(bytes);
    }
    return get<T>();
  }

  template <class T>
  T* get() const {
    return static_cast<T*>(data_);
  }

  void release() {
    if (data_) (void)(kPinned ? free_pinned(data_) : GPU(Free)(data_));
    data_ = nullptr;
    count_bytes(0);
  }

 private:
  void count_bytes(int64_t bytes) {
    const int64_t change = bytes - std::exchange(bytes_, bytes);
    if (kPinned) return;
    MemoryUse& use = MemoryUse::instance();
    use.peak = greater<int64_t>(use.peak, use.now += change);
  }

  void* data_ = nullptr;
  int64_t bytes_ = 0;
};

using DeviceMemory = Memory<false>;
using PinnedMemory = Memory<true>;  // kernels read and write it directly

class Stream {
 public:
  Stream() { check(GPU(StreamCreateWithFlags)(&handle_, GPU(StreamNonBlocking)), "creating a stream"); }
  Stream(const Stream&) = delete;
  ~Stream() { (void)GPU(StreamDestroy)(handle_); }
  operator StreamHandle() const { return handle_; }

 private:
  StreamHandle handle_{};
};

class Event {
 public:
  Event() { check(GPU(EventCreateWithFlags)(&handle_, GPU(EventDisableTiming)), "creating an event"); }
  Event(const Event&) = delete;
  ~Event() { (void)GPU(EventDestroy)(handle_); }

  void record(StreamHandle stream) { check(GPU(EventRecord)(handle_, stream), "recording an event"); }
  void hold(StreamHandle stream) { check(GPU(StreamWaitEvent)(stream, handle_, 0), "ordering streams"); }
  void wait() { check(GPU(EventSynchronize)(handle_), "waiting for a copy"); }

 private:
  GPU(Event_t) handle_ {};
};

inline void wait_for(StreamHandle stream) { check(GPU(StreamSynchronize)(stream), "running"); }

inline void copy(void* to, const void* from, int64_t bytes, StreamHandle stream) {
  if (bytes) check(GPU(MemcpyAsync)(to, from, bytes, GPU(MemcpyDefault), stream), "copying");
}

inline void copy_lines(void* to, int64_t to_pitch, const void* from, int64_t from_pitch, int64_t bytes, int64_t lines,
                       StreamHandle stream) {
  if (lines == 1) return copy(to, from, bytes, stream);
  if (bytes)
    check(GPU(Memcpy2DAsync)(to, to_pitch, from, from_pitch, bytes, lines, GPU(MemcpyDefault), stream), "copying");
}

}  // namespace simsearch::gpu
