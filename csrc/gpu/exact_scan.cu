// The scan that needs no bound: it gives every pair its canonical merit, so its candidates need no rescoring.
// Few queries take the portable scan of rows, and more take tiles of their own (exact_tiles.cu).
#include "exact.h"
#include "row_scan.h"

namespace simsearch::gpu {
namespace {

template <class Reader, bool kL2>
struct ExactOperands : FloatOperands<Reader> {
  using Word = double;
  using Square = SignedSquare;
  using Terms = ExactTerms;
  static constexpr bool kSelectsByWave = true;

  static SS_DEVICE const Four<float>* query(const Batch& batch, int query) {
    return reinterpret_cast<const Four<float>*>(batch.values + query * batch.pitch);
  }
  static SS_DEVICE double add(double sum, double a, double b) { return kL2 ? fma(a - b, a - b, sum) : fma(a, b, sum); }
  static SS_DEVICE Square add_square(Square square, const Four<float>& x) { return square.add(x), square; }
  template <int kLanes>
  static SS_DEVICE Square total_square(Square square) {
    return square.total<kLanes>();
  }
  static SS_DEVICE Terms terms(const Batch& batch, const Segment& segment, int row, const RowTerms& stored,
                               Square square) {
    const bool wanted = stored.constant == 0;
    return Terms::of(batch.metric, square, wanted && is_usable(segment.vectors, segment.vector(row), square.sum),
                     !wanted);
  }

  template <int kQueries, int kRows, int, class Query, class Row, class TermsOf, class Sum>
  static SS_DEVICE void select(const Batch& batch, const Segment& segment, Query query, Row row, TermsOf terms,
                               Sum sum) {
    static_assert(kRows == 1);
    ExactLine<1> lines[kQueries] = {};
    uint32_t count = 0;  // lane i has query i's
    SS_UNROLL for (int i = 0; i < kQueries; ++i) {
      if (query(i) >= batch.count) continue;
      const QueryState& state = batch.states[query(i)];
      if (state.overflow || !is_finite(state.square)) continue;
      const Estimate<kL2> estimate(sum(i, 0), Terms::of(batch.metric, state), terms(0), reordering_slack(batch.dim));
      const bool stays = !terms(0).skipped && estimate.may_reach(step_down(state.threshold));
      if (!ballot(stays)) continue;
      lines[i].keys[0] = stays ? estimate.key() : 0;
      const uint32_t found =
          lines[i].template settle<Reader>(batch, segment, query(i), {state.threshold, state.last_id}, row);
      if (lane() == i) count = found;
    }
    if (!ballot(count != 0)) return;
    const uint32_t place = count ? atomicAdd(batch.counts + query(lane()), count) : 0;
    SS_UNROLL for (int i = 0; i < kQueries; ++i) lines[i].append(batch, query(i), shuffle(place, i), row);
  }
};

template <class Reader>
bool scan_rows(const ScanWork& work) {
  return work.batch.metric == Metric::l2 ? try_row_scan<ExactOperands<Reader, true>>(work)
                                         : try_row_scan<ExactOperands<Reader, false>>(work);
}

}  // namespace

void exact_scan(const ScanWork& work) {
  const Rows& vectors = work.segment.vectors;
  const bool plain = vectors.type == Type::f32 && reads_in_fours(vectors);
  if (work.batch.in_place || !(plain ? scan_rows<FloatReader>(work) : scan_rows<AnyReader>(work)))
    exact_tile_scan(work);
}

}  // namespace simsearch::gpu
