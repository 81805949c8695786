// What the threads of a search of few rows share; see few_rows.h.
#pragma once

#include <algorithm>
#include <mutex>
#include <optional>

#include "costs.h"
#include "exact_scan.h"
#include "line_bound.h"

namespace simsearch::cpu {

// The rows that pass, in the order of their ids, so that among equal merits the earlier is the better. Zero rows tie
// for every query, so only the first k of them are kept.
class LaidOutRows {
 public:
  LaidOutRows(const Search& search, int64_t k)
      : count(int(search.filter.passing)),
        values(count + kRowPadding),
        ids(count),
        squares(count),
        search_(search),
        ops_(*search.kernel.ops),
        block_(search.corpus, ops_, count) {
    const Corpus& corpus = search.corpus;
    int64_t next = 0;
    if (corpus.sketch || search.filter.mask) {
      slots_ = Buffer<int64_t>(count);
      search.filter.list(next, corpus.count, count, slots_.get());
      next = 0;
      block_.take_listed(slots_.get(), next, count);
    } else {
      block_.take_adjacent({}, next, count);
    }
    Scan scan{};
    block_.as_floats(scan);
    std::vector<std::pair<int64_t, const char*>> rows(count);
    for (int i = 0; i < count; ++i) rows[i] = {corpus.id(block_.slot(i)), scan.row[i]};
    if (!std::is_sorted(rows.begin(), rows.end())) std::sort(rows.begin(), rows.end());
    count = 0;
    int64_t zeros = 0;
    for (const auto& [id, row] : rows) {
      ids[count] = id;
      values[count] = reinterpret_cast<const float*>(row);
      const double square = squares[count] = ops_.square(values[count], corpus.dim);
      finite &= is_finite(square);
      bounded &= square == 0 || in_range(square);
      largest_square = greater(largest_square, square);
      count += square != 0 || ++zeros <= k;
    }
    pitch = round_up(count, 16) + kLineRun;
    std::fill_n(values.get() + count, kRowPadding, values[count - 1]);
  }

  // Each of these three is laid out when it is first wanted.
  const BoundScan& bound_scan() {
    if (std::lock_guard lock(laying_out_); !floats_) {
      const int64_t dim = search_.corpus.dim, panel = ops_.bound_panel, padded = round_up(count, panel);
      const LineBound bound(search_.corpus, largest_square);
      floats_ = Buffer<float>(padded * (dim + 2));
      float *scales = floats_.get() + padded * dim, *offsets = scales + padded;
      for (int row = 0; row < count; row += panel)
        ops_.interleave(&values[row], int(panel), dim, &floats_[row * dim], panel);
      for (int row = 0; row < padded; ++row) {
        const double square = row < count ? squares[row] : 0;
        scales[row] = bound.scale(square), offsets[row] = bound.offset(square);
      }
      bound_scan_ = {dim, pitch, count, floats_.get(), scales, offsets};
    }
    return bound_scan_;
  }

  const ExactScan& exact_scan() {
    if (std::lock_guard lock(laying_out_); !doubles_) {
      const Corpus& corpus = search_.corpus;
      exact_scan_ = {corpus.metric, corpus.dim, interleaving_pays(search_, count, search_.queries.count),
                     pitch,         count,      values.get()};
      doubles_ = Buffer<double>(round_up(count, ops_.exact_panel) * exact_scan_.room());
      exact_scan_.panels = doubles_.get();
      ops_.lay_out_panels(exact_scan_);
    }
    return exact_scan_;
  }

  const ExactQuery* as_exact_queries() {
    if (std::lock_guard lock(laying_out_); !widened_)
      widened_.emplace(search_, count, [&](int i) { return values[i]; }, [&](int i) { return squares[i]; });
    return widened_->from(0);
  }

  int count;
  int64_t pitch;  // of a line
  Buffer<const float*> values;
  Buffer<int64_t> ids;
  Buffer<double> squares;
  bool finite = true, bounded = true;  // all of them
  double largest_square = 0;

 private:
  const Search& search_;
  const RowOps& ops_;
  Buffer<int64_t> slots_;
  Block block_;
  SpinLock laying_out_;
  Buffer<float> floats_;
  Buffer<double> doubles_;
  std::optional<ExactQueries> widened_;
  BoundScan bound_scan_{};
  ExactScan exact_scan_{};
};

}  // namespace simsearch::cpu
