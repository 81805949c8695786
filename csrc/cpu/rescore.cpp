#include "rescore.h"

namespace simsearch::cpu {
namespace {

constexpr size_t kPostponedPairs = 1 << 21;  // 32 MB, over all threads
constexpr int64_t kCachedValues = 1 << 18;   // a corpus this small gains nothing from prefetching

void prefetch(const Rows& row) {
  if (!row.dense()) return;
  const int64_t bytes = lesser<int64_t>(row.dim * size_of(row.type), 4096);
  for (int64_t j = 0; j < bytes; j += 64) __builtin_prefetch(row.data + j);
}

}  // namespace

void Rescorer::rescore(int query, int64_t slot) {
  const Rows vector = corpus_.lone_vector(slot);
  if (corpus_.count * corpus_.dim > kCachedValues) prefetch(vector);
  const float* row = read_row(ops_, vector, scratch_.get());
  const Sums sums = ops_.canonical_sums(corpus_.metric, queries_.values(query), row, corpus_.dim);
  if (!is_finite(sums.square)) throw BadRow{BadRow::corpus, slot};
  results_.offer(query, {merit(corpus_.metric, sums, queries_.square(query)), corpus_.id(slot)}, slot);
  if ((unpolled_ += corpus_.dim + 100) > 1 << 20) {
    unpolled_ = 0;
    team_.poll();
  }
}

void Rescorer::postpone(int query, int64_t slot, float upper, Cutoffs& cutoffs) {
  if (postponed_.size() == postponed_.capacity()) {
    drop_beaten(cutoffs);
    if (2 * postponed_.size() >= postponed_.capacity()) {
      const size_t larger = greater<size_t>(64, 2 * postponed_.capacity());
      larger <= greater<size_t>(4096, kPostponedPairs / team_.threads()) ? postponed_.reserve(larger) : finish(cutoffs);
    }
  }
  postponed_.push_back({upper, query, slot});
}

void Rescorer::drop_beaten(Cutoffs& cutoffs) {
  const auto beaten = [&](const Pair& pair) { return pair.upper < cutoffs.of(pair.query, pair.slot, pair.upper); };
  postponed_.erase(std::remove_if(postponed_.begin(), postponed_.end(), beaten), postponed_.end());
}

void Rescorer::finish(Cutoffs& cutoffs) {
  drop_beaten(cutoffs);
  for (size_t i = 0; i < postponed_.size(); ++i) {
    if (i + 1 < postponed_.size() && corpus_.count * corpus_.dim > kCachedValues)
      prefetch(corpus_.lone_vector(postponed_[i + 1].slot));
    rescore(postponed_[i].query, postponed_[i].slot);
  }
  postponed_.clear();
}

}  // namespace simsearch::cpu
