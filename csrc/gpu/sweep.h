// One pass of a batch of queries over the corpus, in stages. A collector sizes the stages and takes what they find.
#pragma once

#include "batch.h"
#include "head_use.h"
#include "steps.h"

namespace simsearch::gpu {

class Collector {
 public:
  virtual ~Collector() = default;

  // Whether the tiles must come in order. Otherwise each stage is spread over the part.
  virtual bool wants_order() const { return false; }
  // The tiles of the stage that starts at stage.begin.
  virtual int plan(const Part& part, const Stage& stage) = 0;
  // The share of that stage's rows that should reach the thresholds.
  virtual double hit_share(const Part&) const { return 1; }
  // Once that stage's scan is queued.
  virtual void collect(const Part& part, const Stage& stage) = 0;
};

class Sweep {
 public:
  // Places a batch in the workspace, and prepares it. Queries that are picked are being tried again, and do without the
  // head.
  Sweep(const Search& search, Source& source, const BatchShape& shape, const BatchQueries& queries, Way way,
        float threshold);

  void run(Collector& collector);

  // Gives the best k first thresholds from a sample of vectors on the device. Returns its size, or 0.
  int seed(const Part& part);

  // Gives the candidates that have only the head's bound the sketch's. Their thresholds are those of `hit_share`.
  void sharpen(const Part& part, double hit_share);
  // Rescores the candidates that reach their cutoff and, unless `all`, their bar.
  void rescore(const Part& part, bool all);

  const Search& search;
  Call& call;
  Batch batch;
  HeadUse head_use;

 private:
  bool scans_sketch() const { return batch.way == Way::sketch; }
  ScanFunction scan_of_way(const Segment& segment) const;
  void scan(const Segment& segment, Stage stage, bool by_head);
  // Projects the queries on it, the first time.
  const DeviceHead& head();

  Source& source_;
  bool projected_ = false;
  HostRescorer on_host_;
};

// For goals other than the best k: calls use(first, sweep) for each batch of queries, and checks what it met.
void for_each_batch(const Search& search, Goal goal, int64_t wanted, Way way, float threshold,
                    const std::function<void(int64_t first, Sweep&)>& use);

}  // namespace simsearch::gpu
