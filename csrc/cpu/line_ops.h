// Making and reading a line: one query's merits, or its values of line_bound.h, for all of a few rows. Part of
// row_ops_impl.h.
#pragma once

#include "row_ops.h"
#include "simd.h"

namespace simsearch::cpu {
namespace {

constexpr int kBoundPanel = 2 * kLanes;

SS_INLINE Floats4 first_four(Floats v) { return load<Floats4>(&v); }

SS_INLINE void interleave(const float* const* from, int count, int64_t length, float* to, int64_t pitch) {
  const int whole = count / 4 * 4;
  const auto turn = [&](int64_t j, int64_t some) __attribute__((always_inline)) {
    for (int i = 0; i < whole; i += 4) {
      Floats4 v[4];
      SS_UNROLL for (int r = 0; r < 4; ++r) v[r] =
          some == 4 ? load<Floats4>(from[i + r] + j) : first_four(load_first(from[i + r] + j, some));
      transpose(v);
      SS_UNROLL for (int r = 0; r < 4; ++r) {
        if (r < some) store(to + (j + r) * pitch + i, v[r]);
      }
    }
  };
  int64_t j = 0;
  for (; j + 4 <= length; j += 4) turn(j, 4);
  if (j < length) turn(j, (length - j) & 3);
  for (int i = whole; i < count; ++i) {
    for (j = 0; j < length; ++j) to[j * pitch + i] = from[i][j];
  }
}

void bound_lines(const BoundScan scan, int count, const float* const* queries, float* lines) {
  const int64_t dim = scan.dim, pitch = scan.pitch;
  for (int row = 0; row < scan.rows; row += kBoundPanel) {
    for (int first = 0; first < count; first += kBoundQueries) {
      const float* panel = scan.panels + row * dim;
      Floats sums[kBoundQueries][2] = {};
      for (int64_t j = 0; j < dim; ++j, panel += kBoundPanel) {
        const Floats low = load<Floats>(panel), high = load<Floats>(panel + kLanes);
        SS_UNROLL for (int i = 0; i < kBoundQueries; ++i) {
          sums[i][0] += low * queries[first + i][j];
          sums[i][1] += high * queries[first + i][j];
        }
      }
      SS_UNROLL for (int v = 0; v < 2; ++v) {
        const int at = row + v * kLanes;
        const Floats scales = load<Floats>(scan.scales + at), offsets = load<Floats>(scan.offsets + at);
        SS_UNROLL for (int i = 0; i < kBoundQueries; ++i)
            store(lines + (first + i) * pitch + at, sums[i][v] * scales + offsets);
      }
    }
  }
}

// So that whole vectors can be read.
SS_INLINE void pad(float* values, int count) {
  SS_UNROLL for (int i = 0; i < kLineRun; i += kLanes) store(values + count + i, Floats{} - kInfinity);
}

// Of kLanes values from `first` on: how many of all rank before each. Among equals, the earlier does.
SS_INLINE Ints ranks_from(const float* values, int count, int first) {
  static constexpr int32_t kNumbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Floats own = load<Floats>(values + first);
  const int end = lesser(count, first + kLanes);
  Ints ranks{};
#pragma GCC unroll 4
  for (int j = 0; j < first; ++j) ranks -= values[j] >= own;
  for (int j = first; j < end; ++j)
    ranks -= (values[j] > own) | ((values[j] == own) & (load<Ints>(kNumbers) > j - first));
#pragma GCC unroll 4
  for (int j = end; j < count; ++j) ranks -= values[j] > own;
  return ranks;
}

void rank_few(const float* values, int count, int* order) {
  for (int first = 0; first < count; first += kLanes) {
    const Ints ranks = ranks_from(values, count, first);
    for (int i = 0; i < lesser(kLanes, count - first); ++i) order[ranks[i]] = first + i;
  }
}

// Halves the span of the values, which usually ends within a dozen rounds, and after that the floats within it.
SS_INLINE float bisect(const float* values, int count, int k) {
  Floats tops = Floats{} - kInfinity, bottoms = tops;
  for (int i = 0; i < count; i += kLanes) {
    const Floats v = load<Floats>(values + lesser(i, count - kLanes));
    tops = larger(tops, v), bottoms = larger(bottoms, -v);
  }
  float low = 0.0f - largest(bottoms), high = largest(tops);  // k values reach the first, and fewer pass the second
  for (int round = 0, reaching = count; low < high && reaching > k + k / 16; ++round) {
    float middle = low / 2 + high / 2;
    if (round > 12 || !(middle > low && middle <= high))
      middle = float_of(uint32_t((uint64_t(key_of(low)) + key_of(high) + 1) / 2));
    if (!(middle > low)) middle = high;  // +0 is not above -0
    Ints found{};
#pragma GCC unroll 4
    for (int i = 0; i < count; i += kLanes) found -= load<Floats>(values + i) >= middle;
    const Ints4 four = fold_to_four(found);
    if (const int total = four[0] + four[1] + four[2] + four[3]; total >= k) {
      low = middle, reaching = total;
    } else {
      high = step_down(middle);
    }
  }
  return low;
}

float find_bar(float* values, int count, int k, float* spare) {
  pad(values, count);
  if (k == 1) {
    Floats tops[2] = {load<Floats>(values), load<Floats>(values + kLanes)};
    for (int i = 2 * kLanes; i < count; i += 2 * kLanes) {
      SS_UNROLL for (int v = 0; v < 2; ++v) tops[v] = larger(tops[v], load<Floats>(values + i + v * kLanes));
    }
    return largest(larger(tops[0], tops[1]));
  }
  // Value i is in lane i % lanes, and the k-th highest of the lanes' tops is a little below the k-th highest of all.
  if (const int lanes = int(round_up(2 * k, kLanes)); count > 2 * lanes) {
    for (int lane = 0; lane < lanes; lane += kLanes) {
      Floats tops = load<Floats>(values + lane);
      for (int i = lane + lanes; i < count; i += lanes) tops = larger(tops, load<Floats>(values + i));
      store(spare + lane, tops);
    }
    values = spare, count = lanes;
  }
  if (count > 48) return bisect(values, count, k);
  Floats kth = Floats{} - kInfinity;
  for (int first = 0; first < count; first += kLanes)
    kth = ranks_from(values, count, first) == k - 1 ? load<Floats>(values + first) : kth;
  return largest(kth);
}

int list_reaching(const float* values, int count, float least, float* found, int* places) {
  int listed = 0;
  for (int first = 0; first < count; first += kLineRun) {
    uint64_t reaching = 0;
    SS_UNROLL for (int i = 0; i < kLineRun; i += kLanes) reaching |=
        uint64_t(not_below(load<Floats>(values + first + i), least - Floats{})) << i;
    if (count - first < kLineRun) reaching &= (uint64_t(1) << (count - first)) - 1;
    // A run usually has one or none, which no branch could foresee. So a first is written either way.
    found[listed] = values[places[listed] = first + __builtin_ctzll(reaching | uint64_t(1) << 63)];
    for (listed += reaching != 0; reaching &= reaching - 1; ++listed)
      found[listed] = values[places[listed] = first + __builtin_ctzll(reaching)];
  }
  return listed;
}

void insert_line(const float* line, int count, int number, Leaders leaders) {
  for (int i = 0; i < count; i += kLanes) {
    const Floats value = load<Floats>(line + i);
    const Ints from = Ints{} + number;
    Floats next = value;  // what a place gets if the value goes before it
    Ints next_from = from;
    for (int at = i; at < lesser(leaders.k, number + 1) * leaders.pitch; at += leaders.pitch) {
      const Floats held = load<Floats>(leaders.values + at);
      const Ints held_from = load<Ints>(leaders.lines + at), stays = value <= held;
      store(leaders.values + at, stays ? held : next), store(leaders.lines + at, stays ? held_from : next_from);
      next = stays ? value : held, next_from = stays ? from : held_from;
    }
  }
}

}  // namespace
}  // namespace simsearch::cpu
