// Finds the slot of an id, in any state of an index.
//
// An entry is only a hint, which a lookup checks against its own state. So entries are never removed, and any number of
// threads may add and look up at once without a lock. A slot whose id is its own number needs no entry.
#pragma once

#include <atomic>
#include <cstdlib>

#include "slot_set.h"

namespace simsearch::store {

class IdTable {
 public:
  explicit IdTable(int64_t slots);

  int64_t bytes() const { return size_ * sizeof(uint64_t); }

  // Returns false if they did not all fit.
  bool insert(const Paged& ids, const Slots& slots);

  // The slot of a live row with this id, or -1.
  int64_t find(const Paged& ids, const SlotSet& live, int64_t id) const;

 private:
  int64_t size_;
  std::unique_ptr<uint64_t[], void (*)(void*)> entries_;  // 0, or a part of the id's hash above the slot plus 1
  std::atomic<int64_t> used_{0};
};

// Finds the ids that are still -1 in `found` by reading the live slots from `first` on, for a table that lacks those.
void find_unlisted(const Paged& ids, const SlotSet& live, int64_t first, const int64_t* wanted, int64_t count,
                   int64_t* found);

}  // namespace simsearch::store
