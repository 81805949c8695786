#pragma once

#include <cstdint>

namespace simsearch::cpu {

// Finds the newest slot of an id, by open addressing over memory that the caller owns: `size` entries, a power of two,
// never all in use, and -1 where empty. The ids themselves are read from the slots, so an entry takes eight bytes.
struct IdTable {
  int64_t* entries;
  int64_t size;
  const int64_t* ids;

  void insert(int64_t slot) { entries[probe(ids[slot])] = slot; }
  int64_t find(int64_t id) const { return entries[probe(id)]; }

  int64_t probe(int64_t id) const {
    uint64_t hash = uint64_t(id) * 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
    int64_t at = (hash ^ hash >> 32) & (size - 1);
    while (entries[at] >= 0 && ids[entries[at]] != id) at = (at + 1) & (size - 1);
    return at;
  }
};

}  // namespace simsearch::cpu
