// Copies within the device.
#include "readers.h"
#include "steps.h"

namespace simsearch::gpu {
namespace {

__global__ void gather_sketch_kernel(Segment from, int64_t pitch, int8_t* codes, RowTerms* terms) {
  for_each_by_wave(from.count, [&](int64_t row) {
    const int64_t place = from.place(int(row));
    const Four<int>* source = reinterpret_cast<const Four<int>*>(from.codes + place * pitch);
    Four<int>* to = reinterpret_cast<Four<int>*>(codes + row * pitch);
    for (int chunk = lane(); chunk < pitch / 16; chunk += kWave) to[chunk] = source[chunk];
    if (lane() == 0) terms[row] = from.terms[place];
  });
}

__global__ void gather_vectors_kernel(Segment from, int first, int count, Type type, char* to) {
  const Rows& rows = from.vectors;
  const int size = size_of(type);
  for_each_by_wave(count, [&](int64_t i) {
    const char* source = from.vector(first + int(i));
    char* row = to + i * rows.dim * size;
    for (int j = lane(); j < rows.dim; j += kWave) {
      if (type == Type::f32) {
        reinterpret_cast<float*>(row)[j] = AnyReader::one(rows, source, j);
      } else {
        for (int b = 0; b < size; ++b) row[j * size + b] = source[j * rows.stride + b];
      }
    }
  });
}

__global__ void clear_bits_kernel(uint32_t* words, const uint32_t* places, int64_t count) {
  const int64_t i = int64_t(blockIdx.x) * kBlock + threadIdx.x;
  if (i < count) atomicAnd(words + places[i] / 32, ~(1u << places[i] % 32));
}

}  // namespace

void check_code_for_device() {
  launch(clear_bits_kernel, 1, kBlock, StreamHandle{}, static_cast<uint32_t*>(nullptr), static_cast<uint32_t*>(nullptr),
         int64_t(0));
}

void gather_sketch(Call& call, const Segment& from, int64_t pitch, int8_t* codes, RowTerms* terms) {
  launch(gather_sketch_kernel, blocks_for_waves(from.count), kBlock, call.stream, from, pitch, codes, terms);
}

void gather_vectors(Call& call, const Segment& from, int first, int count, Type type, void* to) {
  launch(gather_vectors_kernel, blocks_for_waves(count), kBlock, call.stream, from, first, count, type,
         static_cast<char*>(to));
}

void clear_bits(Call& call, uint32_t* words, const uint32_t* places, int64_t count) {
  launch(clear_bits_kernel, ceil_div(count, kBlock), kBlock, call.stream, words, places, count);
}

}  // namespace simsearch::gpu
