// Range search: every stage is small enough not to overflow, and its hits go to the host.
#include <algorithm>

#include "../cpu/results.h"
#include "stages.h"
#include "sweep.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

constexpr int64_t kWantedCandidates = 32768;

class RangeCollector final : public Collector {
 public:
  // `total` counts across batches.
  RangeCollector(Sweep& sweep, Range& out, int64_t first, int64_t& total)
      : sweep_(sweep), out_(out), first_(first), total_(total) {}

  int plan(const Part& part, const Stage& stage) override {
    return tiles_that_fit(sweep_.batch, part, stage.all_tiles - stage.begin);
  }

  // A guess, which the head's own figures make up for.
  double hit_share(const Part& part) const override { return lesser(1.0, 10.0 / part.passing); }

  void collect(const Part& part, const Stage&) override {
    Call& call = sweep_.call;
    const Batch& batch = sweep_.batch;
    sweep_.sharpen(part, hit_share(part));
    sweep_.rescore(part, true);
    keep_in_range(call, batch);
    HostCandidates found(call, batch);
    fill_bytes(batch.counts, 0, batch.count * sizeof(uint32_t), call.stream);
    for (int query = 0; query < batch.count; ++query) {
      if ((total_ += found.count(query)) > out_.limit) throw TooManyResults{};
      std::for_each_n(found.begin(query), found.count(query), [&](const Candidate& hit) {
        const int64_t slot = part.slots[hit.row & ~Candidate::kRescored];
        out_.hits[first_ + query].push_back({hit.value, sweep_.search.corpus.id(slot)});
      });
    }
  }

 private:
  Sweep& sweep_;
  Range& out_;
  int64_t first_;
  int64_t& total_;
};

}  // namespace

void range_search(const Search& search, Range& out) {
  Trace trace("simsearch.range_search");
  const int64_t count = search.queries.rows.count;
  out.hits.resize(count);
  int64_t total = 0;
  const float threshold = score_of(search.corpus.metric, out.threshold);
  for_each_batch(search, Goal::range, kWantedCandidates, search.own_way(), threshold, [&](int64_t first, Sweep& sweep) {
    RangeCollector collector(sweep, out, first, total);
    sweep.run(collector);
  });
  cpu::Team& team = search.call.team;
  team.for_ranges(count, 10 + 50.0 * total / count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) cpu::sort_hits(out.hits[i].data(), out.hits[i].size(), team);
  });
}

}  // namespace simsearch::gpu
