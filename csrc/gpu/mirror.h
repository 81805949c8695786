// The part of an index that stays on a device.
#pragma once

#include "../corpus.h"
#include "views.h"
#include "workspace.h"

namespace simsearch::gpu {

class Mirror {
 public:
  // For up to `capacity` slots of a host corpus, with or without their vectors. It starts empty.
  Mirror(Call& call, const Corpus& corpus, int64_t capacity, bool with_vectors);
  // Sketches vectors that are on the device already, and borrows them. Throws BadRow.
  Mirror(Call& call, const Corpus& corpus, const Rows& vectors);

  // Catches up with a later state of the same corpus: the slots appended, and these removed.
  void update(Call& call, const Corpus& corpus, const int64_t* removed, int64_t removals);

  const Segment& segment() const { return segment_; }
  const float* centre() const { return centre_.get<float>(); }

 private:
  void reserve_sketch(int64_t dim);

  int64_t capacity_;
  Segment segment_;
  DeviceMemory vectors_, codes_, terms_, ids_, live_, centre_;
};

// Slot i of a run that is being sent: slots[i], or first + i.
struct Slots {
  const int64_t* list = nullptr;
  int64_t first = 0, count = 0;

  int64_t operator[](int64_t i) const { return list ? list[i] : first + i; }
};

Type stored_type(const Corpus& corpus);
void upload_vectors(Call& call, const Corpus& corpus, const Slots& slots, void* to);
void upload_sketch(Call& call, const Corpus& corpus, const Slots& slots, int8_t* codes, RowTerms* terms);
void upload_ids(Call& call, const Corpus& corpus, const Slots& slots, int64_t* to);
const float* upload_centre(Call& call, const float* centre, int64_t dim, DeviceMemory& memory);

// cpu::estimate_centre, for vectors on the device.
std::vector<float> estimate_centre(Call& call, const Corpus& corpus, const Filter& filter, const Rows& vectors);

// Copies device vectors to the host, in their storage type.
void download_vectors(Call& call, const Rows& vectors, char* to);

}  // namespace simsearch::gpu
