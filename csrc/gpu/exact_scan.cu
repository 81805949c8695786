// The scan that needs no bound: it gives every pair its canonical merit, so its candidates need no rescoring.
// It sums in the portable scans' order (see `reordering_slack`), and rescores on the spot where that leaves a doubt.
#include "tile_scan.h"

namespace simsearch::gpu {
namespace {

// A sum times `scale` is on the scale of its query's, and so is `size`, the row's part of the allowance.
struct ExactTerms {
  double scale, size;
  float constant;  // as in RowTerms. A row that is not usable always survives, so that rescoring reports it
  bool has_minus;
};

struct SignedSquare {
  double sum;
  int signs;  // negative if any element is
};

template <class Reader, bool kDifferences>
struct ExactOperands : FloatOperands<Reader> {
  using Word = double;
  using Square = SignedSquare;
  using Terms = ExactTerms;
  static constexpr int kSelectedQueries = 4;
  static constexpr bool kSelectsByWave = true;

  static SS_DEVICE const Four<float>* query(const Batch& batch, int query) {
    return reinterpret_cast<const Four<float>*>(batch.values + query * batch.pitch);
  }
  static SS_DEVICE double add(double sum, double a, double b) {
    return kDifferences ? fma(a - b, a - b, sum) : fma(a, b, sum);
  }
  static SS_DEVICE Square add_square(Square square, const Four<float>& x) {
    SS_UNROLL for (int w = 0; w < 4; ++w)
        square = {fma(double(x.v[w]), double(x.v[w]), square.sum), square.signs | bit_cast<int>(x.v[w])};
    return square;
  }
  template <int kLanes>
  static SS_DEVICE Square total_square(Square square) {
    return {lane_sum<kLanes>(square.sum), kDifferences ? 0 : lane_sum<kLanes>(square.signs >> 31)};
  }
  static SS_DEVICE Terms terms(const Batch& batch, const Segment& segment, int row, const RowTerms& stored,
                               Square square) {
    if (stored.constant != 0) return {0, 0, stored.constant, false};
    if (!is_usable(segment.vectors, segment.vector(row), square.sum)) return {0, 0, kInfinity, false};
    if (kDifferences || square.sum == 0) return {0, 0, 0, false};
    const bool dot = batch.metric == Metric::dot;
    return {dot ? 1 : 1 / sqrt(square.sum), dot ? sqrt(square.sum) : 1, 0, square.signs < 0};
  }

  template <int kQueries, int kRows, int kSharers, class Query, class Row, class TermsOf, class Sum>
  static SS_DEVICE void select(const Batch& batch, const Segment& segment, Query query, Row row, TermsOf terms,
                               Sum sum) {
    static_assert(kQueries * kRows <= 32);
    const auto state = [&](int i) -> const QueryState& { return batch.states[lesser(query(i), batch.count - 1)]; };
    const double slack = reordering_slack(batch.dim);
    float merits[kQueries][kRows];
    uint32_t survivors[kQueries] = {}, unsure = 0;
    SS_UNROLL for (int i = 0; i < kQueries; ++i) {
      const float least = state(i).overflow ? kInfinity : state(i).threshold;
      const bool has_minus = state(i).has_minus;
      const double norm = state(i).terms.norm, farthest = double(step_down(least)) * step_down(least) * (1 + slack);
      const double scale = batch.metric == Metric::dot ? 1 : state(i).scale, allowance = slack * norm * scale;
      SS_UNROLL for (int j = 0; j < kRows; ++j) {
        const Terms x = terms(j);
        merits[i][j] = -kInfinity;
        if (x.constant < 0 || (kDifferences && x.constant == 0 && sum(i, j) > farthest)) continue;
        const double merit = kDifferences ? -sqrt(sum(i, j)) : sum(i, j) * x.scale * scale;
        const double error = kDifferences               ? -slack * merit
                             : x.has_minus || has_minus ? allowance * x.size
                                                        : slack * merit;
        merits[i][j] = float(merit + error) + 0.0f;
        if (x.constant == 0 && merits[i][j] < least) continue;
        survivors[i] |= 1u << j;
        if (x.constant != 0 || merits[i][j] != float(merit - error)) unsure |= 1u << (i * kRows + j);
      }
      if (query(i) >= batch.count || !is_finite(state(i).square)) survivors[i] = 0;
      survivors[i] = own_admitted(batch, query(i), survivors[i], row);
      unsure &= ~((~survivors[i] & ((1u << kRows) - 1)) << i * kRows);
    }

    for (uint64_t lanes; (lanes = ballot(unsure != 0));) {
      const int holder = __ffsll(static_cast<long long>(lanes)) - 1;
      const int pair = greater(0, int(__ffsll(static_cast<long long>(unsure))) - 1);
      const float merit = merit_of_row<Reader>(batch, segment, shuffle(query(pair / kRows), holder),
                                               shuffle(row(pair % kRows), holder));
      if (lane() != holder) continue;
      unsure &= unsure - 1;
      SS_UNROLL for (int at = 0; at < kQueries * kRows; ++at) {
        if (at == pair) merits[at / kRows][at % kRows] = merit;
      }
    }

    SS_UNROLL for (int i = 0; i < kQueries; ++i) {
      if (!ballot(survivors[i] != 0)) continue;
      float best = -kInfinity;  // for k = 1, a row that is beaten nearby is beaten
      if (batch.k == 1) {
        SS_UNROLL for (int j = 0; j < kRows; ++j) best = survivors[i] >> j & 1 ? greater(best, merits[i][j]) : best;
        SS_UNROLL for (int w = 1; w <= kSharers; w *= 2) {
          if (w & kSharers) best = greater(best, shuffle_xor(best, w));
        }
      }
      const float threshold = state(i).threshold;
      const int64_t last_id = state(i).last_id;
      SS_UNROLL for (int j = 0; j < kRows; ++j) {
        const bool stays = survivors[i] >> j & 1 && merits[i][j] >= greater(best, threshold) &&
                           (merits[i][j] > threshold || segment.id(row(j)) <= last_id);
        if (!stays) survivors[i] &= ~(1u << j);
      }
    }
    append<kRows, kSharers>(
        batch, survivors, query, [&](int j) { return row(j) | Candidate::kRescored; },
        [&](int i, int j) { return merits[i][j]; });
  }
};

template <class Reader>
void scan_with(const ScanWork& work) {
  work.batch.metric == Metric::l2 ? portable_scan<ExactOperands<Reader, true>>(work)
                                  : portable_scan<ExactOperands<Reader, false>>(work);
}

}  // namespace

void exact_scan(const ScanWork& work) {
  const Rows& vectors = work.segment.vectors;
  const bool plain = vectors.type == Type::f32 && reads_in_fours(vectors);
  plain ? scan_with<FloatReader>(work) : scan_with<AnyReader>(work);
}

}  // namespace simsearch::gpu
