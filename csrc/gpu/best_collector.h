// The stages of one sweep for the best k.
#pragma once

#include <utility>

#include "stages.h"
#include "sweep.h"
#include "ways.h"

namespace simsearch::gpu {

struct Attempt {
  Way way;
  // It cannot overflow: no stage has more rows than a query has room for, and each is rescored whole.
  bool cautious = false;
  // A large k need not wait for k hits; see `guessed_rank`. A query may then end short of k.
  bool guesses = false;
};

// The stages grow geometrically. After each, the most promising candidates are rescored, so the next stage compares
// with a known threshold and appends only rare survivors.
class BestCollector final : public Collector {
 public:
  // It asks where the answers go only once the last scan is under way.
  BestCollector(Sweep& sweep, const Attempt& attempt, std::function<Answers()> answers)
      : sweep_(sweep), call_(sweep.call), batch_(sweep.batch), attempt_(attempt), answers_(std::move(answers)) {
    if (attempt.guesses) batch_.rank = guessed_rank(batch_.k, 0);
  }

  int plan(const Part& part, const Stage& stage) override {
    if (stage.begin == 0) {
      // Only within a scattered first part do earlier rows tell what a stage holds. Elsewhere it may beat them all.
      sampled_ = seen_ == 0 && !sweep_.search.kernel.adjacent_tiles;
      if (seen_ == 0 && !attempt_.cautious && attempt_.way != Way::exact && batch_.rank == batch_.k) seed(part);
    }
    const int left = stage.all_tiles - stage.begin, tiles = tiles_for_best(batch_, part, left, seen_);
    return attempt_.cautious ? tiles_that_fit(batch_, part, tiles) : tiles;
  }

  double hit_share(const Part&) const override { return batch_.rank / greater<double>(seen_, batch_.rank); }

  void collect(const Part& part, const Stage& stage) override {
    const double rows = double(part.passing) * stage.tiles / stage.all_tiles, earlier = sampled_ ? seen_ : 0;
    const double share = hit_share(part), passing = sweep_.search.filter.passing;
    const bool last = stage.begin + stage.tiles == stage.all_tiles, drain = last || attempt_.cautious;
    seen_ += rows;
    unscored_ += rows;
    outlook_ = {float(greater(1.0, passing / seen_))};
    if (attempt_.guesses) batch_.rank = last ? batch_.k : guessed_rank(batch_.k, seen_ / passing);
    if (attempt_.way != Way::exact) {
      const bool raised = raise_thresholds(part, rows, earlier, last && stage.begin == 0, drain);
      if (!drain) return;
      sweep_.sharpen(part, raised ? hit_share(part) : share);
      limit_rescoring(part);
      sweep_.rescore(part, true);
    }
    merge(call_, batch_, part.segment, outlook_, last && part.last ? answers_() : Answers{});
    batch_.most = batch_.capacity;
    if (attempt_.cautious && attempt_.way != Way::exact) call_.pace(rescoring_nanoseconds(call_, batch_, stage.tiles));
  }

 private:
  // By the most promising candidates. Before a `drain` it may leave that undone, and returns false.
  bool raise_thresholds(const Part& part, double rows, double earlier, bool only_stage, bool drain) {
    const double crowding = sweep_.head_use.crowding();
    const DeviceInfo& card = call_.workspace.info;
    // With no hits to merge yet, one launch can do for a round of three.
    const bool one_launch = only_stage && earlier > 0 && one_block_can_raise(card, batch_);
    if (drain && part.segment.vectors.data &&
        cheaper_to_rescore_all(card, batch_, crowding * rows, earlier, one_launch ? 1 : 3))
      return false;
    if (one_launch) {
      take_thresholds(call_, batch_, part.segment, crowding > 1, true);
    } else {
      set_bars(call_, batch_, part.segment, rows / (rows + earlier), crowding > 1);
      sweep_.rescore(part, false);
      if (may_give_up(part) && sampled_) outlook_.most_left = most_left();
      merge(call_, batch_, part.segment, outlook_);
    }
    return true;
  }

  // The queries that a finer scan would serve sooner. Counts say little where the head or groups swell them.
  bool may_give_up(const Part& part) const {
    return part.segment.vectors.data && !sweep_.head_use.in_any_stage() && !batch_.groups.keys;
  }

  double affordable(double rows) const {
    return affordable_candidates(sweep_.search, attempt_.way, batch_.count, batch_.k, rows);
  }

  // More than these are too many already, or are on course to be.
  uint32_t most_left() const {
    const double in_all = affordable(sweep_.search.filter.passing);
    const double on_course = greater(unusual_candidates(batch_), in_all / outlook_.to_go);
    return uint32_t(lesser(lesser(2e9, 4.0 * batch_.k + in_all), on_course));
  }

  void limit_rescoring(const Part& part) {
    // Rows leave candidates by their share of those seen so far, so they get that share of a search's allowance.
    const double passing = sweep_.search.filter.passing;
    const double rows = std::exchange(unscored_, 0) * greater(1.0, passing / seen_);
    if (may_give_up(part)) batch_.most = uint32_t(lesser<double>(batch_.capacity, 4.0 * batch_.k + affordable(rows)));
  }

  void seed(const Part& part) {
    // It rescores on the device, and it needs nearly every block to have a row that passes, of a group of its own.
    if (!part.segment.vectors.data || 32 * part.passing < part.segment.count || batch_.groups.keys) return;
    seen_ = double(part.passing) / part.segment.count * sweep_.seed(part);
  }

  Sweep& sweep_;
  Call& call_;
  Batch& batch_;
  Attempt attempt_;
  bool sampled_ = false;
  std::function<Answers()> answers_;
  double seen_ = 0, unscored_ = 0;  // rows that passed the filter: all, and those since the last drain
  Outlook outlook_;
};

}  // namespace simsearch::gpu
