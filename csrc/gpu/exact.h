// What the two exact scans share: the way from a float64 sum, in whatever order, to a candidate that has its canonical
// merit. Merits travel as their keys (see `key_of`), and 0 stands for a pair that is dropped.
#pragma once

#include "kernels.h"
#include "readers.h"

namespace simsearch::gpu {

void exact_tile_scan(const ScanWork& work);

constexpr uint32_t kInDoubt = ~0u;  // the pair has to be summed again, in the canonical order

struct SignedSquare {
  double sum;
  int signs;  // negative if any element is

  SS_DEVICE void add(const Four<float>& x) {
    SS_UNROLL for (int w = 0; w < 4; ++w) {
      sum = fma(double(x.v[w]), double(x.v[w]), sum);
      signs |= bit_cast<int>(x.v[w]);
    }
  }
  template <int kLanes>
  SS_DEVICE SignedSquare total() const {
    return {lane_sum<kLanes>(sum), lane_sum<kLanes>(signs >> 31)};
  }
};

// Of a query or a row.
struct ExactTerms {
  double scale;  // of its sums. A row that is not usable has NaN, so that rescoring reports it
  double size;   // its length on that scale, or for l2 its square
  bool has_minus, skipped;

  static SS_DEVICE ExactTerms of(Metric metric, SignedSquare square, bool usable, bool skipped) {
    const double length = sqrt(square.sum), scale = metric != Metric::cosine ? 1 : length ? 1 / length : 0;
    return {usable ? scale : double(NAN), metric == Metric::l2 ? square.sum : length * scale, square.signs < 0,
            skipped};
  }
  // The same from what `prepare_queries` has worked out.
  static SS_DEVICE ExactTerms of(Metric metric, const QueryState& query) {
    if (metric == Metric::cosine) return {query.scale, double(query.square != 0), query.has_minus, false};
    return {1, metric == Metric::l2 ? query.square : query.terms.norm, query.has_minus, false};
  }
};

SS_DEVICE bool is_left_out(const ExactTerms& row) { return row.skipped; }

// What a pair must reach.
struct Bar {
  float threshold;
  int64_t last_id;

  SS_DEVICE bool admits(uint32_t key, const Segment& segment, int row) const {
    return key > key_of(threshold) || (key == key_of(threshold) && segment.id(row) <= last_id);
  }
};

// A pair's merit, or for l2 its square, and how far the canonical one can be from it. See `reordering_slack`.
template <bool kL2>
class Estimate {
 public:
  // Half the slack covers a sum, on its terms' sizes, and half the two norms, on the merit.
  // For l2 the sum is of squared differences, unless it is `expanded` as |q|^2 + |x|^2 - 2 q.x, which halves the
  // arithmetic and suits tensor cores. The terms' sizes then add up to (|q| + |x|)^2 <= 2 (|q|^2 + |x|^2), which is far
  // more than the result for vectors that are close.
  SS_DEVICE Estimate(double sum, const ExactTerms& q, const ExactTerms& x, double slack, bool expanded = false)
      : value_(sum * x.scale) {
    if (kL2) {
      const double squares = q.size + x.size;
      value_ = expanded ? squares - 2 * value_ : value_;
      error_ = slack * (expanded ? 2 * squares : value_);
    } else {
      value_ *= q.scale;
      error_ = slack / 2 * (fabs(value_) + (q.has_minus | x.has_minus ? q.size * x.size : value_));
    }
  }

  // `below` is the float under a threshold.
  SS_DEVICE bool may_reach(double below) const {
    return kL2 ? !(value_ - error_ > below * below) : !(value_ + error_ < below);
  }

  SS_DEVICE uint32_t key() const {
    const double inverse = kL2 ? rsqrt(error_ == 0 ? 1 : value_) : 1;
    const double merit = kL2 ? -value_ * inverse : value_, error = error_ * inverse;
    const float high = float(merit + error) + 0.0f;
    return high == float(merit - error) ? key_of(high) : kInDoubt;
  }

 private:
  double value_, error_;
};

// One query's pairs with some rows, of which each lane of a wave has kOwn. The whole wave calls each function.
template <int kOwn>
struct ExactLine {
  uint32_t keys[kOwn];

