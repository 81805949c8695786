#pragma once

#include <cstdint>
#include <memory>

namespace simsearch::cpu {

// Uninitialised memory that starts on a cache line.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  // Aligned by hand: the allocator's aligned path costs a small search a tenth of its time.
  explicit Buffer(int64_t count) : memory_(new char[count * sizeof(T) + 63]) {}

  T* get() const { return reinterpret_cast<T*>((uintptr_t(memory_.get()) + 63) & ~uintptr_t(63)); }
  T& operator[](int64_t i) const { return get()[i]; }
  explicit operator bool() const { return bool(memory_); }

 private:
  std::unique_ptr<char[]> memory_;
};

}  // namespace simsearch::cpu
