// What can be learnt of the devices, and read from them, with no workspace and no kernel.
#pragma once

#include <cstdint>
#include <string>

namespace simsearch::gpu {

struct DeviceInfo {
  std::string name;
  int major, minor, multiprocessors;
  int wave;                 // lanes
  int clock, memory_clock;  // the highest, in kHz; 0 if the card does not say
  int bus_bits;
  int float64_ratio;         // how many times as fast float32 arithmetic is
  std::string architecture;  // as ROCm names it; nothing for an NVIDIA card
  std::string pci_address;   // or nothing
};

int device_count();
// This starts no context.
const DeviceInfo& device_info(int device);
int64_t free_memory(int device);

// The device that another library's memory is on. Waits for `stream` there, unless that is 0.
int locate_when_written(const void* address, uintptr_t stream);
// Lines of such memory, after the work on the default stream.
void fetch_lines(int device, const void* from, int64_t pitch, int64_t bytes, int64_t lines, void* to);

}  // namespace simsearch::gpu
