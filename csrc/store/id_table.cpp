#include "id_table.h"

#include <algorithm>
#include <bitset>

namespace simsearch::store {
namespace {

constexpr int kSlotBits = 44;

uint64_t hash_of(int64_t id) {
  uint64_t hash = uint64_t(id) * 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
  return hash ^ hash >> 32;
}

}  // namespace

IdTable::IdTable(int64_t slots)
    : size_(int64_t(1) << (64 - __builtin_clzll(3 * slots / 2 + 32))),
      entries_(static_cast<uint64_t*>(std::calloc(size_, sizeof(uint64_t))), std::free) {
  if (!entries_) throw std::bad_alloc();
}

bool IdTable::insert(const Paged& ids, const Slots& slots) {
  constexpr int64_t kAhead = 16;
  for (int64_t i = 0; i < slots.count; ++i) {
    const int64_t slot = slots[i], id = ids.number(slot);
    if (id == slot) continue;
    if (used_.load(std::memory_order_relaxed) >= size_ / 4 * 3) return false;
    if (i + kAhead < slots.count)
      __builtin_prefetch(&entries_[hash_of(ids.number(slots[i + kAhead])) & (size_ - 1)], 1);
    const uint64_t hash = hash_of(id), entry = hash >> kSlotBits << kSlotBits | (slot + 1);
    for (int64_t step = 0;; ++step) {
      if (step == size_) return false;
      uint64_t seen = 0;
      if (__atomic_compare_exchange_n(&entries_[(hash + step) & (size_ - 1)], &seen, entry, false, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED))
        used_.fetch_add(1, std::memory_order_relaxed);
      if (seen == 0 || seen == entry) break;
    }
  }
  return true;
}

int64_t IdTable::find(const Paged& ids, const SlotSet& live, int64_t id) const {
  if (live.has(id) && ids.number(id) == id) return id;
  const uint64_t hash = hash_of(id);
  for (int64_t step = 0; step < size_; ++step) {
    const uint64_t entry = __atomic_load_n(&entries_[(hash + step) & (size_ - 1)], __ATOMIC_RELAXED);
    if (entry == 0) break;
    const int64_t slot = (entry & ((uint64_t(1) << kSlotBits) - 1)) - 1;
    if ((entry ^ hash) >> kSlotBits == 0 && live.has(slot) && ids.number(slot) == id) return slot;
  }
  return -1;
}

void find_unlisted(const Paged& ids, const SlotSet& live, int64_t first, const int64_t* wanted, int64_t count,
                   int64_t* found) {
  const auto bucket = [](int64_t id) { return uint64_t(id) * 0x9e3779b97f4a7c15 >> 48; };
  std::bitset<1 << 16> may_be_wanted;
  std::vector<std::pair<int64_t, int64_t>> sought;
  for (int64_t i = 0; i < count; ++i) {
    if (found[i] < 0) sought.emplace_back(wanted[i], i), may_be_wanted[bucket(wanted[i])] = true;
  }
  std::sort(sought.begin(), sought.end());
  for (int64_t slot = first; slot < live.end() && !sought.empty(); ++slot) {
    const int64_t id = ids.number(slot);
    if (!may_be_wanted[bucket(id)] || !live.has(slot)) continue;
    auto match = std::lower_bound(sought.begin(), sought.end(), std::pair{id, int64_t(0)});
    for (; match != sought.end() && match->first == id; ++match) found[match->second] = slot;
  }
}

}  // namespace simsearch::store
