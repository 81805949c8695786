// The filters that recent searches sent, so that a repeated one, and an index's live slots, are not sent again.
#pragma once

#include <algorithm>
#include <list>
#include <vector>

#include "resources.h"

namespace simsearch::gpu {

class FilterCache {
 public:
  struct Entry {
    uint64_t tag = 0;  // the Filter's, once it has arrived
    bool listed = false;
    DeviceMemory memory;         // a mask, or the slots that pass
    std::vector<int64_t> slots;  // the host's copy of those
  };

  // The entry with this tag or, for the caller to fill, one with no tag and room for `words`. The others stay within
  // `budget` bytes.
  Entry& find(uint64_t tag, bool listed, int64_t words, int64_t budget) {
    auto found = std::find_if(entries_.begin(), entries_.end(),
                              [&](const Entry& entry) { return entry.tag == tag && (!tag || entry.listed == listed); });
    const bool ready = tag && found != entries_.end();
    const int64_t bytes = round_up(words * sizeof(uint32_t), 1 << 10);
    if (found == entries_.end()) {
      // Reusing the oldest one's memory saves an allocation, which takes longer than the copy.
      const bool full = !entries_.empty() && (entries_.size() >= kMostEntries || held() + bytes > budget);
      found = full ? std::prev(entries_.end()) : entries_.emplace(entries_.end());
    }
    entries_.splice(entries_.begin(), entries_, found);
    if (ready) return *found;
    found->tag = 0;
    found->listed = listed;
    while (entries_.size() > 1 && held() + greater<int64_t>(0, bytes - found->memory.bytes()) > budget)
      entries_.pop_back();
    found->memory.reserve<char>(bytes);
    return *found;
  }

 private:
  static constexpr size_t kMostEntries = 64;

  int64_t held() const {
    int64_t bytes = 0;
    for (const Entry& entry : entries_) bytes += entry.memory.bytes();
    return bytes;
  }

  std::list<Entry> entries_;  // the last used first
};

}  // namespace simsearch::gpu
