// Memory for the pages of an index's columns.
#include "../system.h"
#include "pages.h"

// So that tracemalloc counts it. Before Python 3.13 the header declares these without C linkage.
namespace tracemalloc {
extern "C" int PyTraceMalloc_Track(unsigned domain, uintptr_t address, size_t bytes);
extern "C" int PyTraceMalloc_Untrack(unsigned domain, uintptr_t address);
}  // namespace tracemalloc

namespace simsearch::bindings {
namespace {

// Large pages come straight from the system, so that they are whole huge pages, and go back to it when dropped.
class Allocation {
 public:
  static constexpr size_t kHuge = 2 << 20, kMapped = 1 << 20;
  static constexpr unsigned kTraceDomain = 0x53494d;

  explicit Allocation(size_t bytes) : bytes_(bytes) {
    if (bytes < kMapped) {
      data = static_cast<char*>(std::aligned_alloc(64, round_up(bytes + 1, 64)));
    } else if ((mapping_ = os::map_memory(bytes + kHuge))) {
      data = reinterpret_cast<char*>(round_up(intptr_t(mapping_), kHuge));
      os::prefer_huge_pages(data, bytes);
    }
    if (!data) throw std::bad_alloc();
    tracemalloc::PyTraceMalloc_Track(kTraceDomain, uintptr_t(data), bytes);
  }
  Allocation(const Allocation&) = delete;
  ~Allocation() {
    tracemalloc::PyTraceMalloc_Untrack(kTraceDomain, uintptr_t(data));
    mapping_ ? os::unmap_memory(mapping_, bytes_ + kHuge) : std::free(data);
  }

  char* data = nullptr;

 private:
  size_t bytes_;
  void* mapping_ = nullptr;
};

}  // namespace

py::array allocate(int64_t bytes) {
  auto allocation = std::make_unique<Allocation>(bytes);
  const py::capsule owner(allocation.get(), [](void* owned) { delete static_cast<Allocation*>(owned); });
  return py::array_t<uint8_t>(bytes, reinterpret_cast<uint8_t*>(allocation.release()->data), owner);
}

}  // namespace simsearch::bindings
