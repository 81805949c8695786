// Testing every slot against a compiled filter.
#pragma once

#include "../corpus.h"
#include "row_ops.h"
#include "threads.h"

namespace simsearch::cpu {

// Fills ceil(count / 32) words with the slots that pass both `within` and the program, and returns how many they are.
inline int64_t test_slots(const Step* program, const Paged* columns, const Filter& within, int64_t count,
                          uint32_t* mask, Team& team) {
  constexpr int kWords = kPredicateRows / 32;
  const int64_t words = ceil_div(count, 32);
  std::atomic<int64_t> passing{0};
  team.for_ranges(ceil_div(words, kWords), 60.0 * step_count(program), [&](int64_t begin, int64_t end) {
    int64_t found = 0;
    for (int64_t first = begin * kWords; first < end * kWords; first += kWords) {
      uint32_t passes[kWords];
      best_ops().test(program, columns, 32 * first, passes);
      for (int64_t w = first; w < lesser(words, first + kWords); ++w) {
        const uint32_t real = 32 * w + 32 <= count ? ~0u : (1u << count % 32) - 1;
        found += bits_set(mask[w] = passes[w - first] & (within.mask ? within.mask[w] : real));
      }
    }
    passing += found;
  });
  return passing;
}

}  // namespace simsearch::cpu
