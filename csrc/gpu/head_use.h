// Whether the stages of one sweep scan the head. Every choice here affects only speed.
//
// A stage's `hit_share` is the share of its rows that should reach the thresholds that it starts with. The head lets
// some multiple of that through, which depends on the data and the queries, so each search measures it for the next.
#pragma once

#include "source.h"

namespace simsearch::gpu {

class HeadUse {
 public:
  // `head` may be null.
  HeadUse(Call& call, const Batch& batch, const HeadMirror* head);

  // Few queries scan coarse codes, and more scan whole ones, which leaves candidates with the head's bound.
  bool is_coarse() const { return batch_.count <= kMostCoarseQueries; }

  // The rows that pass in a sample of coarse codes that would give the best k their first thresholds, or 0.
  double rows_to_sample(const Part& part) const;

  // For a stage of so many rows that pass.
  bool pays(const Part& part, double rows, double hit_share) const;
  // The same for the next stage, which it takes note of.
  bool choose(const Part& part, double rows, double hit_share);
  bool in_any_stage() const { return in_any_stage_; }
  // How many more candidates the last stage has left than the sketch would have, roughly.
  double crowding() const;

  // Whether some candidates have only the head's bound. They are to get the sketch's now, and their thresholds are
  // those of this `hit_share`.
  bool take_blunt(double hit_share);

  // At the end.
  void learn(const std::vector<Outcome>& outcomes) const;

 private:
  bool usable(const Part& part) const;
  // Times are in bytes read.
  double coarse_row_time(double hit_share) const;
  bool repays_projection(double saved_time) const;

  Call& call_;
  const Batch& batch_;
  const HeadMirror* head_;
  HeadMirror::Survival* survival_ = nullptr;
  bool in_last_stage_ = false, in_any_stage_ = false;
  double blunt_rows_ = 0, hits_ = 0;
};

}  // namespace simsearch::gpu
