// All that differs between operating systems. Files that are compiled for an instruction set must not include it.
#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>

#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace simsearch::os {

inline bool has_dotprod() {
#if defined(__linux__) && defined(__aarch64__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__APPLE__)
  int present = 0;
  size_t size = sizeof present;
  return sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &size, nullptr, 0) == 0 && present;
#else
  return false;
#endif
}

// Linux hands AMX's tile registers only to a process that asks, and from then on needs larger signal stacks of it.
#if defined(__linux__) && defined(__x86_64__)
constexpr int kSupportedState = 0x1021, kRequestState = 0x1023, kTileData = 18;

inline bool offers_tiles() {
  unsigned long state = 0;
  return syscall(SYS_arch_prctl, kSupportedState, &state) == 0 && (state >> kTileData & 1);
}

// 0, or the number of the error.
inline int request_tiles() { return syscall(SYS_arch_prctl, kRequestState, kTileData) == 0 ? 0 : errno; }
#else
inline bool offers_tiles() { return false; }
inline int request_tiles() { return ENOTSUP; }
#endif

// Null if there is no room.
inline void* map_memory(size_t bytes) {
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  return mapped == MAP_FAILED ? nullptr : mapped;
}

inline void unmap_memory(void* mapped, size_t bytes) { munmap(mapped, bytes); }

inline void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  madvise(memory, bytes, MADV_HUGEPAGE);
#endif
}

inline void after_fork(void (*in_child)()) { pthread_atfork(nullptr, nullptr, in_child); }

[[noreturn]] inline void sleep_for_ever() {
  for (;;) pause();
}

}  // namespace simsearch::os
