// Device memory, pinned memory, streams and events, each released with its owner.
#pragma once

#include <atomic>
#include <new>
#include <utility>

#include "vendor.h"

namespace simsearch::gpu {

// Makes a device current, and puts back what the caller had. The first form is for destructors.
class OnDevice {
 public:
  explicit OnDevice(int device, std::nothrow_t)
      : previous_(current_context()), status_(select_device(device, previous_)) {}
  explicit OnDevice(int device) : OnDevice(device, std::nothrow) { check(status_, "selecting a device"); }
  OnDevice(const OnDevice&) = delete;
  ~OnDevice() { restore_context(previous_); }

 private:
  Context previous_;
  GPU(Error_t) status_;
};

inline int current_device() {
  int device = 0;
  check(GPU(GetDevice)(&device), "looking for a device");
  return device;
}

// Of the whole module, for the tests.
struct Counters {
  std::atomic<int64_t> held{0}, peak{0};  // bytes of device memory; the most since the last look
  std::atomic<int64_t> sent{0};           // bytes, queries aside
  std::atomic<int64_t> retries{0};        // queries whose candidates overflowed

  static Counters& instance() {
    static Counters counters;
    return counters;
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
      device_ = current_device();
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

  int64_t bytes() const { return bytes_; }

  void release() {
    if (!data_) return;
    OnDevice on_device(device_, std::nothrow);
    (void)(kPinned ? free_pinned(data_) : GPU(Free)(data_));
    data_ = nullptr;
    count_bytes(0);
  }

 private:
  void count_bytes(int64_t bytes) {
    const int64_t change = bytes - std::exchange(bytes_, bytes);
    if (kPinned) return;
    Counters& counters = Counters::instance();
    counters.peak = greater<int64_t>(counters.peak, counters.held += change);
  }

  void* data_ = nullptr;
  int64_t bytes_ = 0;
  int device_ = 0;
};

using DeviceMemory = Memory<false>;
using PinnedMemory = Memory<true>;  // kernels read and write it directly

class Stream {
 public:
  explicit Stream(bool urgent) {
    check(GPU(StreamCreateWithPriority)(&handle_, GPU(StreamNonBlocking), urgent ? -1 : 0), "creating a stream");
  }
  Stream(const Stream&) = delete;
  ~Stream() {
    OnDevice on_device(device_, std::nothrow);
    (void)GPU(StreamDestroy)(handle_);
  }
  operator StreamHandle() const { return handle_; }

 private:
  int device_ = current_device();
  StreamHandle handle_{};
};

class Event {
 public:
  Event() { check(GPU(EventCreateWithFlags)(&handle_, GPU(EventDisableTiming)), "creating an event"); }
  Event(const Event&) = delete;
  ~Event() {
    OnDevice on_device(device_, std::nothrow);
    (void)GPU(EventDestroy)(handle_);
  }

  void record(StreamHandle stream) { check(GPU(EventRecord)(handle_, stream), "recording an event"); }
  void hold(StreamHandle stream) { check(GPU(StreamWaitEvent)(stream, handle_, 0), "ordering streams"); }
  void wait() { check(GPU(EventSynchronize)(handle_), "waiting for a copy"); }

 private:
  int device_ = current_device();
  GPU(Event_t) handle_ {};
};

inline void wait_for(StreamHandle stream) { check(GPU(StreamSynchronize)(stream), "running"); }

inline void copy(void* to, const void* from, int64_t bytes, StreamHandle stream) {
  if (bytes) check(GPU(MemcpyAsync)(to, from, bytes, GPU(MemcpyDefault), stream), "copying");
}

inline void fill_bytes(void* to, int value, int64_t bytes, StreamHandle stream) {
  check(GPU(MemsetAsync)(to, value, bytes, stream), "clearing memory");
}

inline void copy_lines(void* to, int64_t to_pitch, const void* from, int64_t from_pitch, int64_t bytes, int64_t lines,
                       StreamHandle stream) {
  if (lines == 1) return copy(to, from, bytes, stream);
  if (bytes)
    check(GPU(Memcpy2DAsync)(to, to_pitch, from, from_pitch, bytes, lines, GPU(MemcpyDefault), stream), "copying");
}

}  // namespace simsearch::gpu
