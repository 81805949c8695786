#include "worker.h"

#include <algorithm>
#include <utility>

#include "costs.h"
#include "first_block.h"

namespace simsearch::cpu {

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
      int64_t next = int64_t(__int128(i) * batch_.chunk_stride_ % batch_.chunks_) * batch_.chunk_size_;
      for (const int64_t end = std::min(batch_.span_, next + batch_.chunk_size_); next < end;) {
        const bool may_sketch = batch_.centre_ && !sketch_rests_.resting();
        const bool exact = batch_.all_exact_ || bound_rests_.resting() || (!may_sketch && batch_.exact_beats_floats_);
        const bool sketch = may_sketch && !exact;
        if (batch_.party_.rows) {
          block_.take_listed(batch_.party_.rows, next, end);
        } else if (sketch && batch_.reads_gaps_) {
          block_.take_adjacent(search_.filter, next, end);
        } else {
          block_.take_passing(search_.filter, next, end);
        }
        if (block_.rows() > 0) exact ? scan_exactly() : scan_with_bound(sketch);
      }
      search_.team.give_way();
    }
    if (head_) head_->finish();
    if (head_chances_) batch_.head_chances_ += head_chances_, batch_.head_paid_ += head_paid_;
    if (coded_) rescorer_.finish(coded_->cutoffs);
  }

 private:
  // The state of one of the two scans.
  struct Pass {
    Pass(Worker& worker, const PackedQueries& packed)
        : packed(packed),
          cutoffs(worker.search_.corpus.metric, packed, worker.queries_, worker.batch_.results_,
                  worker.search_.groups) {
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
    const int64_t k = batch_.results_.k();
    const bool small_k = FirstBlock::pays(pass.scan.rows, k);
    gathers_ = batch_.shares_rows_ && !small_k;  // the thresholds stand still meanwhile
    if (!std::exchange(has_scanned_, true) && small_k) return scan_first_block(scanner, pass, k);
    scan_block(scanner.scan, pass.scan, queries_, search_.team);
    rescore_gathered(pass);
  }

  // Each worker starts on other queries, so that most find a threshold that another has raised. A float32 scan has to
  // start with query 0, which writes the rows' terms.
  void scan_first_block(const Scanner& scanner, Pass& pass, int64_t k) {
    Scan& scan = pass.scan;
    const int step = std::min(queries_at_once(scan), FirstBlock::most_queries(scan.rows));
    const int start = int(batch_.started_.fetch_add(1) * int64_t(queries_) / batch_.threads_);
    const int slices = int(ceil_div(queries_, step)), first_slice = batch_.centre_ ? start / step : 0;
    FirstBlock first(*search_.kernel.ops, scan, std::min(step, pass.packed.padded_count()), k);
    for (int slice = first_slice; slice < first_slice + slices; ++slice) {
      scan.first_query = slice % slices * step;
      scan.end_query = std::min(queries_, scan.first_query + step);
      for (int query = scan.first_query; slice != first_slice && query < scan.end_query; ++query)
        pass.cutoffs.refresh(query);
      first.note(scanner, scan);
      const int count = scan.end_query - scan.first_query;
      for (int i = 0; i < count; ++i) {
        const int query = scan.first_query + (start + i) % count;
        first.hand_over(scan, query);
        if (slice != first_slice || i > 0 || !exact_scan_takes_over(k)) continue;
        rescored_ *= queries_, in_vain_ *= queries_;  // as the bound would have done
        return scan_exactly(query);
      }
      search_.team.poll();
    }
  }

  // By what the first query left of the first block. The more rows are to come, the fewer that wait will be rescored.
  bool exact_scan_takes_over(int64_t k) const {
    if (!search_.any_scan || queries_ == 1 || block_.has_gaps()) return false;
    const double waiting = double(in_vain_) * block_.rows() / batch_.party_.row_count;
    const double beyond_k = (rescored_ + waiting - k) * rescoring_nanoseconds(search_.corpus, false);
    return beyond_k * queries_ > 2 * exact_scan_nanoseconds(search_, block_.rows(), queries_);
  }

  void scan_exactly(int done = -1) {
    if (!exact_) exact_.emplace(search_, batch_.exact_queries(), batch_.queries_, batch_.results_, batch_.block_rows_);
    exact_->scan(block_, done);
    if (!bound_rests_.take()) sketch_rests_.take();  // it stood in for a float32 scan
  }

  // Where rescoring costs more than a finer scan would, that takes over: float32 from the sketch, and the exact scan
  // from either.
  void scan_with_bound(bool sketch) {
    rescored_ = in_vain_ = 0;
    // A short first block says nothing of the bound, since it has no thresholds and no order of promise.
    const bool telling = has_scanned_ || FirstBlock::pays(block_.rows(), batch_.results_.k());
    if (sketch) {
      if (!coded_) coded_.emplace(*this, *batch_.coded_);
      if (!scan_head()) scan_sketch();
      sketch_rests_.note(sketch_paid(search_, block_.rows(), queries_, in_vain_));
    } else {
      scan_floats();
    }
    bound_rests_.note(!telling || bound_paid(search_, sketch, block_.rows(), queries_, rescored_, in_vain_));
  }

  void scan_floats() {
    if (!floats_) floats_.emplace(*this, batch_.float_queries());
    in_place_ ? block_.as_they_are(floats_->scan) : block_.as_floats(floats_->scan);
    scan(*search_.kernel.floats, *floats_);
    sketch_rests_.take();
    // The pairs that were foreseen come mostly in the first blocks, and say nothing of the rest.
    in_place_ = in_place_ && in_place_pays(search_.corpus.borrowed, queries_, rescored_ - foreseen_, block_.rows());
    foreseen_ = greater(0.0, foreseen_ - rescored_);
  }

  void scan_sketch() {
    block_.as_sketch(batch_.centre_, coded_->scan);
    scan(*search_.kernel.sketch, *coded_);
  }

  // Returns whether it did. The first block has no thresholds to prune by.
  bool scan_head() {
    if (!batch_.head_ || !(has_scanned_ || search_.head.forced)) return false;
    ++head_chances_;
    if (head_rests_.take()) return false;
    if (!head_) {
      head_.emplace(search_, *batch_.head_, batch_.queries_, batch_.results_,
                    [this](const Pair& pair, float margin) { consider(*coded_, pair, margin); });
    }
    const HeadScan::Outcome outcome = head_->scan(block_);
    head_paid_ += outcome == HeadScan::Outcome::paid;
    head_rests_.note(outcome == HeadScan::Outcome::paid);
    return outcome != HeadScan::Outcome::given_up;
  }

  static void keep(const Scan& scan, int query, int row, float upper) {
    Worker& self = *static_cast<Worker*>(scan.owner);
    if (row >= scan.rows || query >= self.queries_) return;
    Pass& pass = *self.pass_;
    const int64_t slot = self.block_.slot(row);
    if (!self.search_.own.admits(self.batch_.queries_.number(query), slot)) return;
    self.consider(pass, {upper, query, slot}, coding_margin(pass.packed.terms(query).factors, scan.terms[row]), row);
  }

  // `row` is in the block that is being scanned, or -1.
  void consider(Pass& pass, const Pair& pair, float margin, int row = -1) {
    const auto [upper, query, slot] = pair;
    const float cutoff = pass.cutoffs.of(query, slot, upper);
    if (upper < cutoff) return;
    if (upper - margin < cutoff) {
      ++in_vain_;
      return rescorer_.postpone(pair, pass.cutoffs);
    }
    ++rescored_;
    if (row >= 0 && gathers_) {
      gathered_.push_back({upper, query, row});
      if (gathered_.size() == Rescorer::kMostSorted) rescore_gathered(pass);
      return;
    }
    const char* const* rows = row >= 0 ? rows_at_hand(pass) : nullptr;
    in_vain_ += !rescorer_.rescore(query, slot, rows ? reinterpret_cast<const float*>(rows[row]) : nullptr);
    pass.cutoffs.refresh(query);
  }

  const char* const* rows_at_hand(const Pass& pass) const {
    return floats_ && &pass == &*floats_ && !pass.scan.in_place.data ? pass.scan.row : nullptr;
  }

  void rescore_gathered(Pass& pass) {
    in_vain_ +=
        gathered_.size() - rescorer_.rescore_by_rows(gathered_.data(), gathered_.size(), &block_, rows_at_hand(pass));
    gathered_.clear();
  }

  Batch& batch_;
  const Search& search_;
  int queries_;
  Block block_;
  Rescorer rescorer_;
  std::optional<Pass> coded_, floats_;
  std::optional<HeadScan> head_;
  std::optional<ExactScanner> exact_;
  Pass* pass_ = nullptr;
  std::vector<Pair> gathered_;  // each with its row of the block for a slot
  bool has_scanned_ = false, gathers_ = false, in_place_ = batch_.in_place_;
  int64_t rescored_ = 0, in_vain_ = 0;                 // of this block's survivors
  double foreseen_ = batch_.pairs_ / batch_.threads_;  // that have yet to be rescored
  int64_t head_chances_ = 0, head_paid_ = 0;
  Rest<1, 6> head_rests_, bound_rests_;  // whose turns are blocks
  Rest<4, 6> sketch_rests_;              // much survives it at the start of any search
};

