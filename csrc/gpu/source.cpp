#include "source.h"

#include "../cpu/sketch.h"
#include "steps.h"

namespace simsearch::gpu {
namespace {

constexpr int64_t kMaxStreamedBytes = 64 << 20;  // enough to hide a part's launches behind the next part's copy

}  // namespace

Source::Source(Call& call, const Corpus& corpus, const Filter& filter, const Segment& resident, const float* centre,
               int64_t queries)
    : call_(call), corpus_(corpus), filter_(filter), resident_(resident), centre_(centre) {
  // A scan for few queries skips rows by itself. One for many multiplies whole tiles, so few rows are gathered first.
  const bool listable = filter.passing * int64_t(sizeof(uint32_t)) <= corpus.count;
  narrow_ = filter.mask && listable && queries > 4;
}

const float* Source::centre() {
  if (centre_) return centre_;
  if (corpus_.codes) return centre_ = upload_centre(call_, corpus_.centre, corpus_.dim, call_.workspace.centre);
  const std::vector<float> centre = resident_.vectors.data ? estimate_centre(call_, corpus_, filter_, resident_.vectors)
                                                           : cpu::estimate_centre(corpus_, filter_);
  return centre_ = upload_centre(call_, centre.data(), corpus_.dim, call_.workspace.centre);
}

int64_t Source::streamed_bytes(bool sketch) const {
  if (sketch && corpus_.codes) return code_pitch(corpus_.dim) + sizeof(RowTerms);
  return corpus_.dim * size_of(stored_type(corpus_));
}

int64_t Source::part_rows(bool sketch) const {
  const Workspace& workspace = call_.workspace;
  int64_t most = kMaxSegmentRows;
  if (streams(sketch)) most = lesser(workspace.incoming_bytes(), kMaxStreamedBytes) / (streamed_bytes(sketch) + 9);
  const bool ready_made = streams(sketch) ? corpus_.codes != nullptr : resident_.codes && !narrow_;
  if (sketch && !ready_made)
    most = lesser<int64_t>(most, workspace.sketch_bytes() / (code_pitch(corpus_.dim) + sizeof(RowTerms)));
  const int64_t rows = streams(sketch) || narrow_ ? filter_.passing : corpus_.count;
  return ceil_div(rows, ceil_div(rows, greater<int64_t>(most, 1)));
}

void Source::send_filter() {
  if (!filter_.mask || std::exchange(filter_sent_, true)) return;
  if (!narrow_) {
    const int64_t words = ceil_div(corpus_.count, 32);
    uint32_t* mask = call_.workspace.filter.reserve<uint32_t>(words);
    call_.upload(mask, filter_.mask, words * sizeof(uint32_t));
    resident_.mask = mask;
    return;
  }
  int64_t next = 0;
  picked_.resize(filter_.passing);
  filter_.list(corpus_, next, corpus_.count, filter_.passing, picked_.data());
  uint32_t* picks = call_.workspace.filter.reserve<uint32_t>(picked_.size());
  call_.upload(picks, picked_.size(), sizeof(uint32_t), [&](int64_t begin, int64_t end, char* to) {
    std::copy(picked_.data() + begin, picked_.data() + end, reinterpret_cast<uint32_t*>(to));
  });
  resident_.mask = nullptr;
  resident_.picks = picks;
}

Part Source::resident_part(int64_t first, int64_t rows) const {
  Segment segment = resident_;
  segment.count = int(rows);
  if (narrow_) {
    segment.picks += first;
    return {segment, {picked_.data() + first, 0, rows}, rows};
  }
  if (first) {
    segment.vectors = segment.vectors.slice(first, rows);
    segment.first_id = first;
    if (segment.ids) segment.ids += first;
  }
  return {segment, {nullptr, first, rows}, ceil_div(rows * filter_.passing, corpus_.count)};
}

Part Source::streamed_part(bool sketch, const Slots& slots, char* memory) {
  Segment segment;
  segment.count = int(slots.count);
  segment.first_id = slots.first;
  if (slots.list || corpus_.ids) {
    upload_ids(call_, corpus_, slots, reinterpret_cast<int64_t*>(memory));
    segment.ids = reinterpret_cast<int64_t*>(memory);
    memory += round_up(slots.count * sizeof(int64_t), 256);
  }
  if (sketch && corpus_.codes) {
    int8_t* codes = reinterpret_cast<int8_t*>(memory);
    RowTerms* terms = reinterpret_cast<RowTerms*>(codes + slots.count * code_pitch(corpus_.dim));
    upload_sketch(call_, corpus_, slots, codes, terms);
    segment.codes = codes;
    segment.terms = terms;
  } else {
    upload_vectors(call_, corpus_, slots, memory);
    segment.vectors = dense_rows(memory, slots.count, corpus_.dim, stored_type(corpus_));
  }
  return {segment, slots, slots.count};
}

// Makes the part's sketch, or gathers it from the resident one.
void Source::add_sketch(Segment& segment) {
  if (segment.codes && !segment.picks) return;
  const int64_t pitch = code_pitch(corpus_.dim), rows = part_rows(true);
  int8_t* codes = call_.workspace.sketch.reserve<int8_t>(rows * (pitch + sizeof(RowTerms)));
  RowTerms* terms = reinterpret_cast<RowTerms*>(codes + rows * pitch);
  if (segment.codes) {
    gather_sketch(call_, segment, pitch, codes, terms);
  } else {
    sketch_segment(call_, corpus_.metric, segment, centre(), codes, terms, nullptr);
  }
  segment.codes = codes;
  segment.terms = terms;
}

void Source::for_each_part(bool sketch, const std::function<void(const Part&)>& use) {
  const int64_t most = part_rows(sketch);
  const auto give = [&](Part part, bool last) {
    part.last = last;
    if (sketch) add_sketch(part.segment);
    use(part);
  };
  if (!streams(sketch)) {
    send_filter();
    const int64_t rows = narrow_ ? filter_.passing : corpus_.count;
    for (int64_t first = 0; first < rows; first += most)
      give(resident_part(first, lesser(most, rows - first)), first + most >= rows);
    return;
  }
  // Two buffers: one part travels while the one before it is scanned.
  Workspace& workspace = call_.workspace;
  std::vector<int64_t> listed;
  for (int64_t sent = 0, next = 0, side = 0; sent < filter_.passing; side ^= 1) {
    Slots slots{nullptr, sent, lesser(most, filter_.passing - sent)};
    if (filter_.passing < corpus_.count) {
      listed.resize(slots.count);
      filter_.list(corpus_, next, corpus_.count, slots.count, listed.data());
      slots.list = listed.data();
    }
    char* memory = workspace.incoming[side].reserve<char>(most * (streamed_bytes(sketch) + 8) + 256);
    workspace.incoming_free[side].hold(workspace.transfer);
    give(streamed_part(sketch, slots, memory), sent + slots.count == filter_.passing);
    workspace.incoming_free[side].record(call_.stream);
    sent += slots.count;
  }
}

}  // namespace simsearch::gpu
