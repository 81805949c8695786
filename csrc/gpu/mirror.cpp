#include "mirror.h"

#include "../cpu/sketch.h"
#include "steps.h"

namespace simsearch::gpu {

Type stored_type(const Corpus& corpus) { return storage_type((corpus.base.count ? corpus.base : corpus.tail).type); }

void upload_vectors(Call& call, const Corpus& corpus, const Slots& slots, void* to) {
  const int64_t bytes = corpus.dim * size_of(stored_type(corpus));
  call.upload(to, slots.count, bytes, [&](int64_t begin, int64_t end, char* pinned) {
    for (int64_t i = begin; i < end; ++i, pinned += bytes) cpu::copy_row(corpus.vector(slots[i]), pinned);
  });
}

void upload_sketch(Call& call, const Corpus& corpus, const Slots& slots, int8_t* codes, RowTerms* terms) {
  const int64_t pitch = code_pitch(corpus.dim);
  call.upload(codes, slots.count, pitch, [&](int64_t begin, int64_t end, char* pinned) {
    for (int64_t i = begin, bytes = pitch; i < end; ++i, pinned += bytes) {
      const uint8_t* from = corpus.codes + slots[i] * bytes;
      for (int64_t j = 0; j < bytes; ++j) pinned[j] = char(from[j] ^ kCodeOffset);
    }
  });
  call.upload(terms, slots.count, sizeof(RowTerms), [&](int64_t begin, int64_t end, char* pinned) {
    for (int64_t i = begin; i < end; ++i) reinterpret_cast<RowTerms*>(pinned)[i - begin] = corpus.terms[slots[i]];
  });
}

void upload_ids(Call& call, const Corpus& corpus, const Slots& slots, int64_t* to) {
  call.upload(to, slots.count, sizeof(int64_t), [&](int64_t begin, int64_t end, char* pinned) {
    for (int64_t i = begin; i < end; ++i) reinterpret_cast<int64_t*>(pinned)[i - begin] = corpus.id(slots[i]);
  });
}

const float* upload_centre(Call& call, const float* centre, int64_t dim, DeviceMemory& memory) {
  std::vector<float> padded(centre, centre + dim);
  padded.resize(code_pitch(dim));
  call.upload(memory.reserve<float>(padded.size()), padded.data(), padded.size() * sizeof(float));
  return memory.get<float>();
}

std::vector<float> estimate_centre(Call& call, const Corpus& corpus, const Filter& filter, const Rows& vectors) {
  const std::vector<int64_t> slots = cpu::sample_slots(corpus, filter);
  const int count = int(slots.size());
  float* sample = call.workspace.host_results.reserve<float>(count * (vectors.dim + 1));
  uint32_t* picks = reinterpret_cast<uint32_t*>(sample + count * vectors.dim);
  std::copy(slots.begin(), slots.end(), picks);
  Segment from;
  from.vectors = vectors;
  from.picks = picks;
  gather_vectors(call, from, 0, count, Type::f32, sample);
  wait_for(call.stream);
  Corpus on_host;
  on_host.metric = corpus.metric;
  on_host.count = count;
  on_host.dim = vectors.dim;
  on_host.base = dense_rows(sample, count, vectors.dim, Type::f32);
  return cpu::estimate_centre(on_host, {nullptr, count});
}

void download_vectors(Call& call, const Rows& vectors, char* to) {
  const Type type = storage_type(vectors.type);
  const int64_t bytes = vectors.dim * size_of(type), piece = greater<int64_t>(1, (16 << 20) / bytes);
  for (int64_t first = 0; first < vectors.count; first += piece) {
    Segment from;
    from.vectors = vectors.slice(first, lesser(piece, vectors.count - first));
    char* pinned = call.workspace.host_results.reserve<char>(from.vectors.count * bytes);
    gather_vectors(call, from, 0, int(from.vectors.count), type, pinned);
    wait_for(call.stream);
    call.team.for_ranges(from.vectors.count, bytes / 4.0, [&](int64_t begin, int64_t end) {
      memcpy(to + (first + begin) * bytes, pinned + begin * bytes, (end - begin) * bytes);
    });
    call.team.poll();
  }
}

void Mirror::reserve_sketch(int64_t dim) {
  segment_.codes = codes_.reserve<int8_t>(capacity_ * code_pitch(dim));
  segment_.terms = terms_.reserve<RowTerms>(capacity_);
}

Mirror::Mirror(Call& call, const Corpus& corpus, int64_t capacity, bool with_vectors) : capacity_(capacity) {
  const Type type = stored_type(corpus);
  if (with_vectors) vectors_.reserve<char>(capacity * corpus.dim * size_of(type));
  segment_.vectors = dense_rows(vectors_.get<char>(), capacity, corpus.dim, type);
  if (!corpus.codes) return;
  reserve_sketch(corpus.dim);
  upload_centre(call, corpus.centre, corpus.dim, centre_);
}

Mirror::Mirror(Call& call, const Corpus& corpus, const Rows& vectors) : capacity_(vectors.count) {
  segment_.count = int(vectors.count);
  segment_.vectors = vectors;
  if (corpus.ids) {
    segment_.ids = ids_.reserve<int64_t>(capacity_);
    upload_ids(call, corpus, {nullptr, 0, capacity_}, ids_.get<int64_t>());
  }
  reserve_sketch(corpus.dim);
  upload_centre(call, estimate_centre(call, corpus, {nullptr, capacity_}, vectors).data(), corpus.dim, centre_);
  unsigned long long bad_row = kNoRow, *found = call.workspace.spare.reserve<unsigned long long>(1);
  copy(found, &bad_row, sizeof bad_row, call.stream);
  Segment by_row = segment_;
  by_row.ids = nullptr;
  sketch_segment(call, corpus.metric, by_row, centre(), codes_.get<int8_t>(), terms_.get<RowTerms>(), found);
  copy(&bad_row, found, sizeof bad_row, call.stream);
  wait_for(call.stream);
  if (bad_row != kNoRow) throw BadRow{BadRow::corpus, int64_t(bad_row)};
}

void Mirror::update(Call& call, const Corpus& corpus, const int64_t* removed, int64_t removals) {
  if (corpus.count > capacity_) throw std::logic_error("the mirror is full");
  const Slots added{nullptr, segment_.count, corpus.count - segment_.count};
  if (segment_.vectors.data)
    upload_vectors(call, corpus, added, vectors_.get<char>() + added.first * segment_.vectors.row_stride);
  if (corpus.ids) {
    const Slots unsent = segment_.ids ? added : Slots{nullptr, 0, corpus.count};
    segment_.ids = ids_.reserve<int64_t>(capacity_);
    upload_ids(call, corpus, unsent, ids_.get<int64_t>() + unsent.first);
  }
  if (segment_.codes) {
    upload_sketch(call, corpus, added, codes_.get<int8_t>() + added.first * code_pitch(corpus.dim),
                  terms_.get<RowTerms>() + added.first);
  }
  if (removals) {
    if (!segment_.mask) {
      segment_.mask = live_.reserve<uint32_t>(ceil_div(capacity_, 32));
      check(GPU(MemsetAsync)(live_.get<char>(), 0xff, round_up(capacity_, 32) / 8, call.stream), "clearing memory");
    }
    uint32_t* places = call.workspace.host_results.reserve<uint32_t>(removals);
    std::copy_n(removed, removals, places);
    clear_bits(call, live_.get<uint32_t>(), places, removals);
  }
  wait_for(call.stream);
  segment_.count = int(corpus.count);
}

}  // namespace simsearch::gpu
