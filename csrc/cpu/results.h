// Where rescored rows go. All threads of a search share one of these, so each prunes with what any has found.
#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "../corpus.h"
#include "../errors.h"
#include "buffer.h"
#include "sorting.h"
#include "threads.h"

namespace simsearch::cpu {

// Keeps the hits of a batch of queries that reach each query's threshold.
class Results {
 public:
  explicit Results(int queries) : states_(queries) {}
  Results(Results&&) = default;
  virtual ~Results() = default;

  float threshold(int query) const { return states_[query].threshold.load(std::memory_order_relaxed); }
  void set_threshold(int query, float merit) { states_[query].threshold.store(merit, std::memory_order_relaxed); }

  // How many it keeps for each query, or 0 if its thresholds never rise.
  virtual int64_t k() const { return 0; }
  // Raises the thresholds that lag.
  virtual void catch_up() {}
  int64_t size(int query) const { return states_[query].size; }
  // Whether k hits are known to rank before this one.
  virtual bool is_outranked(int, const Hit&) { return false; }
  // The merit that a row of this group must reach too, in a search by groups.
  virtual float group_threshold(int, int64_t) { return -kInfinity; }
  // How often any of those has changed.
  virtual uint32_t group_changes(int) const { return 0; }

  // Returns whether it beat the threshold.
  bool offer(int query, Hit hit, int64_t slot) {
    const float least = threshold(query);
    if (hit.merit < least) return false;
    std::lock_guard lock(states_[query].lock);
    add(query, hit, slot);
    return hit.merit > least;
  }

 protected:
  virtual void add(int query, Hit hit, int64_t slot) = 0;

  struct State {
    std::atomic<float> threshold{-kInfinity};
    SpinLock lock;
    bool ordered = false;  // BestK knows where its worst hit is
    int64_t size = 0;
  };
  std::vector<State> states_;
};

// The threshold is the k-th best merit, once there are k. For a small k, a query that gets more keeps a heap, worst on
// top. For a large one it gathers half as many again before it chooses among them, and its threshold lags meanwhile.
class BestK final : public Results {
 public:
  static int64_t room_for(int64_t k) { return k < 256 ? k : k + k / 2; }

  BestK(int queries, int64_t k, const Groups&) : Results(queries), k_(k), room_(room_for(k)), hits_(queries * room_) {}

  int64_t k() const override { return k_; }

  void catch_up() override {
    for (int query = 0; room_ > k_ && query < int(states_.size()); ++query) {
      std::lock_guard lock(states_[query].lock);
      if (states_[query].size > k_ + k_ / 16) choose(query);
    }
  }

  bool is_outranked(int query, const Hit& hit) override {
    std::lock_guard lock(states_[query].lock);
    return states_[query].ordered && RanksBefore{}(hits_of(query)[room_ == k_ ? 0 : k_ - 1], hit);
  }

  const Hit* sorted(int query, Team& team) {
    int64_t& size = states_[query].size;
    sort_hits(hits_of(query), size, team);
    size = lesser(size, k_);
    return hits_of(query);
  }

 private:
  Hit* hits_of(int query) const { return hits_.get() + query * room_; }

  void add(int query, Hit hit, int64_t) override {
    Hit* hits = hits_of(query);
    State& state = states_[query];
    if (state.size == k_ && room_ == k_) return replace_worst(query, hit);
    if (state.ordered && !RanksBefore{}(hit, hits[k_ - 1])) return;
    hits[state.size++] = hit;
    if (state.size == k_) set_threshold(query, std::max_element(hits, hits + k_, RanksBefore{})->merit);
    if (state.size == room_ && room_ > k_) choose(query);
  }

  void choose(int query) {
    Hit* hits = hits_of(query);
    State& state = states_[query];
    std::nth_element(hits, hits + k_ - 1, hits + state.size, RanksBefore{});
    state.size = k_, state.ordered = true;
    set_threshold(query, hits[k_ - 1].merit);
  }

  void replace_worst(int query, Hit hit) {
    Hit* heap = hits_of(query);
    const RanksBefore before;
    if (!std::exchange(states_[query].ordered, true)) std::make_heap(heap, heap + k_, before);
    if (!before(hit, heap[0])) return;
    int64_t hole = 0;
    for (int64_t child; (child = 2 * hole + 1) < k_; hole = child) {
      child += child + 1 < k_ && before(heap[child], heap[child + 1]);
      if (!before(hit, heap[child])) break;
      heap[hole] = heap[child];
    }
    heap[hole] = hit;
    set_threshold(query, heap[0].merit);
  }

  int64_t k_, room_;
  Buffer<Hit> hits_;
};

// Everything that reaches a fixed threshold. `total` counts across batches.
class WithinRange final : public Results {
 public:
  WithinRange(Metric metric, Range& range, const Slots& queries, std::atomic<int64_t>& total)
      : Results(int(queries.count)), range_(range), queries_(queries), total_(total) {
    for (int i = 0; i < queries.count; ++i) set_threshold(i, score_of(metric, range.threshold));
  }

 private:
  void add(int query, Hit hit, int64_t) override {
    if (total_.fetch_add(1, std::memory_order_relaxed) >= range_.limit) throw TooManyResults{};
    range_.hits[queries_[query]].push_back(hit);
  }

  Range& range_;
  Slots queries_;
  std::atomic<int64_t>& total_;
};

}  // namespace simsearch::cpu
