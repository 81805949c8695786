// Where a warp of a wgmma scan keeps the values that have passed its first test, in fours. A warp's worth are judged
// together, so that the lanes share the time that loading terms and counting candidates takes.
#pragma once

#include "wgmma_ring.h"

namespace simsearch::gpu {

// Of one query.
struct Passed {
  Four<int> words;
  int query, first_row;

  SS_DEVICE int row(int j) const { return first_row + j / 2 * 8 + j % 2; }
};

struct QueueStorage {
  Four<int> words[64];
  int2 places[64];  // the query, and the first row
};

// judge(passed) makes the candidates of one lane's four.
template <class Judge>
class SurvivorQueue {
 public:
  SS_DEVICE SurvivorQueue(QueueStorage& storage, Judge judge) : storage_(storage), judge_(judge) {}

  // Bit 2 n + i of `passed` is for a thread's i-th query, which is `query` + 8 i, and its n-th four rows of the tile.
  template <class Value>
  SS_DEVICE void add(uint32_t passed, const Value (&values)[128], int query, int first_row) {
    for (uint32_t left = __reduce_or_sync(~0u, passed); left;) {
      const int four = 31 - __clz(left);
      left ^= 1u << four;
      const bool own = passed >> four & 1;
      const uint32_t lanes = uint32_t(ballot(own));
      const int at = count_ + __popc(lanes & ((1u << lane()) - 1));
      const Four<int> words = pick(values, four);
      if (own) {
        storage_.words[at] = words;
        storage_.places[at] = {query + 8 * (four % 2), first_row + tile_row(four / 2 * 4)};
      }
      if ((count_ += __popc(lanes)) >= 32) drain();
    }
  }

  // Up to 32.
  SS_DEVICE void drain() {
    sync_wave();
    if (const int at = count_ - 1 - lane(); at >= 0) {
      const int2 place = storage_.places[at];
      judge_(Passed{storage_.words[at], place.x, place.y});
    }
    count_ = greater(0, count_ - 32);
    sync_wave();
  }

 private:
  // Registers cannot be indexed at run time, and local memory is too slow.
  template <int kFirst = 0, int kCount = 32, class Value>
  static SS_DEVICE Four<int> pick(const Value (&values)[128], int four) {
    if constexpr (kCount == 1) {
      Four<int> words;
      SS_UNROLL for (int j = 0; j < 4; ++j) words.v[j] = ptx::bits_of(values[sum_of(kFirst % 2, kFirst / 2 * 4 + j)]);
      return words;
    } else {
      return four < kFirst + kCount / 2 ? pick<kFirst, kCount / 2>(values, four)
                                        : pick<kFirst + kCount / 2, kCount / 2>(values, four);
    }
  }

  QueueStorage& storage_;
  const Judge judge_;
  int count_ = 0;
};

}  // namespace simsearch::gpu
