// What a warp of cuda-int8-wgmma.cu does with its products. A thread has those of two queries with 64 rows of a tile.
#pragma once

#include "../gpu/select.h"
#include "screen.h"

namespace simsearch::gpu {

// A thread's j-th row, among the tile's. It has two of every eight.
SS_DEVICE int tile_row(int j) { return j / 2 * 8 + 2 * (lane() % 4) + j % 2; }
// Where the product of its i-th query and j-th row is.
SS_DEVICE int sum_of(int i, int j) { return j / 2 * 4 + 2 * i + j % 2; }

// One thread's two queries.
template <class TileScreen, bool kOwnFilters>
class QueryPair {
 public:
  // `first` is the warp's first query, among the tile's.
  SS_DEVICE QueryPair(const Batch& batch, const TileScreen& tile, int first)
      : first_(tile.first_query + first + lane() / 4) {
    SS_UNROLL for (int i = 0; i < 2; ++i) {
      side[i] = tile.queries[first + lane() / 4 + 8 * i];
      if (!kOwnFilters) continue;
      const uint32_t* mask = batch.own[lesser(number(i), batch.count - 1)] + (batch.own_first + tile.first_row) / 32;
      SS_UNROLL for (int half = 0; half < 2; ++half) own_[i][half] =
          reinterpret_cast<const Four<uint32_t>*>(mask)[half];
    }
  }

  SS_DEVICE int number(int i) const { return first_ + 8 * i; }
  // Whether its own filter passes any of the thread's rows from j on, of which there are 1 or 4.
  SS_DEVICE bool admits(int i, int j, int rows) const {
    const uint32_t bits = (rows == 1 ? 1 : 0x0303) << (j % 8 / 2 * 8 + j % 2);
    return !kOwnFilters || own_[i][j / 32].v[j / 8 % 4] >> 2 * (lane() % 4) & bits;
  }

  typename TileScreen::Side side[2];

 private:
  int first_;
  Four<uint32_t> own_[2][2];
};

// The products that have passed the screen, in fours. A warp's worth meet the bound together, so that the lanes share
// the time that loading terms and counting candidates takes.
class SurvivorQueue {
 public:
  struct Storage {
    Four<int> products[64];
    int2 places[64];  // the query, and the first row
  };

  SS_DEVICE explicit SurvivorQueue(Storage& storage) : storage_(storage) {}

  template <class TileScreen, class Queries>
  SS_DEVICE void screen(const Batch& batch, const Segment& segment, const int (&sums)[128], const TileScreen& tile,
                        const Queries& queries) {
    uint32_t passed = 0;  // bit 2 n + i is for query i and the n-th four
    SS_UNROLL for (int four = 0; four < 32; ++four) {
      const int i = four % 2, first = four / 2 * 4;
      bool any = false;
      SS_UNROLL for (int j = first; j < first + 4; ++j) any |=
          TileScreen::passes(sums[sum_of(i, j)], queries.side[i], tile.rows[tile_row(j)]);
      if (any && queries.admits(i, first, 4)) passed |= 1u << four;
    }
    for (uint32_t left = __reduce_or_sync(~0u, passed); left;) {
      const int four = 31 - __clz(left);
      left ^= 1u << four;
      const bool own = passed >> four & 1;
      const uint32_t lanes = uint32_t(ballot(own));
      const int at = count_ + __popc(lanes & ((1u << lane()) - 1));
      const Four<int> products = pick(sums, four);
      if (own) {
        storage_.products[at] = products;
        storage_.places[at] = {queries.number(four % 2), tile.first_row + tile_row(four / 2 * 4)};
      }
      if ((count_ += __popc(lanes)) >= 32) drain(batch, segment);
    }
  }

  // Up to 32.
  SS_DEVICE void drain(const Batch& batch, const Segment& segment) {
    sync_wave();
    if (const int at = count_ - 1 - lane(); at >= 0) {
      const Four<int> products = storage_.products[at];
      const int2 place = storage_.places[at];
      const auto row = [&](int j) { return place.y + j / 2 * 8 + j % 2; };
      select<1, 4>(
          batch, [&](int) { return place.x; }, row, [&](int j) { return segment.sketch_terms(row(j)); },
          [&](int, int j) { return products.v[j]; });
    }
    count_ = greater(0, count_ - 32);
    sync_wave();
  }

 private:
  // Registers cannot be indexed at run time, and local memory is too slow.
  template <int kFirst = 0, int kCount = 32>
  static SS_DEVICE Four<int> pick(const int (&sums)[128], int four) {
    if constexpr (kCount == 1) {
      Four<int> products;
      SS_UNROLL for (int j = 0; j < 4; ++j) asm volatile("mov.b32 %0, %1;" : "=r"(products.v[j]) :
                                                         "r"(sums[sum_of(kFirst % 2, kFirst / 2 * 4 + j)]));
      return products;
    } else {
      return four < kFirst + kCount / 2 ? pick<kFirst, kCount / 2>(sums, four)
                                        : pick<kFirst + kCount / 2, kCount / 2>(sums, four);
    }
  }

  Storage& storage_;
  int count_ = 0;
};

// Makes a candidate of each query's most promising row, with a value that only ranks it.
template <class TileScreen, class Queries>
SS_DEVICE void take_leaders(const Batch& batch, const int (&sums)[128], const TileScreen& tile,
                            const Queries& queries) {
  float best[2] = {-kInfinity, -kInfinity};
  int rows[2] = {};
  SS_UNROLL for (int j = 0; j < 64; ++j) {
    SS_UNROLL for (int i = 0; i < 2; ++i) {
      const float promise = TileScreen::promise(sums[sum_of(i, j)], queries.side[i], tile.rows[tile_row(j)]);
      if (promise > best[i] && queries.admits(i, j, 1)) best[i] = promise, rows[i] = j;
    }
  }
  SS_UNROLL for (int i = 0; i < 2; ++i) {
    uint32_t found[1] = {best[i] > -kInfinity};
    append<1>(
        batch, found, [&](int) { return queries.number(i); }, [&](int) { return tile.first_row + tile_row(rows[i]); },
        [&](int, int) { return best[i]; });
  }
}

}  // namespace simsearch::gpu
