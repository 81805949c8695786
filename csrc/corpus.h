// What a search reads and what it is asked for, as the host sees them.
#pragma once

#include <vector>

#include "bounds.h"
#include "rows.h"

namespace simsearch {

constexpr int kCodeOffset = 128;  // host codes are unsigned, as x86's byte products want one side to be
constexpr int kCodeOverrun = 64;  // scans read this far past a row's codes, and multiply it by zero

// One state of an index, or the bare array of a one-shot search. Slots are only ever appended, and a removal stamps
// its slot with a version, so a writer never changes what an earlier state reads.
struct Corpus {
  Metric metric = Metric::cosine;
  int64_t count = 0, dim = 0;
  Rows base, tail;                     // the vectors: first those it was made with, then those added
  const int64_t* locations = nullptr;  // of each slot among the vectors; null: the slot's own number
  const int64_t* ids = nullptr;        // null: the slot's own number
  const uint32_t* removed = nullptr;   // the version that removed each slot, or 0; null: none did
  uint32_t version = 0;
  const uint8_t* codes = nullptr;  // the sketch, where there is one
  const RowTerms* terms = nullptr;
  const float* centre = nullptr;
  float trust = 1;  // see float_query_terms

  Rows vector(int64_t slot) const {
    const int64_t at = locations ? locations[slot] : slot;
    return at < base.count ? base.slice(at, 1) : tail.slice(at - base.count, 1);
  }
  int64_t id(int64_t slot) const { return ids ? ids[slot] : slot; }
  bool live(int64_t slot) const { return !removed || __atomic_load_n(removed + slot, __ATOMIC_RELAXED) - 1 >= version; }
};

// The slots that take part in a search.
struct Filter {
  const uint32_t* mask = nullptr;  // one bit a slot, clear for removed slots and past the end; null: all that are live
  int64_t passing = 0;

  bool admits(const Corpus& corpus, int64_t slot) const { return mask ? bit_is_set(mask, slot) : corpus.live(slot); }

  // Lists the slots that pass, from `next` on, until it has `most` or reaches `end`. Returns how many it has.
  int64_t list(const Corpus& corpus, int64_t& next, int64_t end, int64_t most, int64_t* slots) const;
};

// Fills ceil(count / 32) words from one byte a slot, and returns how many pass.
int64_t pack_mask(const uint8_t* bytes, int64_t count, uint32_t* words);

struct TopK {
  int64_t k;  // at most Filter::passing
  float* scores;
  int64_t* ids;
};

struct Range {
  float threshold;  // a score
  int64_t limit;    // on the results of all queries together
  std::vector<std::vector<Hit>> hits;
};

// Every score of a zero query is 0 (l2 aside), so its answer is the k lowest ids.
std::vector<int64_t> lowest_ids(const Corpus& corpus, const Filter& filter, int64_t k);

}  // namespace simsearch
