#include "devices.h"

#include <map>
#include <mutex>

#include "resources.h"

namespace simsearch::gpu {
namespace {

DeviceInfo ask_about(int device) {
  DeviceProperties properties;
  check(GPU(GetDeviceProperties)(&properties, device), "describing a device");
  char pci_address[32] = "";
  if (GPU(DeviceGetPCIBusId)(pci_address, sizeof pci_address, device) != GPU(Success)) (void)GPU(GetLastError)();
  return {properties.name,
          properties.major,
          properties.minor,
          properties.multiProcessorCount,
          properties.warpSize,
          attribute(kClockRate, device),
          attribute(kMemoryClockRate, device),
          properties.memoryBusWidth,
          float64_ratio(properties, device),
          architecture(properties),
          pci_address};
}

}  // namespace

int device_count() {
  int count = 0;
  check(GPU(GetDeviceCount)(&count), "looking for a device");
  return count;
}

// Kept, since CUDA takes milliseconds to find the clocks.
const DeviceInfo& device_info(int device) {
  static std::mutex mutex;
  static auto& known = *new std::map<int, DeviceInfo>;
  std::lock_guard lock(mutex);
  if (!known.count(device)) known.emplace(device, ask_about(device));
  return known.at(device);
}

int64_t free_memory(int device) {
  OnDevice on_device(device);
  size_t free = 0, total = 0;
  check(GPU(MemGetInfo)(&free, &total), "starting");
  return free;
}

int locate_when_written(const void* address, uintptr_t stream) {
  PointerAttributes attributes{};
  check(GPU(PointerGetAttributes)(&attributes, address), "looking for an array's device");
  if (attributes.device < 0) throw DeviceError("an array that claims to be on a GPU is in no GPU's memory");
  if (stream) {
    OnDevice on_device(attributes.device);
    wait_for(reinterpret_cast<StreamHandle>(stream));
  }
  return attributes.device;
}

void fetch_lines(int device, const void* from, int64_t pitch, int64_t bytes, int64_t lines, void* to) {
  OnDevice on_device(device);
  copy_lines(to, bytes, from, pitch, bytes, lines, StreamHandle{});
  wait_for(StreamHandle{});
}

}  // namespace simsearch::gpu
