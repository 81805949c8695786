#include "ways.h"

#include <algorithm>

#include "stages.h"

namespace simsearch::gpu {
namespace {

constexpr double kDoubt = 1.5;  // so much dearer is a way that may not prune either

// Rough nanoseconds, which are those of an H100 scaled by the multiprocessors and by the speed of float64.
class Costs {
 public:
  Costs(const Search& search, int queries, int64_t k)
      : search_(search), queries_(queries), k_(k), dim_(search.corpus.dim), rows_(search.filter.passing) {
    const DeviceInfo& card = search.call.workspace.info;
    const Rows& resident = search.resident.segment.vectors;
    const Rows vectors = resident.data ? resident : dense_rows(nullptr, 0, search.corpus.dim, search.corpus.type);
    const bool picked = picks_rows(search, !resident.data);
    rounded_ = rounded_scan(search.call, vectors, picked && resident.data);
    scale_ = 132.0 / card.multiprocessors;
    float64_ = greater(1.0, card.float64_ratio / 2.0);
    tensor_float64_ = card.major >= 9 && card.architecture.empty() && card.float64_ratio <= 2;
    row_bytes_ = dim_ * size_of(vectors.type);
    visited_ = picked ? rows_ : search.corpus.count;
    scattered_ = vectors.dense() ? 1 : 4;
    selecting_ = 0.02 * scale_ + 3.5 / lesser(queries, 2 * card.multiprocessors);
    by_rows_ =
        queries <= kMostRowScanQueries || is_bound_by_latency(card, queries, int64_t(visited_), search.corpus.dim);
  }

  // Of so many candidates, of which so many reach float64.
  double rescoring(double candidates, double finalists) const {
    return candidates * selecting_ +
           scale_ * greater(candidates * (0.06 + scattered_ * greater(row_bytes_, 3 * dim_) / 4000),
                            finalists * float64_ * 3e-4 * (dim_ + 32));
  }

  // Of the vectors from the host, which overlaps the scan of whichever way.
  double sending() const { return search_.resident.segment.vectors.data ? 0 : rows_ * row_bytes_ / 55; }

  double total(Way way) const {
    if (way == Way::rounded && !rounded_.run) return kInfinity;
    // With no threshold, every row of the first stage is a candidate, unless a seed or a sample gives one.
    const double first = lesser(rows_, greater(16 * k_, usual_first_rows(queries_)));
    const double staging = queries_ * first * selecting_ + 12e3 * std::log(rows_ / first);
    if (way == Way::exact) return staging * kept_share(first) + scanning(way);
    const double hits = (way == Way::sketch ? 1.3 + dim_ / 300 : 1.3) * k_ + 1;
    const double each_query = scale_ * (3 + dim_ / 250) + rescoring(lesser(hits, rows_), k_);
    const bool seeded = queries_ <= 64 && k_ <= 64;
    const bool sampled = way == Way::sketch && search_.kernel.sample && rows_ >= 12 * kRowsPerLeader * k_;
    const double rounds = 12e3 + 50 * (scattered_ - 1) * dim_;
    return rounds +
           (seeded    ? lesser(staging, 12e3)
            : sampled ? staging / 8
                      : staging) +
           queries_ * each_query + scanning(way);
  }

 private:
  // Of the exact scan's first stage, which has so many rows. A tile keeps few more than k.
  double kept_share(double first) const {
    return by_rows_ ? (k_ == 1 && first == rows_ ? 0.125 : 1) : std::clamp(k_ / 48, 0.125, 1.0);
  }

  double scanning(Way way) const {
    const double rows = by_rows_ && way != Way::rounded ? rows_ : visited_, reading = rows * row_bytes_ / 2700;
    if (way == Way::sketch) {
      const double coding =
          search_.resident.segment.sketch ? 0 : 70e3 + scale_ * (0.3 * rows + 1.5 * scattered_ * reading);
      const double multiplying =
          queries_ * greater(rows, 256.0) * (0.0005 + dim_ * 1.4e-6 * 2000 / search_.kernel.rate);
      return coding + 12 * dim_ + scale_ * greater(rows * dim_ / 2700, multiplying);
    }
    if (way == Way::rounded) {
      const double pairs = round_up(queries_, rounded_.queries) * greater(rows, 128.0), one_pair = dim_ / rounded_.rate;
      return 65e3 * one_pair + scale_ * greater(1.15 * reading, pairs * (rounded_.selecting + one_pair / 132));
    }
    constexpr double kElement = 4.5e-5;
    if (by_rows_) {
      const double exact_element = float64_ * (search_.corpus.metric == Metric::l2 ? 1.45e-4 : 1e-4);
      const double element = way == Way::exact ? exact_element : kElement;
      const double skipping = 0.025 * (visited_ - rows);  // beyond what the sketch's shorter rows take for it
      return 8 * dim_ + scale_ * (skipping + greater(reading, queries_ * rows * (0.07 + 3 * dim_ * element)));
    }
    const double tiled_pairs = round_up(queries_, 32) * greater(rows, 32.0);
    if (way == Way::exact) {
      const double element = tensor_float64_ ? 5.2e-5 : float64_ * 1e-4;
      const double in_tiles = scale_ * greater(1.2 * reading, tiled_pairs * (0.0023 + dim_ * element));
      return 18 * dim_ + in_tiles + lesser(in_tiles, 15 * dim_);
    }
    const double in_tiles = scale_ * greater(1.5 * reading, tiled_pairs * (0.003 + dim_ * kElement));
    return 20 * dim_ + in_tiles + lesser(in_tiles, 70 * dim_);  // small tiles are slower, and large ones late
  }

  const Search& search_;
  RoundedScan rounded_;
  int queries_;
  double k_, dim_, rows_, scale_, float64_, row_bytes_, scattered_, selecting_;
  double visited_;  // rows, of which a mask may leave some out
  bool tensor_float64_;
  bool by_rows_;  // and not in tiles; see try_row_scan
};

}  // namespace

// The costs know nothing of sending the vectors, which only a finer way would need.
bool may_choose(const Search& search) {
  if (search.resident.head && search.resident.head->forced()) return false;
  return search.any_scan &&
         (search.own_way() != Way::sketch || !search.corpus.sketch || search.resident.segment.vectors.data);
}

Way first_way(const Search& search, int64_t k) {
  Way best = search.own_way();
  if (!may_choose(search)) return best;
  const Costs costs(search, int(lesser<int64_t>(search.queries.rows.count, 1 << 30)), k);
  double least = costs.total(best);
  for (const Way way : {Way::rounded, Way::floats, Way::exact}) {
    if (const double time = costs.total(way); time < least) best = way, least = time;
  }
  return best;
}

Way finer_way(const Search& search, Way way, int queries, int64_t k) {
  const Costs costs(search, queries, k);
  Way best = Way::exact;
  for (const Way coarser : {Way::floats, Way::rounded}) {
    if (coarser > way && kDoubt * costs.total(coarser) < costs.total(best)) best = coarser;
  }
  return best;
}

double affordable_candidates(const Search& search, Way way, int queries, int64_t k, double rows) {
  constexpr double kRetry = 60e3;
  const Costs costs(search, queries, k);
  const double finer = greater(costs.sending(), costs.total(finer_way(search, way, queries, k)));
  return kDoubt * (kRetry + finer * rows / search.filter.passing) / queries / costs.rescoring(1, 1);
}

}  // namespace simsearch::gpu
