#include "exact_scan.h"

#include "costs.h"

namespace simsearch::cpu {

ExactScanner::ExactScanner(const Search& search, const ExactQueries& widened, const Queries& queries, Results& results,
                           int rows)
    : search_(search),
      widened_(widened),
      queries_(queries),
      results_(results),
      piece_(lesser(exact_piece(*search.kernel.ops, search.corpus.dim),
                    int(round_up(rows, search.kernel.ops->exact_panel)))),
      scan_{search.corpus.metric, search.corpus.dim, interleaving_pays(search, rows, queries.count()),
            piece_ + kLineRun},
      panels_(piece_ * scan_.room()),
      merits_((kExactQueries + 1) * scan_.pitch),
      places_(piece_) {
  scan_.panels = panels_.get();
}

void ExactScanner::scan(Block& block, int done) {
  const RowOps& ops = *search_.kernel.ops;
  Scan floats{};
  block.as_floats(floats);
  for (int first = 0; first < block.rows(); first += piece_) {
    scan_.rows = lesser(piece_, block.rows() - first);
    scan_.values = reinterpret_cast<const float* const*>(floats.row + first);
    ops.lay_out_panels(scan_);
    for (int query = 0; query < queries_.count(); query += kExactQueries) {
      const int count = lesser(kExactQueries, queries_.count() - query);
      ops.exact_merits(scan_, count, widened_.from(query), merits_.get());
      for (int i = 0; i < count; ++i) {
        if (query + i != done) offer(block, first, query + i, &merits_[i * scan_.pitch]);
      }
    }
    search_.team.poll();
  }
}

void ExactScanner::offer(const Block& block, int first_row, int query, float* merits) {
  const Corpus& corpus = search_.corpus;
  float threshold = results_.threshold(query);
  // Where ids are slots, they rise within a block, so if a tie would lose in its first row, it would in all.
  if (has_tied_ && !corpus.ids && results_.is_outranked(query, {threshold, block.slot(first_row)}))
    threshold = std::nextafter(threshold, kInfinity);
  const RowOps& ops = *search_.kernel.ops;
  const int count = ops.list_reaching(merits, scan_.rows, threshold, merits, places_.get());
  if (count == 0) return;
  // Only the best k of these can stay, but where they come from worst to best, each would enter. A query's own filter,
  // or groups, may need more than those k. A NaN passes any bar, and is reported below.
  const int64_t k = results_.k();
  const bool narrows = k > 0 && count > 4 * k && !search_.own && !search_.groups;
  const float bar = narrows ? ops.find_bar(merits, count, int(k), &merits_[kExactQueries * scan_.pitch]) : -kInfinity;
  for (int i = 0; i < count; ++i) {
    if (merits[i] < threshold || merits[i] < bar) continue;
    const int64_t slot = block.slot(first_row + places_[i]);
    if (!search_.own.admits(queries_.number(query), slot)) continue;
    if (std::isnan(merits[i])) throw BadRow{BadRow::corpus, slot};
    has_tied_ |= merits[i] == threshold;
    results_.offer(query, {merits[i], corpus.id(slot)}, slot);
    threshold = results_.threshold(query);
  }
}

}  // namespace simsearch::cpu
