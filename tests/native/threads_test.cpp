// Several callers at once on the pool, with searches of every kind, failures and interruptions, and on one table of
// ids. It is for ThreadSanitizer, and exits with 1 at the first wrong answer.
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <thread>

#include "cpu/search.h"
#include "errors.h"
#include "store/id_table.h"

using namespace simsearch;

namespace {

constexpr int64_t kRows = 8192, kDim = 24, kQueries = 40, kK = 5;

void require(bool condition, const char* what) {
  if (!condition) printf("wrong: %s\n", what), exit(1);
}

template <class Work>
void on_four_threads(Work work) {
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 4; ++caller) callers.emplace_back(work, caller);
  for (std::thread& caller : callers) caller.join();
}

void searches() {
  std::mt19937 random(0);
  std::normal_distribution<float> normal;
  std::vector<float> values(kRows * kDim);
  for (float& value : values) value = normal(random);
  const Corpus corpus = bare_corpus(Metric::cosine, dense_rows(values.data(), kRows, kDim, Type::f32));

  const Corpus few = bare_corpus(Metric::cosine, corpus.borrowed.slice(0, 300));

  std::vector<int64_t> keys(kRows), starts;
  for (int64_t& key : keys) key = random() % 50;
  const Page page{reinterpret_cast<char*>(keys.data()), kRows};
  const Paged column{&page, 1, 20, sizeof(int64_t)};
  std::vector<Step> steps;
  for (int64_t query = 0; query < kQueries; ++query) {  // some narrow and some wide
    starts.push_back(steps.size());
    steps.push_back({Step::range, 0, true, query, query % 2 ? query : 49});
    steps.push_back({Step::end, 0, 0, 0, 0});
  }

  const cpu::Kernel* kernel = nullptr;
  for (const cpu::Kernel& candidate : cpu::kernels()) kernel = cpu::has(candidate.isa) ? &candidate : kernel;
  const auto answer = [&](int kind, int threads) {
    cpu::Team team(threads);
    cpu::Search search{
        kind == 5 ? few : corpus, {nullptr, kRows}, corpus.borrowed.slice(0, kind == 0 ? 1 : kQueries), *kernel, team};
    if (kind == 2) search.own = {steps.data(), starts.data(), &column, 1};
    if (kind == 3) search.groups = {column, 7};
    if (kind == 5) search.filter.passing = few.count, search.queries = corpus.borrowed, search.any_scan = true;
    std::vector<float> scores(search.queries.count * kK);
    std::vector<int64_t> ids(scores.size());
    Range range{0.5f, INT64_MAX, {}};
    kind == 4 ? cpu::range_search(search, range) : void(cpu::top_k(search, {kK, scores.data(), ids.data()}));
    for (const std::vector<Hit>& hits : range.hits) ids.push_back(hits.size());
    return ids;
  };
  std::vector<std::vector<int64_t>> expected;
  for (int kind = 0; kind < 6; ++kind) expected.push_back(answer(kind, 1));
  on_four_threads([&](int caller) {
    for (int turn = caller; turn < caller + 15; ++turn) require(answer(turn % 6, 4) == expected[turn % 6], "a search");
  });
}

void failures_and_interruptions() {
  on_four_threads([](int caller) {
    for (int turn = 0; turn < 50; ++turn) {
      cpu::Team team(4);
      std::vector<int> seen(1000);
      const bool fails = (turn + caller) % 3 == 0;
      try {
        // Some claim to be long, so that their workers give way to the others.
        team.for_ranges(seen.size(), caller % 2 ? 1e5 : 1e3, [&](int64_t begin, int64_t end) {
          if (fails && end > 500) throw TooManyResults{};
          for (int64_t i = begin; i < end; ++i) ++seen[i];
        });
        require(!fails && std::accumulate(seen.begin(), seen.end(), 0) == 1000, "each item once");
      } catch (const TooManyResults&) {
        require(fails, "an exception of another caller's");
      }
    }
    cpu::Team team(4, [] { throw BadRow{}; });
    try {
      team.run(4, [&] {
        for (;;) team.poll(), std::this_thread::yield();
      });
    } catch (const BadRow&) {
      return;
    }
    require(false, "an interruption");
  });
}

void ids() {
  std::vector<int64_t> values(kRows);
  for (int64_t slot = 0; slot < kRows; ++slot) values[slot] = 7 * slot + 3;
  const Page page{reinterpret_cast<char*>(values.data()), kRows};
  const Paged column{&page, 1, 20, sizeof(int64_t)};
  const store::SlotSet live = store::SlotSet().changed({nullptr, 0, kRows}, {});
  store::IdTable table(kRows);
  on_four_threads([&](int caller) {
    for (int64_t step = 0; step < kRows; ++step) {
      const int64_t slot = caller % 2 ? step : kRows - 1 - step;
      require(table.insert(column, {nullptr, slot, 1}) && table.find(column, live, values[slot]) == slot, "an id");
    }
  });
}

}  // namespace

int main() {
  searches();
  failures_and_interruptions();
  ids();
  puts("callers on four threads agree");
}
