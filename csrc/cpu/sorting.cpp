#include "sorting.h"

#include <algorithm>
#include <utility>

#include "buffer.h"

namespace simsearch::cpu {
namespace {

constexpr int64_t kFewHits = 48, kPolledHits = 1 << 16;

void sort_by_comparing(Hit* hits, int64_t count, Team& team) {
  if (count < kPolledHits) return std::sort(hits, hits + count, RanksBefore{});
  uint32_t comparisons = 0;
  std::sort(hits, hits + count, [&](const Hit& a, const Hit& b) {
    if (++comparisons % (4 * kPolledHits) == 0) team.poll();
    return RanksBefore{}(a, b);
  });
}

// Calls step(i) for i below `count`.
template <class Step>
void for_each_polling(int64_t count, Team& team, Step step) {
  for (int64_t first = 0; first < count; first += kPolledHits) {
    if (first) team.poll();
    for (int64_t i = first, end = lesser(count, first + kPolledHits); i < end; ++i) step(i);
  }
}

}  // namespace

const uint64_t* sort_keys(uint64_t* keys, int64_t count, uint64_t* spare, Team& team) {
  uint32_t places[4][256] = {};
  const auto digit = [](uint64_t key, int pass) { return uint8_t(key >> (32 + 8 * pass)); };
  for_each_polling(count, team, [&](int64_t i) {
    for (int pass = 0; pass < 4; ++pass) ++places[pass][digit(keys[i], pass)];
  });
  for (int pass = 0; pass < 4; ++pass) {
    uint32_t* own = places[pass];
    if (own[digit(keys[0], pass)] == count) continue;
    for (uint32_t i = 0, before = 0; i < 256; ++i) own[i] = std::exchange(before, before + own[i]);
    for_each_polling(count, team, [=](int64_t i) { spare[own[digit(keys[i], pass)]++] = keys[i]; });
    std::swap(keys, spare);
  }
  return keys;
}

void sort_hits(Hit* hits, int64_t count, Team& team) {
  if (count <= kFewHits || count > UINT32_MAX) return sort_by_comparing(hits, count, team);
  Buffer<uint64_t> keys(2 * count);
  for_each_polling(count, team, [&](int64_t i) { keys[i] = sorting_key(hits[i].merit, uint32_t(i)); });
  const uint64_t* sorted = sort_keys(keys.get(), count, keys.get() + count, team);
  int64_t* ids = reinterpret_cast<int64_t*>(keys.get() + (sorted == keys.get() ? count : 0));
  for_each_polling(count, team, [&](int64_t i) { ids[i] = hits[uint32_t(sorted[i])].id; });
  int64_t first_tied = 0;
  for_each_polling(count, team, [&](int64_t i) {
    hits[i] = {float_of(~uint32_t(sorted[i] >> 32)), ids[i]};
    if (i + 1 < count && sorted[i + 1] >> 32 == sorted[i] >> 32) return;
    if (i > first_tied) sort_by_comparing(hits + first_tied, i + 1 - first_tied, team);
    first_tied = i + 1;
  });
}

}  // namespace simsearch::cpu