Batch::Batch(const Search& search, const Party& party, const float* centre, const Queries& queries, Results& results,
             double hits, int threads)
    : search_(search),
      party_(party),
      pairs_(hits * queries.count()),
      all_exact_(quicker_way(search, centre, party.row_count, queries.count(), hits).exact),
      exact_beats_floats_(quicker_way(search, false, party.row_count, queries.count(), hits).exact),
      shares_rows_(sorting_pays(search.corpus, (queries.count() - 1) * hits, party.row_count)),
      centre_(all_exact_ ? nullptr : centre),
      queries_(queries),
      results_(results),
      threads_(threads) {
  centre = centre_;
  const Corpus& corpus = search.corpus;
  const int64_t passing = party.row_count;
  // Rows that are read in place, and once, need not fit the cache, and longer blocks stream better.
  const bool once = queries.count() <= (centre ? search.kernel.sketch : search.kernel.floats)->few_for(corpus.dim) &&
                    (centre                  ? bool(corpus.sketch)
                     : !corpus.borrowed.data ? corpus.type == Type::f32
                                             : is_plain_float32(corpus.borrowed));
  // Scattered rows are read more slowly, which matters most where reading is all that there is to do.
  reads_gaps_ = corpus.sketch && passing >= (once ? 0.65 : 0.95) * corpus.count;
  span_ = party.rows ? passing : corpus.count;
  const int64_t row_bytes = code_pitch(corpus.dim) * (centre ? 1 : 4);
  block_rows_ = int(std::min<int64_t>(passing, Block::capacity_for(once ? ceil_div(row_bytes, 8) : row_bytes)));
  in_place_ = !centre && !all_exact_ && !party.rows && !search.filter.mask && !corpus.locations &&
              corpus.count == corpus.borrowed.count && scans_in_place(corpus.borrowed) &&
              queries.count() <= search.kernel.floats->few_for(corpus.dim) &&
              in_place_pays(corpus.borrowed, queries.count(), pairs_, passing);
  // Columns, and rows that are scanned as they are, are read quickly only in long runs.
  if ((in_place_ || is_column_major(corpus.borrowed)) && !(centre && corpus.sketch)) {
    const int64_t rows = lesser((1 << 20) / corpus.dim / kRowGroup * kRowGroup, round_up(passing / threads, kRowGroup));
    block_rows_ = int(lesser(passing, std::clamp<int64_t>(rows, block_rows_, kMostBlockRows)));
  }
  // A chunk is a run of blocks: long enough to stream well, short enough to balance the threads.
  const int64_t blocks =
      std::clamp<int64_t>(passing / block_rows_ / (16 * threads), 1, once ? 2 : std::max(1, 16 / queries.count()));
  chunk_size_ = blocks * (centre && reads_gaps_ ? block_rows_ : int64_t(double(block_rows_) * span_ / passing));
  chunks_ = ceil_div(span_, chunk_size_);
  chunk_stride_ = scattering_stride(chunks_);
  Team packers(threads);
  if (centre) {
    coded_.emplace(corpus, passing, centre, *search.kernel.ops, *search.kernel.sketch, queries, packers);
    if (tries_head()) head_.emplace(search, passing, queries, packers);
  } else if (!all_exact_) {
    floats_.emplace(corpus, passing, nullptr, *search.kernel.ops, *search.kernel.floats, queries, packers);
  }
}

