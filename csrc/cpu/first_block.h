// Until a query has a threshold, every pair survives, and in the order of the rows k (1 + ln(rows / k)) of them would
// be rescored. So a worker's first scan only notes the upper bounds, and the most promising rows go first.
#pragma once

#include <algorithm>

#include "buffer.h"
#include "row_ops.h"
#include "scan.h"

namespace simsearch::cpu {

class FirstBlock {
 public:
  static bool pays(int rows, int64_t k) { return k > 0 && 4 * k <= rows; }
  // So many queries' notes fit the cache, and are not memory that the allocator would hand back after each search.
  static int most_queries(int rows) { return greater(1, (1 << 15) / rows / kQueryGroup) * kQueryGroup; }

  FirstBlock(const RowOps& ops, const Scan& scan, int queries, int64_t k)
      : ops_(ops),
        k_(int(k)),
        queries_(queries),
        pitch_(int(round_up(scan.rows + kRowGroup, 16))),
        values_(int64_t(queries + 1) * pitch_),
        places_(pitch_) {}

  // Scans, and notes the survivors here.
  void note(const Scanner& scanner, Scan& scan) {
    scan.noted = values_.get();
    scan.noted_pitch = pitch_;
    const bool notes_every_row = scan.panel == 1 && scanner.few > 0;  // see select_rows
    if (!notes_every_row) std::fill_n(scan.noted, int64_t(queries_) * pitch_, -kInfinity);
    scanner.scan(scan);
    scan.noted = nullptr;
  }

  // Gives one query's survivors to Scan::keep: about the best k in order, and then those that still reach its cutoff.
  void hand_over(const Scan& scan, int query) {
    float *uppers = &values_[int64_t(query - scan.first_query) * pitch_], *spare = &values_[int64_t(queries_) * pitch_];
    const int count = 4 * scan.quarter();
    int* places = places_.get();
    const auto list_from = [&](float least) {
      return places + ops_.list_reaching(uppers, count, least, spare, places);
    };
    const auto keep = [&](int place) { scan.keep(scan, query, scan.row_at(place), uppers[place]); };

    const float bar = ops_.find_bar(uppers, count, k_, spare);
    int* end = list_from(greater(bar, scan.cutoffs[query]));
    std::sort(places, end, [&](int a, int b) { return uppers[a] > uppers[b]; });
    std::for_each(places, end, keep);
    if (scan.cutoffs[query] >= bar) return;
    std::for_each(places, list_from(scan.cutoffs[query]), [&](int place) {
      if (uppers[place] < bar) keep(place);
    });
  }

 private:
  static_assert(kRowGroup >= kLineRun + 4, "a query's notes are a line");

  const RowOps& ops_;
  int k_, queries_, pitch_;
  Buffer<float> values_;  // each query's notes, and a spare line
  Buffer<int> places_;
};

}  // namespace simsearch::cpu
