// Top-k search: batches of queries, and a second try for those whose candidates did not fit.
#include <algorithm>

#include "stages.h"
#include "sweep.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

// The stages grow geometrically. After each, the most promising candidates are rescored, so the next stage compares
// with a known threshold and appends only rare survivors.
class BestCollector final : public Collector {
 public:
  // A cautious one cannot overflow: no stage has more rows than a query has room for, and each is rescored whole.
  // It asks where the answers go only once the last scan is under way.
  BestCollector(Sweep& sweep, bool cautious, std::function<Answers()> answers)
      : sweep_(sweep), call_(sweep.call), batch_(sweep.batch), cautious_(cautious), answers_(std::move(answers)) {}

  int plan(const Part& part, const Stage& stage) override {
    if (stage.begin == 0) {
      // Only within a scattered first part do earlier rows tell what a stage holds. Elsewhere it may beat them all.
      sampled_ = seen_ == 0 && !sweep_.search.kernel.adjacent_tiles;
      if (seen_ == 0 && !cautious_) seed(part);
    }
    const int left = stage.all_tiles - stage.begin, tiles = tiles_for_best(batch_, part, left, seen_);
    return cautious_ ? tiles_that_fit(batch_, part, tiles) : tiles;
  }

  double hit_share(const Part&) const override { return batch_.k / greater<double>(seen_, batch_.k); }

  void collect(const Part& part, const Stage& stage) override {
    const double rows = double(part.passing) * stage.tiles / stage.all_tiles, earlier = sampled_ ? seen_ : 0;
    const double crowding = sweep_.head_use.crowding();
    double share = hit_share(part);
    seen_ += rows;
    const bool last = stage.begin + stage.tiles == stage.all_tiles, drain = last || cautious_;
    const DeviceInfo& card = call_.workspace.info;
    // With no hits to merge yet, one launch can do for a round of three.
    const bool one_launch = last && stage.begin == 0 && earlier > 0 && one_block_can_raise(card, batch_);
    const bool all_at_once = drain && part.segment.vectors.data &&
                             cheaper_to_rescore_all(card, batch_, crowding * rows, earlier, one_launch ? 1 : 3);
    if (!all_at_once && one_launch) {
      take_thresholds(call_, batch_, part.segment, crowding > 1, true);
      share = hit_share(part);
    } else if (!all_at_once) {
      set_bars(call_, batch_, part.segment, rows / (rows + earlier), crowding > 1);
      sweep_.rescore(part, false);
      merge(call_, batch_, part.segment);
      share = hit_share(part);
    }
    if (!drain) return;
    sweep_.sharpen(part, share);
    sweep_.rescore(part, true);
    merge(call_, batch_, part.segment, last && part.last ? answers_() : Answers{});
    if (cautious_) call_.pace(rescoring_nanoseconds(call_, batch_, stage.tiles));
  }

 private:
  void seed(const Part& part) {
    // It rescores on the device, and it needs nearly every block to have a row that passes, of a group of its own.
    if (!part.segment.vectors.data || 32 * part.passing < part.segment.count || batch_.groups.keys) return;
    seen_ = double(part.passing) / part.segment.count * sweep_.seed(part);
  }

  Sweep& sweep_;
  Call& call_;
  Batch& batch_;
  bool cautious_, sampled_ = false;
  std::function<Answers()> answers_;
  double seen_ = 0;  // rows that passed the filter
};

class TopKSearch {
 public:
  TopKSearch(const Search& search, int64_t k, const std::function<TopK()>& make_results)
      : search_(search),
        call_(search.call),
        make_results_(make_results),
        out_{k, nullptr, nullptr},
        source_(search),
        zeros_(search.corpus, search.filter, search.own, search.groups) {}

  int64_t run() {
    const int64_t count = search_.queries.rows.count, rows = source_.part_rows(search_.scans_sketch());
    const int64_t wanted = wanted_candidates(out_.k, bool(search_.groups));
    shape_ = shape_batches(search_, Goal::best, out_.k, wanted, rows);
    const bool cramped = shape_.capacity < lesser(wanted, rows);
    for (int64_t first = 0; first < count; first += shape_.queries) {
      run_batch(first, int(lesser<int64_t>(shape_.queries, count - first)), cramped);
    }
    return longest_;
  }

