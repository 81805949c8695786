// Until a query has a threshold, every pair survives, and in the order of the rows k (1 + ln(rows / k)) of them would
// be rescored. So a worker's first scan only notes the upper bounds, and the most promising rows go first.
#pragma once

#include <algorithm>

#include "buffer.h"
#include "scan.h"

namespace simsearch::cpu {

class FirstBlock {
 public:
  static bool pays(int rows, int64_t k) { return k > 0 && 4 * k <= rows; }
  // So many queries' notes fit the cache, and are not memory that the allocator would hand back after each search.
  static int most_queries(int rows) { return greater(1, (1 << 15) / rows / kQueryGroup) * kQueryGroup; }

  FirstBlock(const Scan& scan, int queries, int64_t k)
      : k_(int(k)),
        queries_(queries),
        lanes_(int(round_up(2 * k, 16))),
        pitch_(int(round_up(scan.rows + kRowGroup, lanes_))),
        values_(int64_t(queries) * pitch_ + 2 * lanes_),
        order_(pitch_) {}

  // Scans, and notes the survivors here.
  void note(const Scanner& scanner, Scan& scan) {
    scan.noted = values_.get() + 2 * lanes_;
    scan.noted_pitch = pitch_;
    std::fill_n(scan.noted, int64_t(queries_) * pitch_, -kInfinity);
    scanner.scan(scan);
    scan.noted = nullptr;
  }

  // Gives one query's survivors to Scan::keep: about the best k in order, and then those that still reach its cutoff.
  void hand_over(const Scan& scan, int query) {
    // Place i is in lane i % lanes_, and the k-th highest of the lanes' tops is a little below the k-th highest of all.
    float* __restrict tops = values_.get(), *ranked = tops + lanes_;
    const float* uppers = ranked + lanes_ + int64_t(query - scan.first_query) * pitch_;
    const int lanes = lanes_, places = 4 * scan.quarter();
    std::copy_n(uppers, lanes, tops);
    for (int first = lanes; first < places; first += lanes) {
      for (int lane = 0; lane < lanes; ++lane) tops[lane] = greater(tops[lane], uppers[first + lane]);
    }
    std::copy_n(tops, lanes, ranked);
    std::nth_element(ranked, ranked + k_ - 1, ranked + lanes, std::greater<>());
    const float bar = ranked[k_ - 1];
    const auto for_places_from = [&](float least, auto visit) {
      for (int lane = 0; lane < lanes; ++lane) {
        for (int place = tops[lane] >= least ? lane : places; place < places; place += lanes) {
          if (uppers[place] >= least) visit(place);
        }
      }
    };
    const auto keep = [&](int place) { scan.keep(scan, query, scan.row_at(place), uppers[place]); };
    int count = 0;
    for_places_from(greater(bar, scan.cutoffs[query]), [&](int place) { order_[count++] = place; });
    std::sort(order_.get(), order_.get() + count, [&](int a, int b) { return uppers[a] > uppers[b]; });
    std::for_each_n(order_.get(), count, keep);
    if (scan.cutoffs[query] >= bar) return;
    for_places_from(scan.cutoffs[query], [&](int place) {
      if (uppers[place] < bar) keep(place);
    });
  }

 private:
  int k_, queries_, lanes_, pitch_;
  Buffer<float> values_;
  Buffer<int> order_;
};

}  // namespace simsearch::cpu
