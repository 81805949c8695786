// Splits a search into batches of queries, and the batches among threads.
#include "search.h"

#include <algorithm>

#include "costs.h"
#include "few_rows.h"
#include "float_mode.h"
#include "groups.h"
#include "guess.h"
#include "parties.h"
#include "sketch.h"
#include "worker.h"

namespace simsearch::cpu {
namespace {

constexpr int64_t kBatchQueries = 1024;
constexpr int64_t kBatchBytes = 24 << 20;  // of queries and heaps, over all threads

// Calls finish(queries, results, team) after each batch; start(queries) makes its results.
template <class Start, class Finish>
void run_batches(const Search& search, const Party& party, const float* centre, int most_threads, int64_t k,
                 const Start& start, const Finish& finish) {
  const Kernel& kernel = search.kernel;
  const int64_t count = party.queries.count, rows = party.row_count, dim = search.queries.dim;
  const double nanoseconds = scan_nanoseconds(search, rows, count) + count * (k + 2) * (200.0 + dim);
  int threads = kernel.threaded ? lesser(most_threads, search.team.threads_for(nanoseconds)) : 1;
  const int64_t bytes_each =
      10 * dim + (search.groups ? k * BestGroups::kBytesPerHit : BestK::room_for(k) * sizeof(Hit));
  const auto most_each = [&](int sharers) {
    return std::clamp<int64_t>(kBatchBytes / sharers / bytes_each, 1, kBatchQueries);
  };
  const bool split_queries = own_queries_pay(search, rows, count, k, threads, most_each(threads));
  if (split_queries) threads = int(lesser<int64_t>(threads, count));
  const int sharers = split_queries ? threads : 1;
  int64_t size = ceil_div(count, round_up(ceil_div(count, most_each(sharers)), sharers));
  if (size > kQueryGroup) size = round_up(size, kQueryGroup);

  // Returns the queries whose guess was too high.
  const auto run_batch = [&](const Slots& numbers, bool may_guess) {
    const Queries queries(*kernel.ops, search.queries, numbers);
    auto results = start(queries);
    const double guessed = may_guess ? guess_thresholds(search, party, centre, queries, results, threads / sharers) : 0;
    const double hits = guessed ? guessed : passing_hits(results.k(), rows);
    if (rows > 0) Batch(search, party, centre, queries, results, hits, threads / sharers).run();
    Team alone(1);
    finish(queries, results, split_queries || most_threads == 1 ? alone : search.team);
    std::vector<int64_t> short_of_k;
    for (int i = 0; guessed && i < queries.count(); ++i) {
      if (results.size(i) < k && results.threshold(i) > -kInfinity) short_of_k.push_back(queries.number(i));
    }
    return short_of_k;
  };
  std::atomic<int64_t> next{0};
  const auto work = [&] {
    for (int64_t first; (first = next.fetch_add(size)) < count;) {
      if (first) search.team.poll();
      const std::vector<int64_t> again = run_batch(party.queries.part(first, std::min(size, count - first)), true);
      if (!again.empty()) run_batch({again.data(), 0, int64_t(again.size())}, false);
    }
  };
  split_queries ? search.team.run(threads, work, nanoseconds) : work();
}

template <class Start, class Finish>
void run_parties(const Search& search, int64_t k, const Start& start, const Finish& finish) {
  if (search.queries.count == 0) return;
  const Corpus& corpus = search.corpus;
  std::vector<float> own_centre;
  const float* centre = nullptr;
  if (search.kernel.sketch && corpus.dim <= kMaxSketchDim && search.filter.passing > 0) {
    if (!corpus.sketch) own_centre = estimate_centre(corpus, search.filter);
    centre = corpus.sketch ? corpus.sketch.centre : own_centre.data();
  }
  const auto scan = [&](const Party& party, int threads) {
    run_batches(search, party, centre, threads, k, start, finish);
  };
  if (search.own && search.filter.passing > 0) return for_each_party(search, scan);
  scan({{nullptr, 0, search.queries.count}, nullptr, search.filter.passing}, search.team.threads());
}

// `Best` keeps the best k rows, or the best rows of the best k groups.
template <class Best>
int64_t best_k(const Search& search, const TopK& out) {
  const Metric metric = search.corpus.metric;
  const int64_t k = out.k;
  std::atomic<int64_t> longest{0};
  const auto is_zero = [&](const Queries& queries, int i) { return metric != Metric::l2 && queries.square(i) == 0; };
  const auto start = [&](const Queries& queries) {
    Best best(queries.count(), k, search.groups);
    for (int i = 0; i < queries.count(); ++i) {
      if (is_zero(queries, i)) best.set_threshold(i, kInfinity);
    }
    return best;
  };
  const auto finish = [&](const Queries& queries, Best& best, Team& team) {
    const auto write = [&](int64_t begin, int64_t end) {
      ZeroQueries zeros(search.corpus, search.filter, search.own, search.groups);
      int64_t most = 0;
      for (int i = int(begin); i < end; ++i) {
        const TopK row{k, out.scores + queries.number(i) * k, out.ids + queries.number(i) * k};
        if (is_zero(queries, i)) {
          most = greater(most, zeros.answer(queries.number(i), row));
          continue;
        }
        const Hit* hits = best.sorted(i, search.team);
        const int64_t found = best.size(i);
        for (int64_t j = 0; j < k; ++j) {
          row.scores[j] = j < found ? score_of(metric, hits[j].merit) : NAN;
          row.ids[j] = j < found ? hits[j].id : -1;
        }
        most = greater(most, found);
      }
      for (int64_t seen = longest; seen < most && !longest.compare_exchange_weak(seen, most);) continue;
    };
    if (k > 0) queries.count() == 1 ? write(0, 1) : team.for_ranges(queries.count(), 30.0 * k, write);
  };
  run_parties(search, k, start, finish);
  return longest;
}

}  // namespace

int64_t top_k(const Search& search, const TopK& out) {
  DefaultFloatMode mode;
  if (search_few_rows(search, out)) return out.k;
  return search.groups ? best_k<BestGroups>(search, out) : best_k<BestK>(search, out);
}

void range_search(const Search& search, Range& out) {
  DefaultFloatMode mode;
  out.hits.resize(search.queries.count);
  std::atomic<int64_t> total{0};
  const auto start = [&](const Queries& queries) {
    return WithinRange(search.corpus.metric, out, queries.numbers(), total);
  };
  const auto finish = [&](const Queries& queries, WithinRange&, Team& team) {
    int64_t found = 0;
    for (int i = 0; i < queries.count(); ++i) found += out.hits[queries.number(i)].size();
    team.for_ranges(queries.count(), 10 + 50.0 * found / queries.count(), [&](int64_t begin, int64_t end) {
      for (int i = int(begin); i < end; ++i) {
        std::vector<Hit>& hits = out.hits[queries.number(i)];
        sort_hits(hits.data(), hits.size(), search.team);
      }
    });
  };
  run_parties(search, 1, start, finish);
}

}  // namespace simsearch::cpu
