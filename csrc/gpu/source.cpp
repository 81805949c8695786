#include "source.h"

#include "../cpu/sketch.h"
#include "steps.h"
#include "transfers.h"

namespace simsearch::gpu {
namespace {

constexpr int64_t kMaxStreamedBytes = 64 << 20;  // enough to hide a part's launches behind the next part's copy

}  // namespace

bool picks_rows(const Search& search, bool streamed) {
  if (!search.filter.mask || search.own) return false;  // the device looks own filters up by slot
  if (streamed) return !search.groups;                  // and groups too, whose slots a streamed list would lose
  // A scan for many queries multiplies whole tiles. One for few skips rows by itself, so a list saves it only the
  // visits to empty tiles, and listing a row takes the host as long as several of those.
  return search.filter.passing * (search.queries.rows.count > 4 ? 4 : 8 * kTileRows) <= search.corpus.count;
}

Source::Source(const Search& search)
    : search_(search),
      call_(search.call),
      corpus_(search.corpus),
      filter_(search.filter),
      resident_(search.resident.segment),
      centre_(search.resident.centre) {}

const float* Source::centre() {
  if (centre_) return centre_;
  if (corpus_.sketch) return centre_ = upload_centre(call_, corpus_.sketch.centre, corpus_.dim, call_.workspace.centre);
  const std::vector<float> centre = resident_.vectors.data ? estimate_centre(call_, corpus_, filter_, resident_.vectors)
                                                           : cpu::estimate_centre(corpus_, filter_);
  return centre_ = upload_centre(call_, centre.data(), corpus_.dim, call_.workspace.centre);
}

int64_t Source::streamed_bytes(bool sketch) const {
  return sketch && corpus_.sketch ? sketch_row_bytes(corpus_.dim) : corpus_.dim * size_of(corpus_.type);
}

int64_t Source::part_rows(bool sketch) const {
  const Workspace& workspace = call_.workspace;
  int64_t most = kMaxSegmentRows;
  if (streams(sketch)) most = lesser(workspace.incoming_bytes(), kMaxStreamedBytes) / (streamed_bytes(sketch) + 9);
  const bool ready_made = streams(sketch) ? bool(corpus_.sketch) : resident_.sketch && !picks_rows(sketch);
  if (sketch && !ready_made) most = lesser(most, workspace.sketch_bytes() / sketch_row_bytes(corpus_.dim));
  const int64_t rows = all_rows(sketch);
  // A scan reads the queries' own masks most quickly where its tiles start on theirs.
  if (search_.own && most >= kTileRows) return lesser(rows, most - most % kTileRows);
  return ceil_div(rows, ceil_div(rows, greater<int64_t>(most, 1)));
}

const FilterCache::Entry& Source::send_filter(bool listed) {
  if (sent_ && sent_->listed == listed) return *sent_;
  Workspace& workspace = call_.workspace;
  const int64_t words = listed ? filter_.passing : ceil_div(corpus_.count, 32);
  FilterCache::Entry& entry = workspace.filters.find(filter_.tag, listed, words, workspace.filter_bytes());
  if (!entry.tag) {
    entry.slots.resize(listed ? filter_.passing : 0);
    int64_t next = 0;
    filter_.list(next, corpus_.count, entry.slots.size(), entry.slots.data());
    const std::vector<uint32_t> picks(entry.slots.begin(), entry.slots.end());
    call_.upload(entry.memory.get<uint32_t>(), listed ? picks.data() : filter_.mask, words * sizeof(uint32_t));
    entry.tag = filter_.tag;
  }
  return *(sent_ = &entry);
}

Part Source::resident_part(int64_t first, int64_t rows, const FilterCache::Entry* filter) const {
  Segment segment = resident_;
  segment.count = int(rows);
  if (filter && filter->listed) {
    segment.picks = filter->memory.get<uint32_t>() + first;
    return {segment, {filter->slots.data() + first, 0, rows}, rows};
  }
  if (first) {
    segment.vectors = segment.vectors.slice(first, rows);
    segment.first_slot = first;
    if (segment.ids) segment.ids += first;
  }
  return {segment, {nullptr, first, rows}, rows};
}

Part Source::streamed_part(bool sketch, const Slots& slots, char* memory) {
  Segment segment;
  segment.count = int(slots.count);
  segment.first_slot = slots.first;
  if (slots.list || corpus_.ids) {
    upload_numbers(call_, corpus_.ids, slots, reinterpret_cast<int64_t*>(memory), Landing::packed);
    segment.ids = reinterpret_cast<int64_t*>(memory);
    memory += round_up(slots.count * sizeof(int64_t), 256);
  }
  if (sketch && corpus_.sketch) {
    segment.sketch = DeviceSketch::in(memory, slots.count, corpus_.dim);
    upload_sketch(call_, corpus_, slots, segment.sketch, Landing::packed);
  } else {
    upload_vectors(call_, corpus_, slots, memory, Landing::packed);
    segment.vectors = dense_rows(memory, slots.count, corpus_.dim, corpus_.type);
  }
  return {segment, slots, slots.count};
}

// Makes the part's sketch, or gathers it from the resident one.
void Source::add_sketch(Segment& segment) {
  if (segment.sketch && !segment.picks) return;
  const int64_t rows = part_rows(true);
  const DeviceSketch made =
      DeviceSketch::in(call_.workspace.sketch.reserve<char>(rows * sketch_row_bytes(corpus_.dim)), rows, corpus_.dim);
  if (segment.sketch) {
    gather_sketch(call_, segment, made);
  } else {
    sketch_segment(call_, corpus_.metric, segment, centre(), made, nullptr);
  }
  segment.sketch = made;
}

void Source::for_each_part(bool sketch, const std::function<void(const Part&)>& use) {
  const bool picked = picks_rows(sketch);
  const int64_t most = part_rows(sketch), rows = all_rows(sketch);
  const FilterCache::Entry* filter = filter_.mask && !(picked && streams(sketch)) ? &send_filter(picked) : nullptr;
  const auto give = [&](Part part, int64_t first) {
    part.last = first + most >= rows;
    if (filter && !picked) {
      part.segment.mask = filter->memory.get<uint32_t>();
      part.passing = ceil_div(part.passing * filter_.passing, corpus_.count);
    }
    if (sketch) add_sketch(part.segment);
    use(part);
  };
  if (!streams(sketch)) {
    for (int64_t first = 0; first < rows; first += most)
      give(resident_part(first, lesser(most, rows - first), filter), first);
    return;
  }
  // Two buffers: one part travels while the one before it is scanned.
  Workspace& workspace = call_.workspace;
  std::vector<int64_t> listed;
  for (int64_t first = 0, next = 0, side = 0; first < rows; first += most, side ^= 1) {
    Slots slots{nullptr, first, lesser(most, rows - first)};
    if (picked) {
      listed.resize(slots.count);
      filter_.list(next, corpus_.count, slots.count, listed.data());
      slots.list = listed.data();
    }
    char* memory = workspace.incoming[side].reserve<char>(most * (streamed_bytes(sketch) + 8) + 256);
    workspace.incoming_free[side].hold(workspace.transfer);
    give(streamed_part(sketch, slots, memory), first);
    workspace.incoming_free[side].record(call_.stream);
  }
}

}  // namespace simsearch::gpu
