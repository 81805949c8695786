#include "rescore.h"

#include "costs.h"

namespace simsearch::cpu {
namespace {

constexpr int64_t kCachedValues = 1 << 21;  // a corpus this small gains nothing from prefetching
constexpr int kMostOfOneRow = 128;

}  // namespace

void Rescorer::fetch(int64_t slot) const {
  if (corpus_.count * corpus_.dim <= kCachedValues) return;
  const Rows row = corpus_.lone_vector(slot);
  const int64_t bytes = row.dense() ? lesser<int64_t>(row.dim * size_of(row.type), 16384) : 0;
  for (int64_t j = 0; j < bytes; j += 64) __builtin_prefetch(row.data + j, 0, 2);
  asm volatile("");  // or GCC finds that this function has no effect, and drops its calls
}

const float* Rescorer::read(int64_t slot) {
  const Rows vector = corpus_.lone_vector(slot);
  if (is_plain_float32(vector)) return reinterpret_cast<const float*>(vector.data);
  if (!scratch_) scratch_ = Buffer<float>(corpus_.dim);
  return read_row(ops_, vector, scratch_.get());
}

void Rescorer::note_work(int64_t pairs) {
  if ((unpolled_ += pairs * (corpus_.dim + 100)) <= 1 << 20) return;
  unpolled_ = 0;
  team_.poll();
}

bool Rescorer::rescore(int query, int64_t slot, const float* row) {
  if (!row) row = read(slot);
  const Sums sums = ops_.canonical_sums(corpus_.metric, queries_.values(query), row, corpus_.dim);
  if (!is_finite(sums.square)) throw BadRow{BadRow::corpus, slot};
  note_work(1);
  return results_.offer(query, {merit(corpus_.metric, sums, queries_.square(query)), corpus_.id(slot)}, slot);
}

int64_t Rescorer::rescore_by_rows(const Pair* pairs, int64_t count, const Block* block, const char* const* rows) {
  if (count == 0) return 0;
  Buffer<uint64_t> keys(2 * count);
  for (int64_t i = 0; i < count; ++i) keys[i] = uint64_t(pairs[i].slot) << 32 | i;
  const uint64_t* sorted = sort_keys(keys.get(), count, keys.get() + count, team_);
  const auto pair = [&](int64_t i) -> const Pair& { return pairs[uint32_t(sorted[i])]; };
  const auto slot_of = [&](int64_t place) { return block ? block->slot(int(place)) : place; };
  int64_t beating = 0;
  for (int64_t next = 0; next < count;) {
    const int64_t place = pair(next).slot, slot = slot_of(place), id = corpus_.id(slot);
    int queries[kMostOfOneRow], some = 0;
    while (next < count && some < kMostOfOneRow && pair(next).slot == place) queries[some++] = pair(next++).query;
    const float* row = rows ? reinterpret_cast<const float*>(rows[place]) : nullptr;
    if (!row && next < count) fetch(slot_of(pair(next).slot));
    float merits[kMostOfOneRow];
    if (!is_finite(ops_.merits_of_rows(corpus_.metric, row ? row : read(slot), corpus_.dim,
                                       queries_.listed(queries, some), merits)))
      throw BadRow{BadRow::corpus, slot};
    for (int i = 0; i < some; ++i) beating += results_.offer(queries[i], {merits[i], id}, slot);
    note_work(some);
  }
  return beating;
}

void Rescorer::rescore_postponed(const std::vector<Pair>& pairs) {
  if (queries_.count() > 1 && sorting_pays(corpus_, 2.0 * pairs.size(), corpus_.count)) {
    // They came a block at a time, so those of one row are near each other.
    for (size_t first = 0; first < pairs.size(); first += kMostSorted)
      rescore_by_rows(&pairs[first], lesser(kMostSorted, pairs.size() - first));
    return;
  }
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (i + 1 < pairs.size()) fetch(pairs[i + 1].slot);
    rescore(pairs[i].query, pairs[i].slot);
  }
}

void Rescorer::postpone(const Pair& pair, Cutoffs& cutoffs) {
  postponed_.add(pair, cutoffs, [this](const auto& pairs) { rescore_postponed(pairs); });
}

void Rescorer::finish(Cutoffs& cutoffs) {
  results_.catch_up();
  postponed_.finish(cutoffs, [this](const auto& pairs) { rescore_postponed(pairs); });
}

}  // namespace simsearch::cpu
