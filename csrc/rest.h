// Leaves a scan that does not pay for a while, and for longer each time.
#pragma once

#include <atomic>

#include "common.h"

namespace simsearch {

// It takes kPatience failures in a row, and a rest lasts up to 2^kDoublings - 1 turns. Races only blur the counts.
template <int kPatience, int kDoublings>
class Rest {
 public:
  bool resting() const { return left_ > 0; }
  // Whether this turn is one of a rest.
  bool take() { return resting() && left_-- > 0; }
  void note(bool paid) {
    if (paid && failures_ == 0) return;
    const int failures = failures_ = paid ? 0 : lesser(failures_ + 1, kPatience + kDoublings - 1);
    left_ = (1 << greater(0, failures - kPatience + 1)) - 1;
  }

 private:
  std::atomic<int> failures_{0}, left_{0};
};

}  // namespace simsearch
