// The results of a search by groups: for each query, the best row so far of each of the best k groups.
#pragma once

#include <map>
#include <unordered_map>

#include "results.h"

namespace simsearch::cpu {

// The threshold is the merit of the k-th best group, once there are k.
class BestGroups final : public Results {
 public:
  static constexpr size_t kBytesPerHit = 144;

  BestGroups(int queries, int64_t k, const Groups& groups) : Results(queries), k_(k), groups_(groups), kept_(queries) {}

  int64_t k() const override { return k_; }

  float group_threshold(int query, int64_t key) override {
    std::lock_guard lock(kept_[query].lock);
    const auto leader = kept_[query].by_key.find(key);
    return leader == kept_[query].by_key.end() ? -kInfinity : leader->second->first.merit;
  }

  uint32_t group_changes(int query) const override { return kept_[query].changes.load(std::memory_order_relaxed); }

  const Hit* sorted(int query, Team&) {
    Kept& kept = kept_[query];
    for (const auto& [hit, key] : kept.order) kept.sorted.push_back(hit);
    return kept.sorted.data();
  }

 private:
  using Order = std::map<Hit, int64_t, RanksBefore>;

  // It has its own lock and cache line, so that looking a group up does not slow those who read the thresholds.
  struct alignas(64) Kept {
    SpinLock lock;
    std::atomic<uint32_t> changes{0};
    Order order;
    std::unordered_map<int64_t, Order::iterator> by_key;
    std::vector<Hit> sorted;
  };

  void add(int query, Hit hit, int64_t slot) override {
    Kept& kept = kept_[query];
    const int64_t key = groups_.key(slot);
    std::lock_guard lock(kept.lock);
    const auto leader = kept.by_key.find(key);
    const bool known = leader != kept.by_key.end();
    if (known || int64_t(kept.order.size()) == k_) {
      const Order::iterator rival = known ? leader->second : std::prev(kept.order.end());
      if (!RanksBefore{}(hit, rival->first)) return;
      kept.by_key.erase(rival->second);
      kept.order.erase(rival);
    }
    kept.changes.store(group_changes(query) + 1, std::memory_order_relaxed);
    const Order::iterator placed = kept.order.emplace(hit, key).first;
    if (key != groups_.missing) kept.by_key.emplace(key, placed);
    if ((states_[query].size = kept.order.size()) == k_) set_threshold(query, kept.order.rbegin()->first.merit);
  }

  int64_t k_;
  const Groups& groups_;
  std::vector<Kept> kept_;
};

}  // namespace simsearch::cpu
