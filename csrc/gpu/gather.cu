// Copies that the device makes.
#include "readers.h"
#include "steps.h"

namespace simsearch::gpu {
namespace {

__global__ void gather_sketch_kernel(Segment from, DeviceSketch to) {
  for_each_by_wave(from.count, [&](int64_t row) {
    const int64_t place = from.place(int(row));
    const Four<int>* source = reinterpret_cast<const Four<int>*>(from.sketch.codes_of(place));
    Four<int>* codes = reinterpret_cast<Four<int>*>(to.codes_of(row));
    for (int chunk = lane(); chunk < to.pitch / 16; chunk += kWave) codes[chunk] = source[chunk];
    if (lane() == 0) to.terms[row] = from.sketch.terms[place];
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

// The rows are in pinned memory, where a read takes long, so each thread makes only one.
template <class Unit>
__global__ void scatter_kernel(const char* rows, const int64_t* places, int64_t count, int64_t units, char* to) {
  const int64_t i = int64_t(blockIdx.x) * kBlock + threadIdx.x;
  if (i < count * units)
    reinterpret_cast<Unit*>(to)[places[i / units] * units + i % units] = reinterpret_cast<const Unit*>(rows)[i];
}

__global__ void empty_kernel() {}

}  // namespace

void check_code_for_device() { launch(empty_kernel, 1, kBlock, StreamHandle{}); }

void gather_sketch(Call& call, const Segment& from, const DeviceSketch& to) {
  launch(gather_sketch_kernel, blocks_for_waves(from.count), kBlock, call.stream, from, to);
}

void gather_vectors(Call& call, const Segment& from, int first, int count, Type type, void* to) {
  launch(gather_vectors_kernel, blocks_for_waves(count), kBlock, call.stream, from, first, count, type,
         static_cast<char*>(to));
}

void scatter_rows(Call& call, const char* rows, const int64_t* places, int64_t count, int64_t bytes, char* to) {
  const int64_t units = bytes % 8 ? bytes : bytes / 8;
  launch(bytes % 8 ? scatter_kernel<char> : scatter_kernel<int64_t>, ceil_div(count * units, kBlock), kBlock,
         call.stream, rows, places, count, units, to);
}

}  // namespace simsearch::gpu
