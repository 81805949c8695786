// What a warp of cuda-int8-wgmma.cu does with its products.
#pragma once

#include "../gpu/select.h"
#include "screen.h"
#include "survivor_queue.h"

namespace simsearch::gpu {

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

// Which fours of its products pass the screen; see SurvivorQueue::add.
template <class TileScreen, class Queries>
SS_DEVICE uint32_t screen_fours(const int (&sums)[128], const TileScreen& tile, const Queries& queries) {
  uint32_t passed = 0;
  SS_UNROLL for (int four = 0; four < 32; ++four) {
    const int i = four % 2, first = four / 2 * 4;
    bool any = false;
    SS_UNROLL for (int j = first; j < first + 4; ++j) any |=
        TileScreen::passes(sums[sum_of(i, j)], queries.side[i], tile.rows[tile_row(j)]);
    if (any && queries.admits(i, first, 4)) passed |= 1u << four;
  }
  return passed;
}

SS_DEVICE void select_products(const Batch& batch, const Segment& segment, const Passed& passed) {
  select<1, 4>(
      batch, [&](int) { return passed.query; }, [&](int j) { return passed.row(j); },
      [&](int j) { return segment.sketch_terms(passed.row(j)); }, [&](int, int j) { return passed.words.v[j]; });
}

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
