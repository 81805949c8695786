// The slots that hold a row in one state of an index. A change makes a new set, which shares all untouched pages.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "../corpus.h"

namespace simsearch::store {

class SlotSet {
 public:
  int64_t size() const { return size_; }
  int64_t end() const { return end_; }  // one past the highest

  bool has(int64_t slot) const {
    return uint64_t(slot) < uint64_t(end_) && (size_ == end_ || word(slot / 32) >> slot % 32 & 1);
  }

  // None of `added` may be in it, and all of `removed` must be.
  SlotSet changed(const Slots& added, const Slots& removed) const {
    SlotSet next = *this;
    size_t open = SIZE_MAX;
    uint32_t* words = nullptr;
    const auto flip = [&](uint64_t slot) {
      if (const size_t number = slot / 32 / kPageWords; number != open) {
        while (number >= next.pages_.size()) next.pages_.push_back(std::make_shared<Words>());
        std::shared_ptr<Words>& page = next.pages_[number];
        if (number < pages_.size() && page == pages_[number]) page = std::make_shared<Words>(*page);
        open = number, words = page->data();
      }
      words[slot / 32 % kPageWords] ^= 1u << slot % 32;
    };
    for (int64_t i = 0; i < added.count; ++i) flip(added[i]), next.end_ = greater(next.end_, added[i] + 1);
    for (int64_t i = 0; i < removed.count; ++i) flip(removed[i]);
    next.size_ += added.count - removed.count;
    while (next.end_ > 0 && !(next.word((next.end_ - 1) / 32) >> (next.end_ - 1) % 32 & 1)) --next.end_;
    next.pages_.resize(ceil_div(next.end_, 32 * kPageWords));
    return next;
  }

  // Fills ceil(end() / 32) words.
  void write(uint32_t* mask) const {
    for (int64_t first = 0, words = ceil_div(end_, 32); first < words; first += kPageWords)
      memcpy(mask + first, pages_[first / kPageWords]->data(), lesser(kPageWords, words - first) * sizeof(uint32_t));
  }

  // The highest `count`, which is at most size(), from the top down.
  void highest(int64_t count, int64_t* slots) const {
    for (int64_t slot = end_ - 1; count > 0; --slot) {
      if (has(slot)) *slots++ = slot, --count;
    }
  }

  // The lowest `count` slots that are in none of the sets.
  static void lowest_free(const std::vector<const SlotSet*>& sets, int64_t count, int64_t* slots) {
    int64_t w = 0;
    for (const SlotSet* set : sets) w = greater(w, set->size_ == set->end_ ? set->end_ / 32 : 0);
    for (; count > 0; ++w) {
      uint32_t free = ~0u;
      for (size_t i = 0; i < sets.size() && free; ++i) free &= 32 * w < sets[i]->end_ ? ~sets[i]->word(w) : ~0u;
      for (; free && count > 0; free &= free - 1, --count) *slots++ = 32 * w + __builtin_ctz(free);
    }
  }

 private:
  static constexpr int64_t kPageWords = 1024;
  using Words = std::array<uint32_t, kPageWords>;

  uint32_t word(int64_t w) const { return (*pages_[size_t(w) / kPageWords])[size_t(w) % kPageWords]; }

  std::vector<std::shared_ptr<Words>> pages_;
  int64_t size_ = 0, end_ = 0;
};

}  // namespace simsearch::store
