// One pass of a batch of queries over the corpus.
//
// The scan goes in stages that grow geometrically. After each, the most promising candidates are rescored, so the
// next stage compares with a known threshold and appends only rare survivors.
#pragma once

#include "search.h"
#include "steps.h"

namespace simsearch::gpu {

class Sweep {
 public:
  // A cautious sweep cannot overflow: no stage has more rows than a query has room for, and each is rescored whole.
  Sweep(const Search& search, Source& source, Batch& batch, bool sketch, bool cautious);

  // `picks` chooses among the queries.
  void prepare(const Rows& queries, const uint32_t* picks, float threshold);

  // It asks where the answers go only once the last scan is under way.
  void top_k(const std::function<Answers()>& answers);

  // Calls after(part) for each stage, which finds every candidate rescored.
  void each_stage(const std::function<void(const Part&)>& after);

  // Runs one stage's scan, in launches short enough to interrupt.
  void scan(const Segment& segment, Stage stage);

 private:
  int next_tiles(const Part& part, int tiles_left) const;
  // `rows` are those of the stage that passed the filter.
  void stages(const Part& part, const std::function<void(bool last, double rows)>& after);
  bool few_candidates(double rows, double earlier) const;
  void seed(const Part& part);
  void rescore(const Part& part, bool all);

  const Search& search_;
  Call& call_;
  Source& source_;
  Batch& batch_;
  bool sketch_, cautious_;
  double seen_ = 0;  // rows that passed the filter
  HostRescorer on_host_;
};

// Whether the search starts with a scan of the sketch.
bool scans_sketch(const Search& search);

// The candidates that a query should have room for.
int64_t wanted_candidates(int64_t k);

}  // namespace simsearch::gpu
