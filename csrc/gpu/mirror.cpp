#include "mirror.h"

#include <algorithm>

#include "steps.h"
#include "transfers.h"

namespace simsearch::gpu {
namespace {

// Calls send(slots) for what a column that has `filled` slots lacks of the first `count`.
template <class Send>
void catch_up(int64_t& filled, int64_t count, const Slots& rewritten, Send send) {
  std::vector<int64_t> stale;
  for (int64_t i = 0; i < rewritten.count; ++i) {
    if (rewritten[i] >= count) filled = lesser(filled, count);  // a later catch-up that reaches so far sends it
    if (rewritten[i] < filled) stale.push_back(rewritten[i]);
  }
  std::sort(stale.begin(), stale.end());
  stale.erase(std::unique(stale.begin(), stale.end()), stale.end());
  if (!stale.empty()) send(Slots{stale.data(), 0, int64_t(stale.size())});
  if (filled < count) send(Slots{nullptr, filled, count - filled});
  filled = greater(filled, count);
}

}  // namespace

Mirror::Mirror(Call& call, const Corpus& corpus, int64_t capacity, bool with_vectors) : capacity_(capacity) {
  if (with_vectors) stored_.memory.reserve<char>(capacity * corpus.dim * size_of(corpus.type));
  vectors_ = dense_rows(stored_.memory.get<char>(), capacity, corpus.dim, corpus.type);
  if (!corpus.sketch) return;
  sketch_ =
      DeviceSketch::in(coded_.memory.reserve<char>(capacity * sketch_row_bytes(corpus.dim)), capacity, corpus.dim);
  upload_centre(call, corpus.sketch.centre, corpus.dim, centre_);
  wait_for(call.stream);
}

Mirror::Mirror(Call& call, const Corpus& corpus, const Rows& vectors) : capacity_(vectors.count), vectors_(vectors) {
  if (corpus.ids) start_ids(call, corpus);
  sketch_ =
      DeviceSketch::in(coded_.memory.reserve<char>(capacity_ * sketch_row_bytes(corpus.dim)), capacity_, corpus.dim);
  upload_centre(call, estimate_centre(call, corpus, {nullptr, capacity_}, vectors).data(), corpus.dim, centre_);
  unsigned long long bad_row = kNoRow, *found = call.workspace.spare.reserve<unsigned long long>(1);
  copy(found, &bad_row, sizeof bad_row, call.stream);
  Segment by_row = resident(capacity_).segment;
  by_row.ids = nullptr;
  sketch_segment(call, corpus.metric, by_row, centre_.get<float>(), sketch_, found);
  copy(&bad_row, found, sizeof bad_row, call.stream);
  wait_for(call.stream);
  if (bad_row != kNoRow) throw BadRow{BadRow::corpus, int64_t(bad_row)};
}

// For the whole capacity, since an earlier state with more slots may be about to be searched.
void Mirror::start_ids(Call& call, const Corpus& corpus) {
  upload_numbers(call, corpus.ids, {nullptr, 0, capacity_}, ids_.memory.reserve<int64_t>(capacity_), Landing::packed);
  wait_for(call.stream);
  ids_.filled = corpus.count;
  ready_ids_ = ids_.memory.get<int64_t>();
}

void Mirror::inherit(Call& call, const Mirror& earlier, bool with_sketch) {
  if (vectors_.data) {
    stored_.filled = lesser(capacity_, earlier.stored_.filled);
    copy(stored_.memory.get<char>(), earlier.vectors_.data, stored_.filled * vectors_.row_stride, call.stream);
  }
  if (sketch_ && with_sketch) {
    coded_.filled = lesser(capacity_, earlier.coded_.filled);
    copy(sketch_.codes, earlier.sketch_.codes, coded_.filled * sketch_.pitch, call.stream);
    copy(sketch_.terms, earlier.sketch_.terms, coded_.filled * sizeof(RowTerms), call.stream);
  }
  wait_for(call.stream);
}

void Mirror::update(Call& call, const Corpus& corpus, const Slots& rewritten) {
  if (corpus.count > capacity_) throw std::logic_error("the mirror is full");
  if (vectors_.data) {
    catch_up(stored_.filled, corpus.count, rewritten, [&](const Slots& slots) {
      upload_vectors(call, corpus, slots, stored_.memory.get<char>(), Landing::by_slot);
    });
  }
  if (sketch_) {
    catch_up(coded_.filled, corpus.count, rewritten,
             [&](const Slots& slots) { upload_sketch(call, corpus, slots, sketch_, Landing::by_slot); });
  }
  if (ready_ids_) {
    catch_up(ids_.filled, corpus.count, rewritten, [&](const Slots& slots) {
      upload_numbers(call, corpus.ids, slots, ids_.memory.get<int64_t>(), Landing::by_slot);
    });
  } else if (corpus.ids) {
    start_ids(call, corpus);
  }
  wait_for(call.stream);
}

Resident Mirror::resident(int64_t count) const {
  Resident resident;
  resident.segment.count = int(count);
  resident.segment.vectors = vectors_;
  resident.segment.sketch = sketch_;
  resident.segment.ids = ready_ids_;
  resident.centre = centre_.get<float>();
  resident.rests = &rests_;
  return resident;
}

void Mirror::read_sketch(Call& call, const Slots& slots, const DeviceSketch& to) const {
  const int64_t dim = vectors_.dim, most = lesser<int64_t>(slots.count, 1024);
  const Pinned<uint32_t> picks(call, most);
  const Pinned<char> pinned(call, most * sketch_row_bytes(dim));
  const DeviceSketch gathered = DeviceSketch::in(pinned.get(), most, dim);
  for (int64_t first = 0; first < slots.count; first += most) {
    Segment from = resident(lesser(most, slots.count - first)).segment;
    from.picks = picks.get();
    for (int i = 0; i < from.count; ++i) picks[i] = uint32_t(slots[first + i]);
    gather_sketch(call, from, gathered);
    wait_for(call.stream);
    memcpy(to.codes_of(first), gathered.codes, from.count * to.pitch);
    memcpy(to.terms + first, gathered.terms, from.count * sizeof(RowTerms));
  }
}

HeadMirror::HeadMirror(Call& call, const float* basis, int64_t dim, int columns, bool whole, int64_t capacity,
                       bool forced)
    : forced_(forced) {
  const int64_t rows = round_up(capacity, DeviceHead::kInterleaved);
  const auto place = [&](DeviceMemory& memory, int64_t bytes) {
    return DeviceSketch::in(memory.reserve<char>(rows * sketch_row_bytes(bytes)), rows, bytes);
  };
  const DeviceSketch coarse = place(coarse_, columns / 2);
  view_ = {basis_.reserve<float>(code_pitch(dim) * columns), columns, reinterpret_cast<uint32_t*>(coarse.codes),
           coarse.terms, whole ? place(fine_, columns) : DeviceSketch{}};
  std::vector<float> padded(basis, basis + dim * columns);
  padded.resize(code_pitch(dim) * columns);
  call.upload(basis_.get<float>(), padded.data(), padded.size() * sizeof(float));
  wait_for(call.stream);
}

void HeadMirror::code(Call& call, const Corpus& corpus, const Mirror& mirror, const Slots& slots) {
  const bool is_run = slots[slots.count - 1] - slots[0] == slots.count - 1;
  const Pinned<int64_t> list(call, is_run ? 0 : slots.count);
  if (!is_run) std::copy_n(slots.list, slots.count, list.get());
  code_head_rows(call, mirror.resident(0).segment.sketch, corpus.dim, view_, is_run ? nullptr : list.get(), slots[0],
                 slots.count, corpus.trust);
  wait_for(call.stream);
}

void KeyMirror::update(Call& call, const Paged& keys, int64_t count, const Slots& rewritten) {
  catch_up(filled_, count, rewritten,
           [&](const Slots& slots) { upload_numbers(call, keys, slots, memory_.get<int64_t>(), Landing::by_slot); });
  wait_for(call.stream);
}

}  // namespace simsearch::gpu
