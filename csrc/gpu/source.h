// Brings the rows that pass a filter to the device, a part at a time, from wherever they are.
#pragma once

#include "mirror.h"

namespace simsearch::gpu {

struct Part {
  Segment segment;
  Slots slots;      // of the segment's rows, in the host's corpus
  int64_t passing;  // of its rows; an estimate where a mask spans several parts
  bool last = false;
};

class Source {
 public:
  // The vectors are those of `resident`, which a mirror or the caller's array provides, or else the host corpus's.
  // `centre` is that of the resident sketch, if there is one.
  Source(Call& call, const Corpus& corpus, const Filter& filter, const Segment& resident, const float* centre,
         int64_t queries);

  // The centre of the sketch that `for_each_part` will give, on the device.
  const float* centre();

  // The most rows that a part has.
  int64_t part_rows(bool sketch) const;

  // With `sketch`, the parts have codes, and may lack vectors.
  void for_each_part(bool sketch, const std::function<void(const Part&)>& use);

 private:
  bool streams(bool sketch) const { return !(resident_.vectors.data || (sketch && resident_.codes)); }
  int64_t streamed_bytes(bool sketch) const;
  void send_filter();
  Part resident_part(int64_t first, int64_t rows) const;
  Part streamed_part(bool sketch, const Slots& slots, char* memory);
  void add_sketch(Segment& segment);

  Call& call_;
  const Corpus& corpus_;
  Filter filter_;
  Segment resident_;
  const float* centre_;
  bool narrow_, filter_sent_ = false;
  std::vector<int64_t> picked_;
};

}  // namespace simsearch::gpu
