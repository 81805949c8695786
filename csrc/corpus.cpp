#include "corpus.h"

#include <algorithm>
#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace simsearch {

int64_t Filter::list(const Corpus& corpus, int64_t& next, int64_t end, int64_t most, int64_t* slots) const {
  int64_t count = 0, slot = next;
  if (mask) {
    while (slot < end && count < most) {
      const int64_t first = slot, stop = lesser((slot | 31) + 1, end);
      uint32_t bits = (mask[slot >> 5] >> (slot & 31)) & uint32_t((uint64_t(1) << (stop - first)) - 1);
      for (; bits && count < most; bits &= bits - 1) slots[count++] = first + __builtin_ctz(bits);
      slot = bits ? first + __builtin_ctz(bits) : stop;
    }
  } else {
    for (; slot < end && count < most; ++slot) {
      slots[count] = slot;
      count += corpus.live(slot);
    }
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
    passing += __builtin_popcount(word);
  }
  return passing;
}

std::vector<int64_t> lowest_ids(const Corpus& corpus, const Filter& filter, int64_t k) {
  std::vector<int64_t> heap;
  for (int64_t slot = 0; slot < corpus.count; ++slot) {
    const bool full = int64_t(heap.size()) == k;
    if (full && !corpus.ids) break;
    if (!filter.admits(corpus, slot) || (full && corpus.id(slot) > heap.front())) continue;
    if (full) {
      std::pop_heap(heap.begin(), heap.end());
      heap.pop_back();
    }
    heap.push_back(corpus.id(slot));
    std::push_heap(heap.begin(), heap.end());
  }
  std::sort_heap(heap.begin(), heap.end());
  return heap;
}

}  // namespace simsearch
