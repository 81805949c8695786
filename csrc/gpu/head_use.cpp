#include "head_use.h"

#include <utility>

#include "stages.h"

namespace simsearch::gpu {
namespace {

constexpr double kProjectionTime = 150e3;  // for each multiprocessor
constexpr double kScatteredRead = 1.5;     // times a row in a run
constexpr double kCandidateTime = 400;
constexpr int64_t kHiddenColumns = 384;  // multiplying fewer is no quicker, since selecting then sets the pace
constexpr double kHeadroom = 1.5;        // over the most candidates that a query has lately had
// How quickly the figures follow one query, a batch, and the sweeps that leave the head alone, so that it is retried.
constexpr float kWeightOfOne = 0.125f, kWeightOfBatch = 0.5f, kFading = 0.995f;

}  // namespace

HeadUse::HeadUse(Call& call, const Batch& batch, const HeadMirror* head) : call_(call), batch_(batch), head_(head) {
  if (head && !is_coarse() && !head->view().fine) head_ = nullptr;
  if (head_) survival_ = &head_->survival(is_coarse(), batch.goal);
}

bool HeadUse::usable(const Part& part) const { return head_ && !part.segment.picks; }

double HeadUse::coarse_row_time(double hit_share) const {
  const double surviving = lesser(1.0, batch_.count * survival_->mean * hit_share);
  return head_->view().columns / 2 + sizeof(RowTerms) + kScatteredRead * surviving * sketch_row_bytes(batch_.dim);
}

bool HeadUse::repays_projection(double saved_time) const {
  const double multiplying = 50.0 * batch_.count * batch_.dim * head_->view().columns / kQueriesPerRead;
  return saved_time > kProjectionTime * call_.workspace.info.multiprocessors + multiplying;
}

double HeadUse::rows_to_sample(const Part& part) const {
  if (!usable(part) || !is_coarse()) return 0;
  // A larger sample takes longer to read, and lets fewer rows through.
  const double rows = part.passing, each = coarse_row_time(0), k = batch_.k;
  const double through = kScatteredRead * sketch_row_bytes(batch_.dim) * batch_.count * survival_->mean * k;
  const double sample = lesser(rows / 4, greater(4.0 * kRowsPerLeader * k, std::sqrt(rows * through / each)));
  if (sample < kRowsPerLeader * 2 * k) return 0;
  const double saved = rows * (sketch_row_bytes(batch_.dim) - coarse_row_time(k / sample)) - sample * each;
  return head_->forced() || repays_projection(saved) ? sample : 0;
}

bool HeadUse::pays(const Part& part, double rows, double hit_share) const {
  if (!usable(part)) return false;
  double saved = sketch_row_bytes(batch_.dim) - coarse_row_time(hit_share);
  if (!is_coarse()) {
    const double surviving = lesser(1.0, survival_->mean * hit_share);
    const auto time = [&](int64_t columns) {
      return greater<double>(columns, greater(columns, kHiddenColumns) * batch_.count / kQueriesPerRead);
    };
    saved = time(batch_.pitch) - time(head_->view().columns) - batch_.count * surviving * kCandidateTime;
    if (kHeadroom * rows * lesser(1.0, survival_->most * hit_share) > batch_.capacity) saved = 0;
  }
  // The stages grow, so a saving that starts now goes on to the end.
  return head_->forced() || (saved > 0 && (in_any_stage_ || repays_projection(saved * part.passing)));
}

bool HeadUse::choose(const Part& part, double rows, double hit_share) {
  if (!(in_last_stage_ = pays(part, rows, hit_share))) return false;
  in_any_stage_ = true;
  if (is_coarse()) {
    hits_ += rows * hit_share * batch_.count;
  } else {
    blunt_rows_ += rows;
  }
  return true;
}

double HeadUse::crowding() const { return in_last_stage_ && !is_coarse() ? greater(1.0f, survival_->mean / 4) : 1; }

bool HeadUse::take_blunt(double hit_share) {
  hits_ += blunt_rows_ * hit_share * batch_.count;
  return std::exchange(blunt_rows_, 0) > 0;
}

void HeadUse::learn(const std::vector<Outcome>& outcomes) const {
  if (!survival_) return;
  float mean = survival_->mean * kFading, most = survival_->most * kFading;
  if (hits_ > 0) {
    double total = 0, largest = 0;
    for (const Outcome& outcome : outcomes) {
      const double survivors = greater(outcome.past_head, is_coarse() ? 0 : outcome.overflow);
      total += survivors, largest = greater(largest, survivors);
    }
    mean += (is_coarse() ? kWeightOfOne : kWeightOfBatch) * (float(total / hits_) - mean);
    most = greater(float(largest * batch_.count / hits_), 0.95f * most);
  }
  survival_->mean = greater(1.0f, mean);
  survival_->most = greater(1.0f, most);
}

}  // namespace simsearch::gpu
