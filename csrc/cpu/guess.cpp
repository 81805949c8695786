#include "guess.h"

#include <random>

#include "costs.h"
#include "worker.h"

namespace simsearch::cpu {
namespace {

constexpr int64_t kLeastK = 64, kMostSampledHits = 200;
constexpr double kDeviations = 3.5;  // so under one guess in a thousand is too high

// One row from each run of so many, at random so that no period in the rows matters.
std::vector<int64_t> sample_rows(const Search& search, const Party& party, int64_t spacing) {
  std::vector<int64_t> slots;
  std::minstd_rand random;
  const int64_t span = party.rows ? party.row_count : search.corpus.count;
  for (int64_t first = 0; first < span; first += spacing) {
    const int64_t at = first + random() % spacing;
    if (at < span && (party.rows || search.filter.admits(at))) slots.push_back(party.rows ? party.rows[at] : at);
  }
  return slots;
}

}  // namespace

double guess_thresholds(const Search& search, const Party& party, const float* centre, const Queries& queries,
                        Results& results, int threads) {
  const int64_t k = results.k(), rows = party.row_count;
  if (k < kLeastK || search.groups) return 0;
  // A larger sample has more hits to rescore, and a smaller one a lower guess. This is where the two balance.
  const int64_t spacing = greater(int64_t(2.2 * std::cbrt(k)), k / kMostSampledHits);
  const double mean = double(k) / spacing;
  const int64_t rank = int64_t(mean + kDeviations * std::sqrt(mean)) + 2;
  const auto time = [&](int64_t scanned, double hits) {
    return quicker_way(search, centre, scanned, queries.count(), hits).nanoseconds;
  };
  const double hits = k * (1 + std::log(1.0 * rank * spacing / k));
  // A sample of a column-major array has a part of nearly every cache line.
  const bool by_columns = !search.corpus.sketch && is_column_major(search.corpus.borrowed);
  const double gathering = by_columns ? rows / spacing * 10.0 * search.corpus.dim : 0;
  if (gathering + time(rows, hits) + 2 * time(rows / spacing, passing_hits(rank, rows / spacing)) >
      time(rows, passing_hits(k, rows)))
    return 0;

  const std::vector<int64_t> slots = sample_rows(search, party, spacing);
  const Party sample{party.queries, slots.data(), int64_t(slots.size())};
  if (sample.row_count < rank) return 0;
  BestK best(queries.count(), rank, {});
  for (int i = 0; i < queries.count(); ++i) best.set_threshold(i, results.threshold(i));
  Batch(search, sample, centre, queries, best, passing_hits(rank, sample.row_count), threads).run();
  best.catch_up();
  for (int i = 0; i < queries.count(); ++i) results.set_threshold(i, best.threshold(i));
  return hits;
}

}  // namespace simsearch::cpu
