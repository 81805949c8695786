// `cuda-naive`: one thread for each query-row pair, straight from global memory. Neighbouring threads share a row, so
// the cache serves it to all of them.
#include <cuda_runtime.h>

#include "../gpu/kernels.h"
#include "../gpu/operands.h"

namespace simsearch::gpu {
namespace {

template <class Operands>
__global__ void naive_kernel(Batch batch, Segment segment, Stage stage) {
  const int64_t pair = int64_t(blockIdx.x) * kBlock + threadIdx.x;
  const int query = int(pair % batch.count), step = int(pair / batch.count);
  const int row = stage.first_row(step / kTileRows) + step % kTileRows;
  if (!segment.admits(row)) return;
  const char* x = Operands::row(segment, row);
  const Four<float>* q = Operands::query(batch, query);
  float product = 0, square = 0;
  for (int chunk = 0; chunk < Operands::chunks(batch); ++chunk) {
    const Four<float> a = q[chunk], b = Operands::load(segment, x, chunk);
    SS_UNROLL for (int i = 0; i < 4; ++i) product = fmaf(a.v[i], b.v[i], product);
    square = Operands::add_square(square, b);
  }
  const RowTerms terms = float_row_terms(batch.metric, square);
  select_floats<1, 1>(
      batch, [&](int) { return query; }, [&](int) { return row; }, [&](int) { return terms; },
      [&](int, int) { return product; });
}

}  // namespace

void naive_scan(const ScanWork& work) {
  const int64_t blocks = int64_t(work.stage.tiles) * work.batch.count * (kTileRows / kBlock);
  with_reader(work.segment.vectors, [&](auto reader) {
    launch(naive_kernel<FloatOperands<decltype(reader)>>, blocks, kBlock, work.call.stream, work.batch, work.segment,
           work.stage);
  });
}

}  // namespace simsearch::gpu
