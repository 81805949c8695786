#include "head_scan.h"

#include <climits>

#include "parties.h"

namespace simsearch::cpu {
namespace {

// Rough multiply-adds a nanosecond, in projecting queries.
constexpr double kProjectionRate = 15;

double survivor_nanoseconds(int64_t dim) { return 20 + dim / 16.0; }

Scanner plain_only(Scanner scanner) {
  scanner.few = INT_MAX;
  return scanner;
}

}  // namespace

HeadQueries::HeadQueries(const Search& search, int64_t rows, const Queries& queries, Team& team)
    : projected(search.corpus, search.head, *search.kernel.ops, *search.kernel.sketch, queries, team),
      plain(search.corpus, rows, search.corpus.sketch.centre, *search.kernel.ops, plain_only(*search.kernel.sketch),
            queries, team),
      affordable(search.head.forced
                     ? queries.count()
                     : saved_nanoseconds(search, rows, queries.count()) / survivor_nanoseconds(search.corpus.dim)) {}

double HeadQueries::saved_nanoseconds(const Search& search, int64_t rows, int queries) {
  const int64_t dim = search.corpus.dim, columns = search.head.columns;
  const bool coarse = queries <= search.kernel.sketch->few || !search.head.low;
  const double saved =
      (dim - columns / (coarse ? 2 : 1)) / kSketchReadRate + queries * (dim - columns) / search.kernel.rate;
  return saved - queries * dim * columns / kProjectionRate / rows;
}

HeadScan::HeadScan(const Search& search, const HeadQueries& packed, const Queries& queries, Results& results)
    : search_(search),
      packed_(packed),
      queries_(queries),
      cutoffs_(search.corpus.metric, packed.projected, queries.count(), results, search.groups) {
  packed.projected.describe(scan_);
  packed.plain.describe(plain_);
  if (scan_.panel > 1) scratch_ = Buffer<char>(kScratchPerByte * scan_.query_bytes);
  scan_.scratch = scratch_.get();
  scan_.cutoffs = cutoffs_.data();
  scan_.keep = note;
  scan_.owner = this;
}

bool HeadScan::scan(Block& block) {
  for (int query = 0; query < queries_.count(); ++query) cutoffs_.refresh(query);
  block_ = &block;
  survivors_.clear();
  most_ = size_t(packed_.affordable * block.rows());
  block.as_head(search_.head, scan_);
  const Scanner& scanner = *search_.kernel.sketch;
  scan_block(scan_.panel == 1 ? scanner.scan_coarse : scanner.scan, scan_, queries_.count(), search_.team);
  return survivors_.size() <= most_;
}

void HeadScan::note(const Scan& scan, int query, int row, float) {
  HeadScan& self = *static_cast<HeadScan*>(scan.owner);
  if (row >= scan.rows || query >= self.queries_.count() || self.survivors_.size() > self.most_) return;
  if (!self.search_.own.admits(self.queries_.number(query), self.block_->slot(row))) return;
  self.survivors_.push_back({query, row});
  if (self.survivors_.size() > self.most_) self.cutoffs_.shut();
}

}  // namespace simsearch::cpu