HeadRest& Batch::head_rest() const {
  return (*search_.head.rests)[2 * (queries_.count() > search_.kernel.sketch->few) + (results_.k() > 32)];
}

bool Batch::tries_head() const {
  if (!search_.head || search_.head.forced) return bool(search_.head);
  return HeadQueries::saved_nanoseconds(search_, party_.row_count, queries_.count()) > 0 && !head_rest().take();
}

const PackedQueries& Batch::float_queries() {
  std::lock_guard lock(packing_);
  Team alone(1);
  const Kernel& kernel = search_.kernel;
  if (!floats_) {
    floats_.emplace(search_.corpus, party_.row_count, nullptr, *kernel.ops, *kernel.floats, queries_, alone);
  }
  return *floats_;
}

const ExactQueries& Batch::exact_queries() {
  std::lock_guard lock(packing_);
  if (!exact_) {
    exact_.emplace(
        search_, queries_.count(), [&](int i) { return queries_.values(i); },
        [&](int i) { return queries_.square(i); });
  }
  return *exact_;
}

void Batch::run() {
  search_.team.run(
      int(std::min<int64_t>(threads_, chunks_)), [this] { Worker(*this).run(); },
      scan_nanoseconds(search_, party_.row_count, queries_.count()));
  // A short search says little, since the head pays only once the thresholds have risen.
  if (!search_.head.forced && head_chances_ > 16 * threads_) head_rest().note(2 * head_paid_ >= head_chances_);
}

}  // namespace simsearch::cpu