 private:
  void run_batch(int64_t first, int count, bool cramped) {
    const int64_t k = out_.k, staged = search_.queries.on_device ? 0 : count * k;
    const Pinned<Outcome> outcomes(call_, count);
    const Pinned<uint32_t> failed(call_, count);
    const Pinned<float> scores(call_, staged);
    const Pinned<int64_t> ids(call_, staged);
    const StagedQueries queries(search_, first, count);
    const auto results = [&] {
      if (!out_.ids) out_ = make_results_();
      return staged ? TopK{k, scores.get(), ids.get()} : TopK{k, out_.scores + first * k, out_.ids + first * k};
    };
    int failures = 0;
    int64_t most = 0;  // candidates, of a query that failed
    // Returns whether it scanned the head.
    const auto sweep = [&](const BatchShape& shape, const BatchQueries& some, bool sketch, bool cautious) {
      Trace trace(some.picks ? "retry" : "batch");
      Sweep pass(search_, source_, shape, some, sketch, -kInfinity);
      BestCollector best(pass, cautious,
                         [&] { return Answers{some.picks, results().scores, results().ids, outcomes.get()}; });
      pass.run(best);
      wait_for(call_.stream);
      check_outcomes(outcomes.get(), some.count, first);
      pass.head_use.learn(outcomes.get());
      most = failures = 0;
      for (int i = 0; i < some.count; ++i) {
        const int64_t at = some.number(i) - first;
        if (outcomes[i].zero) answer_zero_query(first + at, {k, results().scores + at * k, results().ids + at * k});
        if (outcomes[i].overflow) failed[failures++] = uint32_t(at);
        if (!outcomes[i].overflow) longest_ = greater<int64_t>(longest_, outcomes[i].found);
        most = greater<int64_t>(most, outcomes[i].overflow);
      }
      Counters::instance().retries += failures;
      return pass.head_use.in_any_stage();
    };

    if (sweep(shape_, queries.all(), search_.scans_sketch(), cramped) && failures)
      sweep(shape_for_retry(failures, true), queries.some(failed.get(), failures), true, false);
    if (failures) {
      // Rescoring a pair costs about what a float32 scan of 32 does, so past that share the sketch is no help.
      const bool sketch = search_.scans_sketch() && most * lesser(failures + 1, 32) < search_.filter.passing;
      sweep(shape_for_retry(failures, sketch), queries.some(failed.get(), failures), sketch, true);
    }
    std::copy_n(ids.get(), staged, out_.ids + first * k);
    std::copy_n(scores.get(), staged, out_.scores + first * k);
  }

  // The queries that are left share the room of the whole batch.
  BatchShape shape_for_retry(int count, bool sketch) const {
    BatchShape shape = shape_;
    const int64_t rows = greater<int64_t>(source_.part_rows(sketch), kTileRows);
    shape.capacity = uint32_t(lesser(int64_t(shape_.capacity) * shape_.queries / count, rows));
    return shape;
  }

  void answer_zero_query(int64_t query, const TopK& row) {
    std::vector<float> scores(row.k);
    std::vector<int64_t> ids(row.k);
    longest_ = greater(longest_, zeros_.answer(query, {row.k, scores.data(), ids.data()}));
    copy(row.ids, ids.data(), row.k * sizeof(int64_t), call_.stream);
    copy(row.scores, scores.data(), row.k * sizeof(float), call_.stream);
    wait_for(call_.stream);
  }

  const Search& search_;
  Call& call_;
  const std::function<TopK()>& make_results_;
  TopK out_;
  Source source_;
  ZeroQueries zeros_;
  BatchShape shape_{};
  int64_t longest_ = 0;
};

}  // namespace

int64_t top_k(const Search& search, int64_t k, const std::function<TopK()>& make_results) {
  Trace trace("simsearch.topk");
  return TopKSearch(search, k, make_results).run();
}

}  // namespace simsearch::gpu
