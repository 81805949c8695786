#include "sweep.h"

#include <algorithm>
#include <utility>

#include "own_filters.h"
#include "stages.h"
#include "trace.h"

namespace simsearch::gpu {

Sweep::Sweep(const Search& search, Source& source, const BatchShape& shape, const BatchQueries& queries, Way way,
             float threshold)
    : search(search),
      call(search.call),
      batch(place_batch(search, shape, queries.count, way)),
      head_use(call, batch, scans_sketch() && !queries.picks ? search.resident.head : nullptr),
      source_(source) {
  call.chained = batch.count <= kMostChainedQueries;
  const Rows& given = queries.rows;
  // Beside few rows, reading the queries once more would double the exact scan's time.
  batch.in_place = way == Way::exact && is_large(call.workspace.info, batch.count) && search.queries.on_device &&
                   !queries.picks && given.type == Type::f32 && given.dense();
  if (batch.in_place) {
    batch.values = const_cast<float*>(reinterpret_cast<const float*>(given.data));
    batch.pitch = given.row_stride / int64_t(sizeof(float));
  }
  Trust trust = search.corpus.trust;
  if (batch.goal == Goal::matrix) trust.all = 0;
  prepare_queries(call, batch, queries.rows, queries.picks, scans_sketch() ? source.centre() : nullptr, threshold,
                  trust);
  if (search.own) make_own_masks(search, queries, batch);
}

void Sweep::run(Collector& collector) {
  const bool in_order = collector.wants_order() || search.kernel.adjacent_tiles;
  source_.for_each_part(scans_sketch(), [&](const Part& part) {
    batch.own_first = part.segment.first_slot;
    const int tiles = int(ceil_div(part.segment.count, kTileRows));
    for (Stage stage{0, 0, tiles, in_order ? 1 : int(scattering_stride(tiles))}; stage.begin < tiles;
         stage.begin += stage.tiles) {
      stage.tiles = collector.plan(part, stage);
      const double rows = double(part.passing) * stage.tiles / tiles;
      scan(part.segment, stage, head_use.choose(part, rows, collector.hit_share(part)));
      collector.collect(part, stage);
    }
  });
}

const DeviceHead& Sweep::head() {
  const DeviceHead& view = search.resident.head->view();
  if (!std::exchange(projected_, true)) code_head_queries(call, batch, view, source_.centre(), search.corpus.trust);
  return view;
}

int Sweep::seed(const Part& part) {
  const Segment& segment = part.segment;
  const int all_tiles = int(ceil_div(segment.count, kTileRows));
  Stage stage{0, 0, all_tiles, int(scattering_stride(all_tiles))};
  bool by_head = false, sampled = false;
  if (const double rows = head_use.rows_to_sample(part)) {
    stage.tiles = lesser(int(std::ceil(rows / part.passing * all_tiles)), int(batch.capacity / (kTileRows / 32)));
    coarse_sample(call, batch, segment, head(), stage);
    by_head = sampled = true;
  } else if (scans_sketch() && search.kernel.sample && (stage.tiles = tiles_to_sample(call, batch, part))) {
    // Only if the head is to scan all the rest, which shows whether it ranked these well.
    const double hit_share = double(batch.k) * all_tiles / stage.tiles / part.passing;
    by_head = !head_use.is_coarse() && head_use.pays(part, part.passing, hit_share);
    sampled = by_head ? search.kernel.sample({call, batch.projected(head()), segment.with(head().fine), stage})
                      : search.kernel.sample({call, batch, segment, stage});
  }
  if (!sampled) return seed_thresholds(call, batch, segment, scans_sketch());
  take_thresholds(call, batch, segment, by_head, false);
  return stage.tiles * kTileRows;
}

ScanFunction Sweep::scan_of_way(const Segment& segment) const {
  if (batch.way == Way::sketch) return search.kernel.sketch;
  if (batch.way == Way::rounded) return rounded_scan(call, segment.vectors, segment.picks).run;
  return batch.way == Way::floats ? search.kernel.floats : exact_scan;
}

// In launches short enough to interrupt.
void Sweep::scan(const Segment& segment, Stage stage, bool by_head) {
  Trace trace("scan");
  const Kernel& kernel = search.kernel;
  const double rate = batch.way == Way::exact            ? 100.0 / greater(2, call.workspace.info.float64_ratio)
                      : batch.way == Way::rounded        ? 300
                      : scans_sketch() || !kernel.sketch ? kernel.rate
                                                         : 100;
  const double per_tile = scan_nanoseconds(call, batch, rate, 1);
  const int at_once = int(std::clamp(Call::kPaceNanoseconds / per_tile, 1.0, double(stage.tiles)));
  for (int done = 0; done < stage.tiles; done += at_once) {
    const Stage piece{stage.begin + done, lesser(at_once, stage.tiles - done), stage.all_tiles, stage.stride};
    if (!by_head) {
      scan_of_way(segment)({call, batch, segment, piece});
    } else if (head_use.is_coarse()) {
      coarse_scan(call, batch, segment, head(), piece);
    } else {
      kernel.sketch({call, batch.projected(head()), segment.with(head().fine), piece});
    }
    call.pace(piece.tiles * per_tile);
  }
}

void Sweep::sharpen(const Part& part, double hit_share) {
  if (head_use.take_blunt(hit_share)) gpu::sharpen(call, batch, part.segment);
}

void Sweep::rescore(const Part& part, bool all) {
  const bool in_float32 = all && scans_sketch() && has_slow_float64(call.workspace.info);
  if (part.segment.vectors.data)
    return gpu::rescore(call, batch, part.segment, all, in_float32 ? &search.corpus.trust : nullptr);
  on_host_.rescore(call, search.corpus, batch, part.slots, all);
}

void for_each_batch(const Search& search, Goal goal, int64_t wanted, Way way, float threshold,
                    const std::function<void(int64_t first, Sweep&)>& use) {
  Call& call = search.call;
  Source source(search);
  const int64_t count = search.queries.rows.count;
  const BatchShape shape = shape_batches(search, goal, 0, wanted, source.part_rows(way == Way::sketch));
  for (int64_t first = 0; first < count; first += shape.queries) {
    const StagedQueries queries(search, first, int(lesser<int64_t>(shape.queries, count - first)));
    Sweep sweep(search, source, shape, queries.all(), way, threshold);
    use(first, sweep);
    const Outcomes outcomes(call, sweep.batch.count);
    report_outcomes(call, sweep.batch, outcomes.report());
    sweep.head_use.learn(outcomes.take(first));
  }
}

}  // namespace simsearch::gpu
