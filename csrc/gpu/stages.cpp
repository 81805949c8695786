#include "stages.h"

#include <algorithm>

namespace simsearch::gpu {
namespace {

// About as many candidates as take the time of a stage's launches: in the first, where all pairs survive, and later.
constexpr double kFirstPairs = 1 << 19, kHitsPerStage = 1 << 15;
// About as many elements as are rescored in the time of a launch, where memory is the limit. Beyond
// this ratio of float32's speed to float64's, arithmetic is.
constexpr double kElementsPerLaunch = 5.6e6, kHiddenFloat64Ratio = 6;
constexpr double kElementsPerBlock = 2000;  // and what each query adds to a launch
constexpr double kSampleTime = 900e3;       // for each multiprocessor
constexpr double kLeastGrowth = 6, kMostGrowth = 80;
// A group's rows resemble each other, so where one survives, many do.
constexpr double kRowsPerGroup = 64;

// Of the rows that a group has in one stage, or 1.
double clump(const Batch& batch) { return batch.groups.keys ? kRowsPerGroup : 1; }

// The bounds have a width, which grows with the dimension.
double survivors_per_hit(int64_t dim) { return 4 * greater(1.0, dim / 1024.0); }
double survivors_per_hit(const Batch& batch) { return survivors_per_hit(batch.dim) * clump(batch); }

// Enough for a threshold.
double first_rows(const Batch& batch, const Part& part, double rows_that_fit) {
  const double room = batch.capacity >= uint32_t(part.segment.count) ? kInfinity : batch.capacity - kTileRows;
  const double rows = greater(4.0 * batch.rank, lesser(usual_first_rows(batch.count), room));
  return greater(rows, lesser(16.0 * batch.rank, rows_that_fit));  // what a later stage leaves, if that fits
}

// The fewest stages of equal growth that reach the end, at a growth whose candidates are affordable.
double later_rows(const Batch& batch, double seen, double rows_left) {
  const double by_time = greater(kHitsPerStage / (batch.rank * batch.count * clump(batch)), 8.0);
  const double by_room = batch.capacity / (2 * survivors_per_hit(batch) * batch.rank);
  const double growth = std::clamp(lesser(by_time, by_room), kLeastGrowth, kMostGrowth), to_go = 1 + rows_left / seen;
  return seen * (std::pow(to_go, 1 / std::ceil(std::log(to_go) / std::log(growth))) - 1);
}

}  // namespace

double usual_first_rows(int queries) { return std::clamp(kFirstPairs / queries, 1024.0, 16384.0); }

int64_t wanted_candidates(int64_t k, int64_t dim, Way way, bool grouped, bool guesses, bool streamed) {
  if (grouped) return 16384 + 1024 * k;
  const double after_guess = (way == Way::sketch ? survivors_per_hit(dim) : 1) * (1.5 * k + 16 * kTileRows);
  return (streamed ? 4096 : 16384) + (guesses ? lesser<int64_t>(32 * k, int64_t(after_guess)) : 32 * k);
}

double unusual_candidates(const Batch& batch) { return 4 * survivors_per_hit(batch) * batch.rank + 2 * kTileRows; }

int64_t guessed_rank(int64_t k, double share) {
  return lesser(k, int64_t(k * share + 4.5 * std::sqrt(k * share)) + kTileRows);
}

int tiles_that_fit(const Batch& batch, const Part& part, int tiles_left) {
  return batch.capacity >= uint32_t(part.segment.count) ? tiles_left
                                                        : lesser<int>(tiles_left, batch.capacity / kTileRows);
}

int tiles_to_sample(const Call& call, const Batch& batch, const Part& part) {
  // The rows are scanned again, so it is worth about a stage's launches. Few of the best k should share a leader.
  const double all = part.segment.count,
               by_time = kSampleTime * call.workspace.info.multiprocessors / row_time(batch.pitch + 200, batch.count);
  const double rows = greater(lesser(all / 16, by_time), 4.0 * kRowsPerLeader * batch.k);
  return 3 * rows <= all && rows <= 2 * by_time && rows <= kRowsPerLeader / 2 * batch.capacity
             ? int(std::ceil(rows / kTileRows))
             : 0;
}

int tiles_for_best(const Batch& batch, const Part& part, int tiles_left, double seen) {
  const double per_tile = double(kTileRows) * part.passing / part.segment.count;
  const double fitting = (tiles_that_fit(batch, part, tiles_left) - 0.5) * per_tile, left = tiles_left * per_tile;
  const bool has_threshold = seen >= batch.rank;
  const double rows = has_threshold ? later_rows(batch, seen, left) : first_rows(batch, part, fitting);
  const int tiles = int(std::clamp(std::ceil(rows / per_tile), 1.0, double(tiles_left)));
  // No stage for a small remainder, nor for a threshold that would drop little.
  const bool takes_all = has_threshold
                             ? 4 * tiles > 3 * tiles_left
                             : fitting + per_tile > left && (2 * tiles > tiles_left || wants_most(batch.k, left));
  return takes_all ? tiles_left : tiles;
}

bool cheaper_to_rescore_all(const DeviceInfo& card, const Batch& batch, double rows, double earlier, int launches) {
  const double survivors = survivors_per_hit(batch) * batch.rank;
  const double each_launch = greater(kElementsPerLaunch, kElementsPerBlock * batch.count);
  const double affordable = launches * each_launch / greater(1.0, card.float64_ratio / kHiddenFloat64Ratio);
  return batch.count * rows * survivors / greater(earlier, survivors) * (batch.dim + 128) <= affordable;
}

bool has_slow_float64(const DeviceInfo& card) { return card.float64_ratio > kHiddenFloat64Ratio; }

bool one_block_can_raise(const DeviceInfo& card, const Batch& batch) {
  return batch.k <= 32 && batch.count <= card.multiprocessors;
}

double scan_nanoseconds(const Call& call, const Batch& batch, double rate, int tiles) {
  return double(tiles) * kTileRows * (batch.dim + 64) * greater(batch.count, 16) /
         (rate * call.workspace.info.multiprocessors);
}

double rescoring_nanoseconds(const Call& call, const Batch& batch, int tiles) {
  return double(tiles) * kTileRows * batch.count * batch.dim / (4 * call.workspace.info.multiprocessors);
}

}  // namespace simsearch::gpu
