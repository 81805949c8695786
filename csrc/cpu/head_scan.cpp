#include "head_scan.h"

namespace simsearch::cpu {
namespace {

// Rough rates of one busy core among many, for each nanosecond: multiply-adds in projecting queries, bytes from
// memory, and columns in joining the planes.
constexpr double kProjectionRate = 15, kReadRate = 10, kJoiningRate = 25;

// The shares of the two margins that a row is unlikely to need. A near neighbour's tail leans towards the query's.
constexpr float kUnlikelyCoding = 0.9f, kUnlikelyTail = 0.6f;

double survivor_nanoseconds(int64_t dim) { return 80 + dim / 5.0; }

double sketch_nanoseconds(const Search& search, int queries) {
  return search.corpus.dim * (1 / kReadRate + queries / search.kernel.rate);
}

Scanner plain_only(Scanner scanner) {
  scanner.few_rows = INT64_MAX;
  return scanner;
}

}  // namespace

HeadQueries::HeadQueries(const Search& search, int64_t rows, const Queries& queries, Team& team)
    : projected(search.corpus, search.head, *search.kernel.ops, *search.kernel.sketch, queries, team),
      plain(search.corpus, rows, search.corpus.sketch.centre, *search.kernel.ops, plain_only(*search.kernel.sketch),
            queries, team),
      affordable(saved_nanoseconds(search, rows, queries.count()) / survivor_nanoseconds(search.corpus.dim)),
      most(sketch_nanoseconds(search, queries.count()) / survivor_nanoseconds(search.corpus.dim)) {
  if (search.head.forced) affordable = most = queries.count();
}

double HeadQueries::saved_nanoseconds(const Search& search, int64_t rows, int queries) {
  const double columns = search.head.columns;
  const bool plain = queries <= search.kernel.sketch->few;
  const double reading = columns / (plain || !search.head.low ? 2 : 1) / kReadRate;
  const double multiplying = queries * columns / search.kernel.rate + (plain ? 0 : columns / kJoiningRate);
  const double projecting = queries * search.corpus.dim * columns / kProjectionRate / rows;
  return sketch_nanoseconds(search, queries) - reading - multiplying - projecting;
}

HeadScan::HeadScan(const Search& search, const HeadQueries& packed, const Queries& queries, Results& results,
                   PassOn pass_on)
    : search_(search),
      packed_(packed),
      queries_(queries),
      pass_on_(std::move(pass_on)),
      cutoffs_(search.corpus.metric, packed.projected, queries.count(), results, search.groups) {
  packed.projected.describe(scan_);
  packed.plain.describe(plain_);
  if (scan_.panel > 1) scratch_ = Buffer<char>(kScratchPerByte * scan_.query_bytes);
  scan_.scratch = scratch_.get();
  scan_.cutoffs = cutoffs_.data();
  scan_.keep = note;
  scan_.owner = this;
}

HeadScan::Outcome HeadScan::scan(Block& block) {
  for (int query = 0; query < queries_.count(); ++query) cutoffs_.refresh(query);
  block_ = &block;
  promising_.clear();
  doubtful_.clear();
  room_ = int64_t(packed_.most * block.rows());
  block.as_head(search_.head, scan_);
  const Scanner& scanner = *search_.kernel.sketch;
  scan_block(scan_.panel == 1 ? scanner.scan_coarse : scanner.scan, scan_, queries_.count(), search_.team);
  if (room_ < 0) return Outcome::given_up;
  test_by_sketch(promising_);
  for (const Pair& pair : doubtful_)
    postponed_.add(pair, cutoffs_, [this](const auto& pairs) { test_by_sketch(pairs); });
  return promising_.size() + doubtful_.size() > packed_.affordable * block.rows() ? Outcome::dear : Outcome::paid;
}

void HeadScan::finish() {
  postponed_.finish(cutoffs_, [this](const auto& pairs) { test_by_sketch(pairs); });
}

void HeadScan::note(const Scan& scan, int query, int row, float upper) {
  HeadScan& self = *static_cast<HeadScan*>(scan.owner);
  if (row >= scan.rows || query >= self.queries_.count() || self.room_ < 0) return;
  const int64_t slot = self.block_->slot(row);
  if (!self.search_.own.admits(self.queries_.number(query), slot)) return;
  const RowTerms& terms = scan.terms[row];
  const float unlikely = kUnlikelyCoding * scan.factors.residual[query] * residual_norm(terms) +
                         kUnlikelyTail * scan.factors.length[query] * coded_norm(terms);
  (upper - unlikely < scan.cutoffs[query] ? self.doubtful_ : self.promising_).push_back({upper, query, slot});
  if (--self.room_ < 0) self.cutoffs_.shut();
}

void HeadScan::test_by_sketch(const std::vector<Pair>& pairs) const {
  constexpr size_t kAhead = 4;
  const Sketch& sketch = search_.corpus.sketch;
  for (size_t i = 0; i < pairs.size() + kAhead; ++i) {
    if (i < pairs.size()) {
      const HostSketch next = sketch.from(pairs[i].slot);
      __builtin_prefetch(next.terms);
      for (int64_t j = 0; j < next.pitch; j += 64) __builtin_prefetch(next.codes + j);
    }
    if (i < kAhead) continue;
    const auto [_, query, slot] = pairs[i - kAhead];
    const HostSketch stored = sketch.from(slot);
    const QueryFactors<float>& factors = packed_.plain.terms(query).factors;
    const float product = float(search_.kernel.sketch->multiply(plain_, query, stored.codes));
    pass_on_({upper_bound(product, factors, *stored.terms), query, slot}, coding_margin(factors, *stored.terms));
    if (i % 4096 == 0) search_.team.poll();
  }
}

}  // namespace simsearch::cpu
