#include "corpus.h"

#include <algorithm>
#include <unordered_map>
#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace simsearch {

int64_t Filter::list(int64_t& next, int64_t end, int64_t most, int64_t* slots) const {
  int64_t count = 0, slot = next;
  const auto word_at = [&](int64_t at) { return mask ? uint64_t(mask[at >> 5]) : ~0u; };
  const auto two_words_at = [&](int64_t at) { return word_at(at) | word_at(at + 32) << 32; };
  while (slot < end && count < most) {
    int64_t first = slot & ~int64_t(63);
    while (first + 64 < end && !two_words_at(first)) slot = first += 64;
    const int64_t stop = lesser(first + 64, end);
    uint64_t bits = stop - first > 32 ? two_words_at(first) : word_at(first);
    bits &= ~uint64_t(0) << (slot - first) & ~uint64_t(0) >> (first + 64 - stop);
    for (; bits && count < most; bits &= bits - 1) slots[count++] = first + __builtin_ctzll(bits);
    slot = bits ? first + __builtin_ctzll(bits) : stop;
  }
  next = lesser(slot, end);
  return count;
}

int64_t pack_mask(const uint8_t* bytes, int64_t count, uint32_t* words) {
  int64_t passing = 0, done = 0;
#if defined(__SSE2__)
  const __m128i zero = _mm_setzero_si128();
  __m128i left_out = zero;  // times 255
  for (; done + 32 <= count; done += 32) {
    const __m128i* from = reinterpret_cast<const __m128i*>(bytes + done);
    const __m128i low = _mm_cmpeq_epi8(_mm_loadu_si128(from), zero),
                  high = _mm_cmpeq_epi8(_mm_loadu_si128(from + 1), zero);
    words[done / 32] = ~(uint32_t(_mm_movemask_epi8(low)) | uint32_t(_mm_movemask_epi8(high)) << 16);
    left_out += _mm_sad_epu8(low, zero) + _mm_sad_epu8(high, zero);
  }
  passing = done - (left_out[0] + left_out[1]) / 255;
#endif
  for (; done < count; done += 32) {
    uint32_t word = 0;
    for (int i = 0; i < lesser<int64_t>(32, count - done); ++i) word |= uint32_t(bytes[done + i] != 0) << i;
    words[done / 32] = word;
    passing += bits_set(word);
  }
  return passing;
}

bool OwnFilters::passes(int64_t query, int64_t slot) const {
  uint32_t word[1];
  evaluate<1>(of(query), slot, [&](int column) { return columns[column].at<int64_t>(slot); }, word);
  return word[0] & 1;
}

int64_t ZeroQueries::answer(int64_t query, const TopK& row) {
  if (own_ || lowest_.empty()) find(query, row.k);
  const int64_t found = lowest_.size();
  for (int64_t j = 0; j < row.k; ++j) {
    row.scores[j] = j < found ? 0.0f : NAN;
    row.ids[j] = j < found ? lowest_[j] : -1;
  }
  return found;
}

void ZeroQueries::find(int64_t query, int64_t k) {
  const auto keep_lowest = [&] {
    if (!std::is_sorted(lowest_.begin(), lowest_.end())) std::sort(lowest_.begin(), lowest_.end());
    lowest_.resize(lesser<int64_t>(k, lowest_.size()));
  };
  lowest_.clear();
  std::unordered_map<int64_t, int64_t> by_group;
  int64_t highest_wanted = INT64_MAX;
  for (int64_t slot = 0; slot < corpus_.count && (corpus_.ids || slot <= highest_wanted); ++slot) {
    if (!filter_.admits(slot) || corpus_.id(slot) > highest_wanted || !own_.admits(query, slot)) continue;
    const int64_t id = corpus_.id(slot);
    if (groups_ && groups_.key(slot) != groups_.missing) {
      int64_t& lowest = by_group.try_emplace(groups_.key(slot), id).first->second;
      lowest = lesser(lowest, id);
      continue;
    }
    lowest_.push_back(id);
    if (int64_t(lowest_.size()) < 2 * k) continue;
    keep_lowest();
    highest_wanted = lowest_.back();
  }
  for (const auto& [key, id] : by_group) lowest_.push_back(id);
  keep_lowest();
}

}  // namespace simsearch
