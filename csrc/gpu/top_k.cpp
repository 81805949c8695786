// Top-k search: batches of queries, and further tries for those whose candidates were too many or too few.
#include <algorithm>

#include "best_collector.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

class TopKSearch {
 public:
  TopKSearch(const Search& search, int64_t k, const std::function<TopK()>& make_results)
      : search_(search),
        call_(search.call),
        make_results_(make_results),
        out_{k, nullptr, nullptr},
        source_(search),
        zeros_(search.corpus, search.filter, search.own, search.groups),
        rests_(search.resident.rests && search.any_scan ? *search.resident.rests : own_rests_) {}

  int64_t run() {
    const Way first_choice = first_way(search_, out_.k);
    for (int64_t first = 0, count = search_.queries.rows.count; first < count; first += shape_.queries) {
      Way way = first_choice;
      while (may_choose(search_) && way != Way::exact && rest_of(way).take())
        way = finer_way(search_, way, int(lesser<int64_t>(count, kUsualQueries)), out_.k);
      const Attempt attempt = shape_for(way);
      run_batch(first, int(lesser<int64_t>(shape_.queries, count - first)), attempt);
    }
    return longest_;
  }

 private:
  Rest<1, 5>& rest_of(Way way) { return rests_[int(way)][2 * (search_.queries.rows.count > 4) + (out_.k > 32)]; }

  Attempt shape_for(Way way) {
    const int64_t rows = source_.part_rows(way == Way::sketch);
    // Only then is each stage a fair sample, and is it known that k rows pass.
    const bool guesses =
        source_.is_one_part(way == Way::sketch) && !search_.kernel.adjacent_tiles && !search_.own && !search_.groups;
    const int64_t wanted = wants_most(out_.k, rows)
                               ? rows
                               : wanted_candidates(out_.k, search_.corpus.dim, way, bool(search_.groups), guesses,
                                                   source_.streams(way == Way::sketch));
    shape_ = shape_batches(search_, Goal::best, out_.k, wanted, rows);
    const bool cramped = shape_.capacity < lesser(wanted, rows);
    return {way, cramped, guesses && !cramped};
  }

  void run_batch(int64_t first, int count, Attempt attempt) {
    const int64_t k = out_.k, staged = search_.queries.on_device ? 0 : count * k;
    const Pinned<uint32_t> failed(call_, count);
    const Pinned<float> scores(call_, staged);
    const Pinned<int64_t> ids(call_, staged);
    const StagedQueries queries(search_, first, count);
    const auto results = [&] {
      if (!out_.ids) out_ = make_results_();
      return staged ? TopK{k, scores.get(), ids.get()} : TopK{k, out_.scores + first * k, out_.ids + first * k};
    };
    BatchShape shape = shape_;
    std::vector<int64_t> zeros;
    for (BatchQueries some = queries.all();;) {
      Trace trace(some.picks ? "retry" : "batch");
      const Outcomes outcomes(call_, some.count);
      Sweep sweep(search_, source_, shape, some, attempt.way, -kInfinity);
      BestCollector best(sweep, attempt,
                         [&] { return Answers{some.picks, results().scores, results().ids, outcomes.report()}; });
      sweep.run(best);
      const std::vector<Outcome> unusual = outcomes.take(first);
      sweep.head_use.learn(unusual);
      if (int(unusual.size()) < some.count) longest_ = k;
      int failures = 0;
      double most = 0;  // candidates, of a query that failed
      for (const Outcome& outcome : unusual) {
        const int64_t at = some.number(outcome.query) - first;
        if (outcome.zero && !outcome.overflow) {  // what it lost may be a bad row
          zeros.push_back(at);
        } else if (outcome.overflow || (attempt.guesses && outcome.found < k)) {
          failed[failures++] = uint32_t(at);
          most = greater<double>(most, outcome.overflow);
        } else {
          longest_ = greater<int64_t>(longest_, outcome.found);
        }
      }
      const Way way = attempt.way;
      // A further try has neither the head nor guesses, so where those may be the cause, it keeps the way.
      const bool overflowed_by_itself = most > 0 && !sweep.head_use.in_any_stage();
      attempt = overflowed_by_itself ? after(attempt, failures, most) : Attempt{way};
      // A way is judged once most of the batch has been answered by it, or has left it.
      const bool had_most = 2 * some.count > count, fails_most = 2 * failures > count;
      if (way != Way::exact && had_most && (!fails_most || attempt.way != way)) rest_of(way).note(!fails_most);
      if (!failures) break;
      Counters::instance().retries += failures;
      shape = shape_for_retry(failures, attempt.way);
      some = queries.some(failed.get(), failures);
    }
    if (!zeros.empty()) answer_zero_queries(first, zeros, results());
    std::copy_n(ids.get(), staged, out_.ids + first * k);
    std::copy_n(scores.get(), staged, out_.scores + first * k);
  }

  // For queries that had up to `most` candidates. The last resort is a cautious exact scan, which cannot fail.
  Attempt after(const Attempt& failed, int queries, double most) const {
    if (failed.way == Way::exact) return {Way::exact, true};
    if (!failed.cautious && most <= affordable_candidates(search_, failed.way, queries, out_.k, search_.filter.passing))
      return {failed.way, true};
    return {finer_way(search_, failed.way, queries, out_.k)};
  }

  // The queries that are left share the room of the whole batch.
  BatchShape shape_for_retry(int count, Way way) const {
    BatchShape shape = shape_;
    const int64_t rows = greater<int64_t>(source_.part_rows(way == Way::sketch), kTileRows);
    shape.capacity = uint32_t(lesser(int64_t(shape_.capacity) * shape_.queries / count, rows));
    return shape;
  }

  // `places` number them in their batch, which starts at `first` and has these results.
  void answer_zero_queries(int64_t first, const std::vector<int64_t>& places, const TopK& results) {
    const int64_t k = results.k, all = places.size(), most = std::clamp<int64_t>((1 << 18) / k, 1, all);
    const Pinned<float> scores(call_, most * k);
    const Pinned<int64_t> ids(call_, most * k), rows(call_, most);
    for (int64_t done = 0; done < all; done += most) {
      const int64_t count = lesser(most, all - done);
      for (int64_t i = 0; i < count; ++i) {
        rows[i] = places[done + i];
        longest_ = greater(longest_, zeros_.answer(first + rows[i], {k, &scores[i * k], &ids[i * k]}));
      }
      const auto scatter = [&](auto* from, auto* to) {
        scatter_rows(call_, reinterpret_cast<char*>(from), rows.get(), count, k * sizeof *to,
                     reinterpret_cast<char*>(to));
      };
      scatter(scores.get(), results.scores);
      scatter(ids.get(), results.ids);
      wait_for(call_.stream);
      call_.team.poll();
    }
  }

  const Search& search_;
  Call& call_;
  const std::function<TopK()>& make_results_;
  TopK out_;
  Source source_;
  ZeroQueries zeros_;
  WayRests own_rests_;
  WayRests& rests_;  // of the ways that most of a batch has lately left for a finer one
  BatchShape shape_{};
  int64_t longest_ = 0;
};

}  // namespace

int64_t top_k(const Search& search, int64_t k, const std::function<TopK()>& make_results) {
  Trace trace("simsearch.topk");
  return TopKSearch(search, k, make_results).run();
}

}  // namespace simsearch::gpu
