#include "worker.h"

#include <algorithm>

namespace simsearch::cpu {

void scan_block(const Scanner& scanner, Scan& scan, int queries, Team& team) {
  const int step =
      int(std::clamp<int64_t>((64 << 20) / (scan.rows * scan.query_bytes) / kQueryGroup, 1, 32)) * kQueryGroup;
  for (scan.first_query = 0; scan.first_query < queries; scan.first_query += step) {
    scan.end_query = std::min(queries, scan.first_query + step);
    scanner.scan(scan);
    team.poll();
  }
}

class Worker {
 public:
  explicit Worker(Batch& batch)
      : batch_(batch),
        search_(batch.search_),
        queries_(batch.queries_.count()),
        block_(search_.corpus, *search_.kernel.ops, batch.block_rows_),
        rescorer_(search_.corpus, *search_.kernel.ops, batch.queries_, batch.results_, search_.team) {}

  void run() {
    for (int64_t i; (i = batch_.next_chunk_.fetch_add(1)) < batch_.chunks_;) {
      int64_t next = int64_t(__int128(i) * batch_.chunk_stride_ % batch_.chunks_) * batch_.chunk_slots_;
      const int64_t end = std::min(search_.corpus.count, next + batch_.chunk_slots_);
      while (block_.gather(search_.filter, next, end))
        batch_.centre_&& float_blocks_ == 0 ? scan_sketch() : scan_floats();
    }
    if (coded_) rescorer_.finish(coded_->cutoffs);
  }

 private:
  // The state of one of the two scans.
  struct Pass {
    Pass(Worker& worker, const PackedQueries& packed)
        : packed(packed), cutoffs(worker.search_.corpus.metric, packed, worker.queries_, worker.batch_.results_) {
      packed.describe(scan);
      if (scan.panel > 1) scratch = Buffer<char>(kScratchPerByte * scan.query_bytes);
      scan.scratch = scratch.get();
      scan.cutoffs = cutoffs.data();
      scan.keep = keep;
      scan.owner = &worker;
    }

    const PackedQueries& packed;
    Cutoffs cutoffs;
    Buffer<char> scratch;
    Scan scan{};
  };

  void scan(const Scanner& scanner, Pass& pass) {
    for (int query = 0; query < queries_; ++query) pass.cutoffs.refresh(query);
    pass_ = &pass;
    kept_ = 0;
    scan_block(scanner, pass.scan, queries_, search_.team);
  }

  void scan_floats() {
    if (!floats_) floats_.emplace(*this, batch_.float_queries());
    block_.as_floats(floats_->scan);
    scan(*search_.kernel.floats, *floats_);
    float_blocks_ -= float_blocks_ > 0;
  }

  // Where so much survives that rescoring costs more than a float32 scan would, that scan takes over for a while,
  // and for longer each time. Much survives at the start of any search, so one bad block is not enough.
  void scan_sketch() {
    if (!coded_) coded_.emplace(*this, *batch_.coded_);
    block_.as_sketch(batch_.centre_, coded_->scan);
    scan(*search_.kernel.sketch, *coded_);
    const int64_t pairs_per_survivor = std::min(12, queries_ + 1);
    bad_blocks_ = kept_ * pairs_per_survivor > int64_t(block_.rows()) * queries_ ? bad_blocks_ + 1 : 0;
    if (bad_blocks_ >= 4) float_blocks_ = 1 << std::min(bad_blocks_ - 4, 6);
  }

  static void keep(const Scan& scan, int query, int row, float upper) {
    Worker& self = *static_cast<Worker*>(scan.owner);
    if (row >= scan.rows || query >= self.queries_) return;
    Pass& pass = *self.pass_;
    const float cutoff = pass.cutoffs.refresh(query);
    if (upper < cutoff) return;
    ++self.kept_;
    if (upper - coding_margin(pass.packed.terms(query).factors, scan.terms[row]) < cutoff) {
      self.rescorer_.postpone(query, self.block_.slot(row), upper, pass.cutoffs);
    } else {
      self.rescorer_.rescore(query, self.block_.slot(row));
      pass.cutoffs.refresh(query);
    }
  }

  Batch& batch_;
  const Search& search_;
  int queries_;
  Block block_;
  Rescorer rescorer_;
  std::optional<Pass> coded_, floats_;
  Pass* pass_ = nullptr;
  int64_t kept_ = 0;
  int bad_blocks_ = 0, float_blocks_ = 0;
};

Batch::Batch(const Search& search, const float* centre, const Queries& queries, Results& results, int threads)
    : search_(search), centre_(centre), queries_(queries), results_(results), threads_(threads) {
  const Corpus& corpus = search.corpus;
  const int64_t passing = search.filter.passing;
  // Rows that are read in place, and once, need not fit the cache, and longer blocks stream better.
  const bool once = queries.count() <= (centre ? search.kernel.sketch : search.kernel.floats)->few &&
                    (centre ? corpus.codes != nullptr : is_plain_float32(corpus.base));
  const int64_t row_bytes = code_pitch(corpus.dim) * (centre ? 1 : 4);
  block_rows_ = int(std::min<int64_t>(passing, Block::capacity_for(once ? ceil_div(row_bytes, 8) : row_bytes)));
  // A chunk is a run of blocks: long enough to stream well, short enough to balance the threads.
  const int64_t blocks =
      std::clamp<int64_t>(passing / block_rows_ / (16 * threads), 1, once ? 2 : std::max(1, 16 / queries.count()));
  chunk_slots_ = blocks * int64_t(double(block_rows_) * corpus.count / passing);
  chunks_ = ceil_div(corpus.count, chunk_slots_);
  chunk_stride_ = scattering_stride(chunks_);
  Team packers(threads);
  if (centre) {
    coded_.emplace(corpus, passing, centre, *search.kernel.ops, *search.kernel.sketch, queries, packers);
  } else {
    floats_.emplace(corpus, passing, nullptr, *search.kernel.ops, *search.kernel.floats, queries, packers);
  }
}

const PackedQueries& Batch::float_queries() {
  std::lock_guard lock(floats_mutex_);
  Team alone(1);
  const Kernel& kernel = search_.kernel;
  if (!floats_) {
    floats_.emplace(search_.corpus, search_.filter.passing, nullptr, *kernel.ops, *kernel.floats, queries_, alone);
  }
  return *floats_;
}

void Batch::run() {
  search_.team.run(int(std::min<int64_t>(threads_, chunks_)), [this] { Worker(*this).run(); });
}

}  // namespace simsearch::cpu
