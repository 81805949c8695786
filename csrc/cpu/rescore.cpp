#include "rescore.h"

#include "block.h"

namespace simsearch::cpu {
namespace {

constexpr int64_t kCachedValues = 1 << 18;  // a corpus this small gains nothing from prefetching

void prefetch(const Rows& row) {
  if (!row.dense()) return;
  const int64_t bytes = lesser<int64_t>(row.dim * size_of(row.type), 4096);
  for (int64_t j = 0; j < bytes; j += 64) __builtin_prefetch(row.data + j);
}

}  // namespace

bool Rescorer::rescore(int query, int64_t slot, const float* row) {
  if (!row) {
    const Rows vector = corpus_.lone_vector(slot);
    if (corpus_.count * corpus_.dim > kCachedValues) prefetch(vector);
    const bool plain = is_plain_float32(vector);
    if (!plain && !scratch_) scratch_ = Buffer<float>(corpus_.dim);
    row = plain ? reinterpret_cast<const float*>(vector.data) : read_row(ops_, vector, scratch_.get());
  }
  const Sums sums = ops_.canonical_sums(corpus_.metric, queries_.values(query), row, corpus_.dim);
  if (!is_finite(sums.square)) throw BadRow{BadRow::corpus, slot};
  if ((unpolled_ += corpus_.dim + 100) > 1 << 20) {
    unpolled_ = 0;
    team_.poll();
  }
  return results_.offer(query, {merit(corpus_.metric, sums, queries_.square(query)), corpus_.id(slot)}, slot);
}

void Rescorer::rescore_all(const std::vector<Pair>& pairs) {
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (i + 1 < pairs.size() && corpus_.count * corpus_.dim > kCachedValues)
      prefetch(corpus_.lone_vector(pairs[i + 1].slot));
    rescore(pairs[i].query, pairs[i].slot);
  }
}

void Rescorer::postpone(const Pair& pair, Cutoffs& cutoffs) {
  postponed_.add(pair, cutoffs, [this](const auto& pairs) { rescore_all(pairs); });
}

void Rescorer::finish(Cutoffs& cutoffs) {
  results_.catch_up();
  postponed_.finish(cutoffs, [this](const auto& pairs) { rescore_all(pairs); });
}

}  // namespace simsearch::cpu
