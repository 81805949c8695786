// Brings the rows that pass a filter to the device, a part at a time, from wherever they are.
#pragma once

#include "search.h"

namespace simsearch::gpu {

struct Part {
  Segment segment;
  Slots slots;      // of the segment's rows, in the host's corpus
  int64_t passing;  // of its rows; an estimate where a mask spans several parts
  bool last = false;
};

// Whether the parts hold only the rows that pass. Otherwise they hold every slot, and have a mask.
bool picks_rows(const Search& search, bool streamed);

class Source {
 public:
  // The vectors are the resident ones, which a mirror or the caller's array provides, or else the host corpus's.
  explicit Source(const Search& search);

  // The centre of the sketch that `for_each_part` will give, on the device.
  const float* centre();

  bool streams(bool sketch) const { return !(resident_.vectors.data || (sketch && resident_.sketch)); }
  // The most rows that a part has.
  int64_t part_rows(bool sketch) const;
  bool is_one_part(bool sketch) const { return part_rows(sketch) >= all_rows(sketch); }

  // With `sketch`, the parts have codes, and may lack vectors.
  void for_each_part(bool sketch, const std::function<void(const Part&)>& use);

 private:
  bool picks_rows(bool sketch) const { return gpu::picks_rows(search_, streams(sketch)); }
  int64_t all_rows(bool sketch) const { return picks_rows(sketch) ? filter_.passing : corpus_.count; }
  int64_t streamed_bytes(bool sketch) const;
  const FilterCache::Entry& send_filter(bool listed);
  Part resident_part(int64_t first, int64_t rows, const FilterCache::Entry* filter) const;
  Part streamed_part(bool sketch, const Slots& slots, char* memory);
  void add_sketch(Segment& segment);

  const Search& search_;
  Call& call_;
  const Corpus& corpus_;
  const Filter& filter_;
  const Segment& resident_;
  const float* centre_;
  const FilterCache::Entry* sent_ = nullptr;
};

}  // namespace simsearch::gpu
