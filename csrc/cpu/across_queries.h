// The search of very few rows for a small k, as in k-means. A lane has a query, so the vectors stay full, and nothing
// is done for one query at a time but to write its answer. A merit is the same whichever side is the query.
#pragma once

#include "laid_out_rows.h"

namespace simsearch::cpu {

// One thread's.
class AcrossQueries {
 public:
  static int at_once(const Search& search) { return lesser(256, exact_piece(*search.kernel.ops, search.corpus.dim)); }

  AcrossQueries(const Search& search, LaidOutRows& rows, const TopK& out)
      : ops_(*search.kernel.ops),
        queries_(bare_corpus(search.corpus.metric, search.queries)),
        rows_(rows),
        widened_(rows.as_exact_queries()),
        out_(out),
        pitch_(int(round_up(at_once(search), 16))),
        block_(queries_, ops_, pitch_),
        scan_{queries_.metric, queries_.dim, interleaving_pays(search, pitch_, rows.count), pitch_},
        panels_(pitch_ * scan_.room()),
        lines_(kExactQueries * pitch_),
        best_(out.k * pitch_),
        places_(out.k * pitch_) {
    std::fill_n(lines_.get(), kExactQueries * pitch_, 0.0f);  // `insert_line` reads on past the last panel
  }

  // Throws BadRow.
  void answer(int64_t first, int count) {
    Scan floats{};
    int64_t next = first;
    block_.take_adjacent({}, next, first + count);
    block_.as_floats(floats);
    scan_.rows = count, scan_.values = reinterpret_cast<const float* const*>(floats.row), scan_.panels = panels_.get();
    ops_.lay_out_panels(scan_);
    const int k = int(out_.k);
    std::fill_n(best_.get(), k * pitch_, NAN);
    for (int row = 0; row < rows_.count; row += kExactQueries) {
      const int some = lesser(kExactQueries, rows_.count - row);
      ops_.exact_merits(scan_, some, widened_ + row, lines_.get());
      for (int i = 0; i < some; ++i)
        ops_.insert_line(&lines_[i * pitch_], count, row + i, {k, pitch_, best_.get(), places_.get()});
    }
    for (int i = 0; i < count; ++i) {
      if (std::isnan(best_[i])) throw BadRow{BadRow::query, first + i};
      for (int j = 0; j < k; ++j) {
        out_.scores[(first + i) * k + j] = score_of(scan_.metric, best_[j * pitch_ + i]);
        out_.ids[(first + i) * k + j] = rows_.ids[places_[j * pitch_ + i]];
      }
    }
  }

 private:
  const RowOps& ops_;
  const Corpus queries_;
  const LaidOutRows& rows_;
  const ExactQuery* widened_;  // the rows
  const TopK out_;
  const int pitch_;
  Block block_;
  ExactScan scan_;
  Buffer<double> panels_;
  Buffer<float> lines_, best_;
  Buffer<int> places_;
};

}  // namespace simsearch::cpu
