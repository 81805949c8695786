#include "transfers.h"

#include "../cpu/sketch.h"
#include "steps.h"

namespace simsearch::gpu {
namespace {

// write(slot, to) gives one row of `bytes`.
template <class Write>
void upload_rows(Call& call, const Slots& slots, int64_t bytes, void* to, Landing landing, Write write) {
  const auto fill = [&](int64_t begin, int64_t end, char* pinned) {
    for (int64_t i = begin; i < end; ++i, pinned += bytes) write(slots[i], pinned);
  };
  if (landing == Landing::packed) return call.upload(to, slots.count, bytes, fill);
  if (!slots.list) return call.upload(static_cast<char*>(to) + slots.first * bytes, slots.count, bytes, fill);
  call.stage(slots.count, bytes, sizeof(int64_t), fill, call.stream, [&](int64_t first, int64_t count, char* pinned) {
    int64_t* places = reinterpret_cast<int64_t*>(pinned + round_up(count * bytes, sizeof(int64_t)));
    std::copy_n(slots.list + first, count, places);
    scatter_rows(call, pinned, places, count, bytes, static_cast<char*>(to));
  });
}

}  // namespace

void upload_vectors(Call& call, const Corpus& corpus, const Slots& slots, void* to, Landing landing) {
  upload_rows(call, slots, corpus.dim * size_of(corpus.type), to, landing, [&](int64_t slot, char* pinned) {
    if (corpus.has_vector(slot)) cpu::copy_row(corpus.vector(slot), pinned);
  });
}

void upload_sketch(Call& call, const Corpus& corpus, const Slots& slots, const DeviceSketch& to, Landing landing) {
  upload_rows(call, slots, to.pitch, to.codes, landing, [&](int64_t slot, char* pinned) {
    const HostSketch from = corpus.sketch.from(slot);
    for (int64_t j = 0; j < from.pitch; ++j) pinned[j] = char(from.codes[j] ^ kCodeOffset);
  });
  upload_rows(call, slots, sizeof(RowTerms), to.terms, landing,
              [&](int64_t slot, char* pinned) { memcpy(pinned, corpus.sketch.from(slot).terms, sizeof(RowTerms)); });
}

void upload_numbers(Call& call, const Paged& numbers, const Slots& slots, int64_t* to, Landing landing) {
  upload_rows(call, slots, sizeof(int64_t), to, landing,
              [&](int64_t slot, char* pinned) { *reinterpret_cast<int64_t*>(pinned) = numbers.number(slot); });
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
  const Pinned<float> sample(call, count * vectors.dim);
  const Pinned<uint32_t> picks(call, count);
  std::copy(slots.begin(), slots.end(), picks.get());
  Segment from;
  from.vectors = vectors;
  from.picks = picks.get();
  gather_vectors(call, from, 0, count, Type::f32, sample.get());
  wait_for(call.stream);
  const Corpus on_host = bare_corpus(corpus.metric, dense_rows(sample.get(), count, vectors.dim, Type::f32));
  return cpu::estimate_centre(on_host, {nullptr, count});
}

void download_vectors(Call& call, const Rows& vectors, char* to) {
  const Type type = storage_type(vectors.type);
  const int64_t bytes = vectors.dim * size_of(type), piece = greater<int64_t>(1, (16 << 20) / bytes);
  for (int64_t first = 0; first < vectors.count; first += piece) {
    Segment from;
    from.vectors = vectors.slice(first, lesser(piece, vectors.count - first));
    const Pinned<char> pinned(call, from.vectors.count * bytes);
    gather_vectors(call, from, 0, int(from.vectors.count), type, pinned.get());
    wait_for(call.stream);
    call.team.for_ranges(from.vectors.count, bytes / 4.0, [&](int64_t begin, int64_t end) {
      memcpy(to + (first + begin) * bytes, pinned.get() + begin * bytes, (end - begin) * bytes);
    });
    call.team.poll();
  }
}

}  // namespace simsearch::gpu
