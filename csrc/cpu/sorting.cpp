#include "sorting.h"

#include <algorithm>
#include <vector>

#include "buffer.h"

namespace simsearch::cpu {
namespace {

constexpr int64_t kFewHits = 24, kMostBuckets = 1 << 12, kPolledHits = 1 << 16;

void sort_by_comparing(Hit* hits, int64_t count, Team& team) {
  if (count < kPolledHits) return std::sort(hits, hits + count, RanksBefore{});
  uint32_t comparisons = 0;
  std::sort(hits, hits + count, [&](const Hit& a, const Hit& b) {
    if (++comparisons % (4 * kPolledHits) == 0) team.poll();
    return RanksBefore{}(a, b);
  });
}

// Deals the hits into buckets of equal spans of merit, and sorts the crowded ones likewise.
void sort_by_merit(Hit* hits, int64_t count, Hit* spare, int levels, Team& team) {
  float best = -kInfinity, worst = kInfinity;
  for (int64_t i = 0; i < count; ++i) best = greater(best, hits[i].merit), worst = lesser(worst, hits[i].merit);
  const int64_t buckets = lesser(2 * count, kMostBuckets);
  const float scale = (buckets - 1) / (best - worst);
  if (levels == 0 || !(scale > 0 && scale < kInfinity)) return sort_by_comparing(hits, count, team);
  const auto bucket = [&](const Hit& hit) { return int((best - hit.merit) * scale); };

  std::vector<int64_t> ends(buckets + 1);
  for (int64_t i = 0; i < count; ++i) ++ends[bucket(hits[i]) + 1];
  for (int64_t b = 1; b < buckets; ++b) ends[b] += ends[b - 1];
  for (int64_t i = 0; i < count; ++i) {
    spare[ends[bucket(hits[i])]++] = hits[i];
    if ((i + 1) % kPolledHits == 0) team.poll();
  }
  for (int64_t b = 0, first = 0; b < buckets; first = ends[b++]) {
    if (ends[b] - first <= kFewHits) continue;
    sort_by_merit(spare + first, ends[b] - first, hits + first, levels - 1, team);
    if (count >= kPolledHits) team.poll();
  }
  for (int64_t i = 0; i < count; ++i) {  // each is now near its place
    int64_t place = i;
    for (; place > 0 && RanksBefore{}(spare[i], hits[place - 1]); --place) hits[place] = hits[place - 1];
    hits[place] = spare[i];
  }
}

}  // namespace

void sort_hits(Hit* hits, int64_t count, Team& team) {
  if (count <= kFewHits) return sort_by_comparing(hits, count, team);
  sort_by_merit(hits, count, Buffer<Hit>(count).get(), 4, team);
}

}  // namespace simsearch::cpu
