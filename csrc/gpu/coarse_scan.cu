// The scan of a head's coarse codes, for few queries. A row that survives is tested by its sketch there and then, so
// the candidates are as few as a scan of the sketch leaves.
#include "row_scan.h"
#include "steps.h"

namespace simsearch::gpu {
namespace {

constexpr int kCountedBlocks = 16;  // one in so many counts its survivors

template <int kQueries>
__global__ void __launch_bounds__(kBlock)
    coarse_scan_kernel(Batch batch, Segment segment, Batch projected, Segment head, Stage stage) {
  const auto rough = multiply_rows<CoarseOperands, kQueries>(projected, head, rows_of_stage(head, stage));
  const auto query = [&](int i) { return lesser(rough.first_query + i, batch.count - 1); };
  const Cutoffs<kQueries> cutoffs(projected, query);
  bool survives = false;
  SS_UNROLL for (int i = 0; i < kQueries; ++i) {
    const float upper = upper_bound(float(rough.products[i]), cutoffs.factors[i], rough.terms);
    survives |= !(upper < cutoffs.values[i]) && batch.own_admits(query(i), rough.row);
  }
  const uint64_t survivors = ballot(survives);
  if (!survivors) return;
  if (blockIdx.x % kCountedBlocks == 0 && lane() == 0)
    atomicAdd(&batch.states[0].past_head, uint32_t(kCountedBlocks * __popcll(survivors)));
  const int row = survives ? rough.row : segment.count;
  select_own(batch, multiply_rows<CodeOperands, kQueries>(batch, segment, [&](int, int) { return row; }));
}

}  // namespace

void coarse_scan(Call& call, const Batch& batch, const Segment& segment, const DeviceHead& head, Stage stage) {
  launch(batch.count == 1 ? coarse_scan_kernel<1> : coarse_scan_kernel<kRowScanQueries>,
         int64_t(stage.tiles) * kRowScanParts * ceil_div(batch.count, kRowScanQueries), kBlock, call.stream, batch,
         segment, batch.projected(head), segment.with(head.coarse), stage);
}

}  // namespace simsearch::gpu
