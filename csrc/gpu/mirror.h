// The part of an index that stays on a device.
//
// It mirrors slots, and knows nothing of which are live. No slot is rewritten while any state has a row in it, so one
// mirror serves the newest state and the snapshots before it, also while it is being updated.
#pragma once

#include "../corpus.h"
#include "views.h"
#include "workspace.h"

namespace simsearch::gpu {

class HeadMirror;

// For each way but the last, by few queries or many and a small k or a large one. Their turns are batches.
using WayRests = Rest<1, 5>[int(Way::exact)][4];

// What a search finds on the device already: a mirror, the caller's array, or nothing.
struct Resident {
  Segment segment;
  const float* centre = nullptr;
  WayRests* rests = nullptr;             // a mirror's, which outlast a search
  const HeadMirror* head = nullptr;      // of the segment's sketch
  std::vector<const int64_t*> own_keys;  // of OwnFilters::columns, for those that a program names
  const int64_t* group_keys = nullptr;
};

class Mirror {
 public:
  // For up to `capacity` slots of a host corpus, with or without their vectors. It starts empty.
  Mirror(Call& call, const Corpus& corpus, int64_t capacity, bool with_vectors);
  // Sketches vectors that are on the device already, and borrows them. Throws BadRow.
  Mirror(Call& call, const Corpus& corpus, const Rows& vectors);

  // Copies what an earlier mirror of the same slots holds, within the device.
  void inherit(Call& call, const Mirror& earlier, bool with_sketch);

  // Catches up with the corpus: the slots that it does not have yet, and these, which have been written again.
  void update(Call& call, const Corpus& corpus, const Slots& rewritten);

  Resident resident(int64_t count) const;

  // Copies these slots of the sketch to the host.
  void read_sketch(Call& call, const Slots& slots, const DeviceSketch& to) const;

 private:
  struct Column {
    DeviceMemory memory;
    int64_t filled = 0;
  };

  void start_ids(Call& call, const Corpus& corpus);

  int64_t capacity_;
  Rows vectors_;
  DeviceSketch sketch_;
  Column stored_, coded_, ids_;
  DeviceMemory centre_;
  mutable WayRests rests_;
  std::atomic<const int64_t*> ready_ids_{nullptr};  // once some id is not its slot's number, and all have arrived
};

// The head of a mirror's sketch, which the device codes for itself.
class HeadMirror {
 public:
  // What survives the head for each row that reaches the threshold: on average, and for the worst query of a batch.
  struct Survival {
    std::atomic<float> mean, most;
  };

  // `basis` is dim x columns, on the host. For `whole` and `forced`, see Head.
  HeadMirror(Call& call, const float* basis, int64_t dim, int columns, bool whole, int64_t capacity, bool forced);

  // The slots are in ascending order.
  void code(Call& call, const Corpus& corpus, const Mirror& mirror, const Slots& slots);

  const DeviceHead& view() const { return view_; }
  bool forced() const { return forced_; }
  Survival& survival(bool coarse, Goal goal) const { return survival_[coarse][goal == Goal::range]; }

 private:
  DeviceHead view_;
  bool forced_;
  DeviceMemory basis_, coarse_, fine_;
  mutable Survival survival_[2][2] = {{{20, 200}, {20, 200}}, {{200, 200}, {200, 200}}};
};

// The same for the keys of one attribute.
class KeyMirror {
 public:
  KeyMirror(Call&, int64_t capacity) { memory_.reserve<int64_t>(round_up(capacity, kPredicateRows)); }

  void update(Call& call, const Paged& keys, int64_t count, const Slots& rewritten);
  const int64_t* keys() const { return memory_.get<int64_t>(); }

 private:
  DeviceMemory memory_;
  int64_t filled_ = 0;
};

}  // namespace simsearch::gpu
