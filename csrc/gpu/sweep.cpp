#include "sweep.h"

#include <algorithm>

#include "steps.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

// A stage that multiplies the rows seen by g leaves about (g - 1) k candidates, times this for the width of the bounds.
constexpr double kSurvivorsPerHit = 4;
// About as many candidates as take the time of a stage's launches: in the first, where all pairs survive, and later.
constexpr double kFirstPairs = 1 << 19, kHitsPerStage = 1 << 15;
// About as many elements as are rescored in the time of a round's three launches.
constexpr double kElementsPerRound = 1 << 24;

}  // namespace

bool scans_sketch(const Search& search) { return search.kernel.sketch && search.corpus.dim <= kMaxSketchDim; }

int64_t wanted_candidates(int64_t k) { return 16384 + 32 * k; }

Sweep::Sweep(const Search& search, Source& source, Batch& batch, bool sketch, bool cautious)
    : search_(search), call_(search.call), source_(source), batch_(batch), sketch_(sketch), cautious_(cautious) {}

void Sweep::prepare(const Rows& queries, const uint32_t* picks, float threshold) {
  prepare_queries(call_, batch_, queries, picks, sketch_ ? source_.centre() : nullptr, threshold, search_.corpus.trust);
}

int Sweep::next_tiles(const Part& part, int tiles_left) const {
  const double k = double(batch_.k), per_tile = double(kTileRows) * part.passing / part.segment.count;
  const int that_fit = batch_.capacity >= uint32_t(part.segment.count) ? tiles_left : int(batch_.capacity / kTileRows);
  if (batch_.k == 0) return lesser(tiles_left, that_fit);

  // With few queries a stage costs its launches, so there should be few. With many it costs its candidates.
  double rows = greater(4 * k, std::clamp(kFirstPairs / batch_.count, 1024.0, 16384.0));
  rows = greater(rows, lesser(16 * k, (that_fit - 0.5) * per_tile));  // what a later stage leaves, if that fits
  if (seen_ >= k) {
    const double affordable = lesser(kHitsPerStage / (k * batch_.count), batch_.capacity / (2 * kSurvivorsPerHit * k));
    const double growth = std::clamp(affordable, 6.0, 80.0), to_go = 1 + tiles_left * per_tile / seen_;
    rows = seen_ * (std::pow(to_go, 1 / std::ceil(std::log(to_go) / std::log(growth))) - 1);
  }
  int tiles = int(std::clamp(std::ceil(rows / per_tile), 1.0, double(tiles_left)));
  if (4 * tiles > 3 * tiles_left && seen_ >= k) tiles = tiles_left;
  return cautious_ ? lesser(tiles, that_fit) : tiles;
}

void Sweep::scan(const Segment& segment, Stage stage) {
  Trace trace("scan");
  const Kernel& kernel = search_.kernel;
  const double rate = (sketch_ || !kernel.sketch ? kernel.rate : 100) * call_.workspace.info.multiprocessors;
  const double per_tile = double(kTileRows) * (batch_.dim + 64) * greater(batch_.count, 16) / rate;
  const int at_once = int(std::clamp(20e6 / per_tile, 1.0, double(stage.tiles)));
  for (int done = 0; done < stage.tiles; done += at_once) {
    const Stage piece{stage.begin + done, lesser(at_once, stage.tiles - done), stage.all_tiles, stage.stride};
    (sketch_ ? kernel.sketch : kernel.floats)({call_, batch_, segment, piece});
    call_.pace(piece.tiles * per_tile);
  }
}

void Sweep::stages(const Part& part, const std::function<void(bool last, double rows)>& after) {
  const int tiles = int(ceil_div(part.segment.count, kTileRows));
  Stage stage{0, 0, tiles, search_.kernel.adjacent_tiles ? 1 : int(scattering_stride(tiles))};
  for (; stage.begin < tiles; stage.begin += stage.tiles) {
    stage.tiles = next_tiles(part, tiles - stage.begin);
    scan(part.segment, stage);
    const double rows = double(part.passing) * stage.tiles / tiles;
    seen_ += rows;
    after(stage.begin + stage.tiles == tiles, rows);
    // At worst, a cautious sweep rescores every pair.
    if (cautious_)
      call_.pace(double(stage.tiles) * kTileRows * batch_.count * batch_.dim /
                 (4 * call_.workspace.info.multiprocessors));
  }
}

void Sweep::rescore(const Part& part, bool all) {
  if (part.segment.vectors.data) return gpu::rescore(call_, batch_, part.segment, all);
  on_host_.rescore(call_, search_.corpus, batch_, part.slots, all);
}

void Sweep::seed(const Part& part) {
  // It rescores on the device, and it needs nearly every block to have a row that passes.
  if (!part.segment.vectors.data || 32 * part.passing < part.segment.count) return;
  seen_ = double(part.passing) / part.segment.count * seed_thresholds(call_, batch_, part.segment, sketch_);
}

// Whether the device should rescore all that a stage left in less time than choosing among them takes.
bool Sweep::few_candidates(double rows, double earlier) const {
  const double per_hit = kSurvivorsPerHit * greater(1.0, batch_.dim / 1024.0);  // bounds widen with the dimension
  const double surviving = per_hit * batch_.k / greater(earlier, per_hit * batch_.k);
  return batch_.count * rows * surviving * (batch_.dim + 128) <= kElementsPerRound;
}

void Sweep::top_k(const std::function<Answers()>& answers) {
  source_.for_each_part(sketch_, [&](const Part& part) {
    // Only within a scattered first part do earlier rows tell what a stage holds. Elsewhere it may beat them all.
    const bool sampled = seen_ == 0 && !search_.kernel.adjacent_tiles;
    if (seen_ == 0 && !cautious_) seed(part);
    stages(part, [&](bool last, double rows) {
      const bool drain = last || cautious_;
      const double earlier = sampled ? seen_ - rows : 0;
      if (!(drain && part.segment.vectors.data && few_candidates(rows, earlier))) {
        set_bars(call_, batch_, rows / (rows + earlier));
        rescore(part, false);
        merge(call_, batch_, part.segment);
      }
      if (!drain) return;
      rescore(part, true);
      merge(call_, batch_, part.segment, last && part.last ? answers() : Answers{});
    });
  });
}

void Sweep::each_stage(const std::function<void(const Part&)>& after) {
  source_.for_each_part(sketch_, [&](const Part& part) {
    stages(part, [&](bool, double) {
      rescore(part, true);
      after(part);
    });
  });
}

}  // namespace simsearch::gpu
