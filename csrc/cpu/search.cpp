// Splits a search into batches of queries, and the batches among threads.
#include "search.h"

#include <algorithm>

#include "float_mode.h"
#include "sketch.h"
#include "worker.h"

namespace simsearch::cpu {
namespace {

constexpr int64_t kBatchQueries = 1024;
constexpr int64_t kBatchBytes = 24 << 20;  // of queries and heaps, over all threads

// Calls finish(first, queries, results, team) after each batch; start(first, queries) makes its results.
template <class Start, class Finish>
void run_batches(const Search& search, int64_t k, Start start, Finish finish) {
  DefaultFloatMode mode;
  const Corpus& corpus = search.corpus;
  const Kernel& kernel = search.kernel;
  const int64_t count = search.queries.count, rows = search.filter.passing, dim = search.queries.dim;

  if (count == 0) return;

  std::vector<float> own_centre;
  const float* centre = nullptr;
  if (kernel.sketch && dim <= kMaxSketchDim && rows > 0) {
    if (!corpus.codes) own_centre = estimate_centre(corpus, search.filter);
    centre = corpus.codes ? corpus.centre : own_centre.data();
  }

  const double read_rate = corpus.codes && centre ? 25 : 4;
  const double nanoseconds =
      double(rows) * (dim + 32) * (1 / read_rate + count / kernel.rate) + count * (k + 2) * (200.0 + dim);
  int threads = kernel.threaded ? search.team.threads_for(nanoseconds) : 1;
  // With few rows for each thread, each takes queries of its own instead.
  const bool split_queries = threads > 1 && count > 1 && rows < greater<int64_t>(2048, 16 * k) * threads &&
                             (count >= kQueryGroup * threads || rows < 256 * lesser<int64_t>(count, threads));
  if (split_queries) threads = int(lesser<int64_t>(threads, count));
  const int sharers = split_queries ? threads : 1;
  int64_t size = std::clamp<int64_t>(kBatchBytes / sharers / (10 * dim + k * sizeof(Hit)), 1, kBatchQueries);
  size = ceil_div(count, round_up(ceil_div(count, size), sharers));
  if (size > kQueryGroup) size = round_up(size, kQueryGroup);

  std::atomic<int64_t> next{0};
  const auto work = [&] {
    for (int64_t first; (first = next.fetch_add(size)) < count;) {
      const Queries queries(*kernel.ops, search.queries, first, int(std::min(size, count - first)));
      if (first) search.team.poll();
      if (rows == 0) continue;
      auto results = start(first, queries);
      Batch(search, centre, queries, results, threads / sharers).run();
      Team alone(1);
      finish(first, queries, results, split_queries ? alone : search.team);
    }
  };
  split_queries ? search.team.run(threads, work) : work();
}

}  // namespace

void top_k(const Search& search, const TopK& out) {
  const Metric metric = search.corpus.metric;
  const int64_t k = out.k;
  const auto is_zero = [&](const Queries& queries, int i) { return metric != Metric::l2 && queries.square(i) == 0; };
  const auto start = [&](int64_t, const Queries& queries) {
    BestK best(queries.count(), k);
    for (int i = 0; i < queries.count(); ++i) {
      if (is_zero(queries, i)) best.set_threshold(i, kInfinity);
    }
    return best;
  };
  const auto finish = [&](int64_t first, const Queries& queries, BestK& best, Team& team) {
    const auto write = [&](int64_t begin, int64_t end) {
      std::vector<int64_t> lowest;
      for (int i = int(begin); i < end; ++i) {
        float* scores = out.scores + (first + i) * k;
        int64_t* ids = out.ids + (first + i) * k;
        if (is_zero(queries, i)) {
          if (lowest.empty()) lowest = lowest_ids(search.corpus, search.filter, k);
          std::fill_n(scores, k, 0.0f);
          std::copy_n(lowest.data(), k, ids);
          continue;
        }
        const Hit* hits = best.sorted(i, search.team);
        for (int64_t j = 0; j < k; ++j) {
          scores[j] = score_of(metric, hits[j].merit);
          ids[j] = hits[j].id;
        }
      }
    };
    queries.count() == 1 ? write(0, 1) : team.for_ranges(queries.count(), 30.0 * k, write);
  };
  run_batches(search, k, start, finish);
}

void range_search(const Search& search, Range& out) {
  out.hits.resize(search.queries.count);
  std::atomic<int64_t> total{0};
  const auto start = [&](int64_t first, const Queries& queries) {
    return WithinRange(search.corpus.metric, out, first, queries.count(), total);
  };
  const auto finish = [&](int64_t first, const Queries& queries, WithinRange&, Team& team) {
    team.for_ranges(queries.count(), 10 + 50.0 * total / (first + queries.count()), [&](int64_t begin, int64_t end) {
      for (int64_t i = first + begin; i < first + end; ++i)
        sort_hits(out.hits[i].data(), out.hits[i].size(), search.team);
    });
  };
  run_batches(search, 1, start, finish);
}

}  // namespace simsearch::cpu
