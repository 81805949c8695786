// A compiled filter: a short postfix program over an index's slots. src/simsearch/_filters writes these.
//
// Every attribute is a column of int64 keys in the order of its values, so a few kinds of test serve all types.
#pragma once

#include "common.h"

namespace simsearch {

struct Step {
  enum Op : int64_t {
    end,
    everything,
    range,  // a <= key <= b
    among,  // the key is one of the b sorted keys at address a
    coded,  // the key's bit is set in the b words at address a
    slots,  // the slot is one of the b sorted slots at address a
    bits,   // the slot's bit is set in the b words at address a
    both,
    either,
    negate,
  };

  Op op;
  int32_t column;
  int32_t required;  // whether a row that fails this test fails the whole program
  int64_t a, b;

  SS_SHARED int64_t data_bytes() const {
    return op == among || op == slots ? 8 * b : op == coded || op == bits ? 4 * b : 0;
  }
};

constexpr int kMaxPending = 16;      // results that wait for an operator; enough for 65,536 tests, deepest first
constexpr int kPredicateRows = 256;  // that are tested together; a page of keys has a multiple of this

SS_SHARED int step_count(const Step* program) {
  int count = 1;
  while (program[count - 1].op != Step::end) ++count;
  return count;
}

// How many of the sorted values are below `value`.
SS_SHARED int64_t count_below(const int64_t* values, int64_t count, int64_t value) {
  int64_t below = 0;
  while (count > 0) {
    const int64_t half = count / 2;
    const bool higher = values[below + half] < value;
    below += higher ? half + 1 : 0;
    count = higher ? count - half - 1 : half;
  }
  return below;
}

// Sets bit j of `passes` for each slot first + j that passes, where j < kRows and kRows divides `first`.
// keys(column) points to the key of slot `first`, and kRows keys can be read from there.
template <int kRows, class Keys>
SS_SHARED void evaluate(const Step* step, int64_t first, Keys keys, uint32_t (&passes)[(kRows + 31) / 32]) {
  constexpr int kWords = (kRows + 31) / 32, kBits = lesser(kRows, 32);
  uint32_t pending[kMaxPending][kWords];
  const auto each_word = [&](auto value) __attribute__((always_inline)) {
    for (int w = 0; w < kWords; ++w) passes[w] = value(w);
  };
  const auto each_key = [&](auto test) __attribute__((always_inline)) {
    const int64_t* key = keys(step->column);
    each_word([&](int w) __attribute__((always_inline)) {
      uint32_t word = 0;
      for (int j = 0; j < kBits; ++j) word |= uint32_t(test(key[32 * w + j])) << j;
      return word;
    });
  };
  each_word([](int) { return 0u; });
  for (int depth = 0; step->op != Step::end; ++step) {
    const Step::Op op = step->op;
    const int64_t a = step->a, b = step->b;
    const int64_t* sorted = reinterpret_cast<const int64_t*>(a);
    const uint32_t* words = reinterpret_cast<const uint32_t*>(a);
    if (op < Step::both && depth++) {
      for (int w = 0; w < kWords; ++w) pending[depth - 2][w] = passes[w];
    }
    if (op == Step::range) {
      each_key([&](int64_t key) { return (key >= a) & (key <= b); });
    } else if (op == Step::among) {
      each_key([&](int64_t key) {
        const int64_t at = count_below(sorted, b, key);
        return at < b && sorted[at] == key;
      });
    } else if (op == Step::coded) {
      each_key([&](int64_t key) { return uint64_t(key) < 32 * uint64_t(b) && bit_is_set(words, key); });
    } else if (op == Step::slots) {
      int64_t at = count_below(sorted, b, first);
      each_word([&](int w) {
        uint32_t word = 0;
        for (; at < b && sorted[at] < first + 32 * w + kBits; ++at) word |= 1u << (sorted[at] - first - 32 * w);
        return word;
      });
    } else if (op == Step::bits) {
      each_word([&](int w) { return first / 32 + w < b ? words[first / 32 + w] >> first % 32 : 0; });
    } else if (op == Step::everything) {
      each_word([](int) { return ~0u; });
    } else if (op == Step::negate) {
      each_word([&](int w) { return ~passes[w]; });
    } else {
      const uint32_t* other = pending[--depth - 1];
      each_word([&](int w) { return op == Step::both ? passes[w] & other[w] : passes[w] | other[w]; });
    }
  }
}

}  // namespace simsearch