  // Leaves the pairs that can enter the best k, with no doubts, and returns how many they are. row(j) is a key's.
  template <class Reader, class Row>
  SS_DEVICE uint32_t settle(const Batch& batch, const Segment& segment, int query, Bar bar, Row row) {
    if (batch.own) {
      SS_UNROLL for (int j = 0; j < kOwn; ++j) keys[j] = keys[j] && batch.own_admits(query, row(j)) ? keys[j] : 0;
    }
    uint32_t high;
    while ((high = highest()) == kInDoubt) {
      int first = -1;
      SS_UNROLL for (int j = 0; j < kOwn; ++j) first = keys[j] == kInDoubt ? j : first;
      const int holder = first_set(ballot(first >= 0));
      const uint32_t key = sum_again<Reader>(batch, segment, query, shuffle(row(first), holder));
      SS_UNROLL for (int j = 0; j < kOwn; ++j) keys[j] = lane() == holder && j == first ? key : keys[j];
    }
    if (batch.k == 1) drop_below(high);
    SS_UNROLL for (int j = 0; j < kOwn; ++j) keys[j] = bar.admits(keys[j], segment, row(j)) ? keys[j] : 0;
    // A row that k others of the line beat is beaten. This is worth finding out where it drops half of them.
    const uint32_t count = count_from(1);
    return count <= 2 * batch.k || batch.groups.keys ? count : keep_best(uint32_t(batch.k), count, high);
  }

  // From this place among the query's candidates on.
  template <class Row>
  SS_DEVICE void append(const Batch& batch, int query, uint32_t place, Row row) const {
    Candidate* candidates = batch.candidates + int64_t(query) * batch.capacity;
    SS_UNROLL for (int j = 0; j < kOwn; ++j) {
      const uint64_t lanes = ballot(keys[j] != 0);
      const uint32_t own = place + lanes_before(lanes);
      if (keys[j] && own < batch.capacity) candidates[own] = {float_of(keys[j]), row(j) | Candidate::kRescored};
      place += __popcll(lanes);
    }
  }

 private:
  template <class Reader>
  static SS_DEVICE uint32_t sum_again(const Batch& batch, const Segment& segment, int query, int row) {
    const float* values = batch.values + query * batch.pitch;
    const auto value = [&](int j) { return values[j]; };
    double square = batch.states[query].square;
    if (batch.in_place && batch.metric == Metric::cosine)
      square = canonical_sums(Metric::dot, int(batch.dim), value, value).square;
    return key_of(merit_of_sums(batch, segment, query, row, sums_of_row<Reader>(batch, segment, query, row), square));
  }

  SS_DEVICE uint32_t count_from(uint32_t least) const {
    uint32_t count = 0;
    SS_UNROLL for (int j = 0; j < kOwn; ++j) count += keys[j] >= least;
    return wave_total(count);
  }

  SS_DEVICE uint32_t highest() const {
    uint32_t high = 0;
    SS_UNROLL for (int j = 0; j < kOwn; ++j) high = greater(high, keys[j]);
    return wave_largest(high);
  }

  SS_DEVICE void drop_below(uint32_t least) {
    SS_UNROLL for (int j = 0; j < kOwn; ++j) keys[j] = keys[j] < least ? 0 : keys[j];
  }

  // Or a few more.
  SS_DEVICE uint32_t keep_best(uint32_t k, uint32_t count, uint32_t high) {
    uint32_t low = 0;
    SS_UNROLL for (int j = 0; j < kOwn; ++j) low = greater(low, -keys[j]);
    low = -wave_largest(low);
    for (int round = 0; round < 6 && low < high && count > k + k / 2; ++round) {
      const uint32_t middle = lesser(high, greater(low + 1, key_of(float_of(low) / 2 + float_of(high) / 2)));
      const uint32_t reaching = count_from(middle);
      reaching >= k ? (low = middle, count = reaching) : high = middle - 1;
    }
    drop_below(low);
    return count;
  }
};

}  // namespace simsearch::gpu
