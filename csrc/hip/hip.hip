// `hip`: float32, laid out for the wavefront.
//
// With few queries, a whole wave reads one row, 1,024 adjacent bytes at a time where it is 64 wide, and folds its sums
// across all its lanes. Short rows would leave lanes idle, so they, and larger batches, take the portable scans.
#include "../gpu/tile_scan.h"
#include "scans.h"

namespace simsearch::gpu {
namespace {

constexpr int kWaveQueries = 4;

template <class Operands>
__global__ void __launch_bounds__(kBlock) wave_scan_kernel(Batch batch, Segment segment, Stage stage) {
  for_each_by_wave(int64_t(stage.tiles) * kTileRows, [&](int64_t step) {
    const int row = stage.first_row(int(step / kTileRows)) + int(step % kTileRows);
    if (!segment.admits(row)) return;
    const char* vector = Operands::row(segment, row);
    float sums[kWaveQueries] = {}, square = 0;
    SS_UNROLL_BY(4) for (int chunk = lane(); chunk < Operands::chunks(batch); chunk += kWave) {
      const Four<float> x = Operands::load(segment, vector, chunk);
      square = Operands::add_square(square, x);
      SS_UNROLL for (int i = 0; i < kWaveQueries; ++i) {
        if (i >= batch.count) continue;
        const Four<float> q = Operands::query(batch, i)[chunk];
        SS_UNROLL for (int w = 0; w < 4; ++w) sums[i] = fmaf(q.v[w], x.v[w], sums[i]);
      }
    }
    // Lane i selects for query i.
    const RowTerms terms = float_row_terms(batch.metric, lane_sum(square));
    float own = 0;
    SS_UNROLL for (int i = 0; i < kWaveQueries; ++i) {
      const float sum = i < batch.count ? lane_sum(sums[i]) : 0;
      if (lane() == i) own = sum;
    }
    if (lane() >= batch.count) return;
    select_floats<1, 1>(
        batch, [](int) { return lane(); }, [&](int) { return row; }, [&](int) { return terms; },
        [&](int, int) { return own; });
  });
}

}  // namespace

void float_scan(const ScanWork& work) {
  with_reader(work.segment.vectors, [&](auto reader) {
    using Operands = FloatOperands<decltype(reader)>;
    if (work.batch.count > kWaveQueries || work.batch.dim < 4 * 64) return portable_scan<Operands>(work);
    launch(wave_scan_kernel<Operands>, blocks_for_waves(int64_t(work.stage.tiles) * kTileRows), kBlock,
           work.call.stream, work.batch, work.segment, work.stage);
  });
}

}  // namespace simsearch::gpu
