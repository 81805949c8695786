// `cuda-cublas`: float32 products from cuBLAS, a batch of tiles at a time, then selection from the stored products.
// The library is loaded at run time, so nothing else needs it. Its pedantic mode rules out TF32, whatever the
// environment asks for, which the float32 bound depends on.
#include <dlfcn.h>

#include "../gpu/operands.h"
#include "../gpu/steps.h"
#include "scans.h"

namespace simsearch::gpu {
namespace {

struct Library {
  int (*create)(void**);
  int (*destroy)(void*);
  int (*set_stream)(void*, cudaStream_t);
  int (*set_math_mode)(void*, int);
  int (*sgemm)(void*, int, int, int, int, int, const float*, const float*, int, const float*, int, const float*, float*,
               int);

  static const Library* load() {
    static Library library;
    static bool loaded = false;
    if (void* file =
            loaded ? nullptr : dlopen(("libcublas.so." + std::to_string(CUDART_VERSION / 1000)).c_str(), RTLD_NOW)) {
      const auto find = [&](auto& function, const char* name) {
        return (function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(file, name))) != nullptr;
      };
      loaded = find(library.create, "cublasCreate_v2") && find(library.destroy, "cublasDestroy_v2") &&
               find(library.set_stream, "cublasSetStream_v2") && find(library.set_math_mode, "cublasSetMathMode") &&
               find(library.sgemm, "cublasSgemm_v2");
    }
    return loaded ? &library : nullptr;
  }
};

void check_cublas(int status) {
  if (status != 0) throw DeviceError("cuBLAS failed with status " + std::to_string(status));
}

void* handle_for(Call& call, const Library& library) {
  constexpr int kPedanticMath = 2;
  if (!call.workspace.library) {
    void* handle = nullptr;
    check_cublas(library.create(&handle));
    std::shared_ptr<void> owner(handle, [destroy = library.destroy, device = call.workspace.device](void* held) {
      OnDevice on_device(device, std::nothrow);
      destroy(held);
    });
    check_cublas(library.set_math_mode(handle, kPedanticMath));
    call.workspace.library = owner;
  }
  check_cublas(library.set_stream(call.workspace.library.get(), call.stream));
  return call.workspace.library.get();
}

__global__ void row_terms_kernel(Metric metric, Segment segment, int first, Rows rows, RowTerms* terms) {
  for_each_by_wave(rows.count, [&](int64_t i) {
    const float* x = reinterpret_cast<const float*>(rows.row(i));
    float square = 0;
    SS_UNROLL_BY(8) for (int j = lane(); j < rows.dim; j += kWave) square = fmaf(x[j], x[j], square);
    square = lane_sum(square);
    if (lane() == 0) terms[i] = segment.admits(first + int(i)) ? float_row_terms(metric, square) : never_survives();
  });
}

constexpr int kQueriesPerThread = 4;

__global__ void select_kernel(Batch batch, int first, int rows, const RowTerms* terms, const float* products) {
  const int across = int(ceil_div(rows, kBlock));
  const int row = blockIdx.x % across * kBlock + threadIdx.x, query = blockIdx.x / across * kQueriesPerThread;
  if (row >= rows) return;
  const RowTerms row_terms = terms[row];
  select_floats<kQueriesPerThread, 1>(
      batch, [&](int i) { return query + i; }, [&](int) { return first + row; }, [&](int) { return row_terms; },
      [&](int i, int) { return products[int64_t(lesser(query + i, batch.count - 1)) * rows + row]; });
}

}  // namespace

std::string cublas_obstacle(bool may_load) {
  const std::string extra = CUDART_VERSION < 13000 ? "cublas-cu12" : "cublas";
  return may_load && Library::load() ? "" : "cuBLAS was not found; pip install \".[" + extra + "]\"";
}

void cublas_scan(const ScanWork& work) {
  Call& call = work.call;
  const Batch& batch = work.batch;
  const Rows& vectors = work.segment.vectors;
  const Library& library = *Library::load();
  void* handle = handle_for(call, library);

  const bool in_place = vectors.type == Type::f32 && vectors.dense() && !work.segment.picks &&
                        vectors.row_stride >= 4 * vectors.dim && vectors.row_stride / 4 <= INT32_MAX;
  const int64_t floats = 4 + batch.count + (in_place ? 0 : batch.dim);
  const int begin = work.stage.begin * kTileRows;
  const int end = lesser(work.segment.count, begin + work.stage.tiles * kTileRows);
  // No sketch is made during a float32 scan, so its memory is free.
  int most = int(lesser<int64_t>(end - begin, greater<int64_t>(1, call.workspace.sketch_bytes() / (4 * floats))));
  if (most > kTileRows && most < end - begin) most -= most % kTileRows;
  RowTerms* terms = reinterpret_cast<RowTerms*>(call.workspace.sketch.reserve<float>(most * floats));
  float* products = reinterpret_cast<float*>(terms + most);
  float* widened = products + int64_t(most) * batch.count;

  for (int first = begin; first < end; first += most) {
    const int count = lesser(most, end - first);
    if (!in_place) gather_vectors(call, work.segment, first, count, Type::f32, widened);
    const Rows rows = in_place ? vectors.slice(first, count) : dense_rows(widened, count, batch.dim, Type::f32);
    launch(row_terms_kernel, blocks_for_waves(count), kBlock, call.stream, batch.metric, work.segment, first, rows,
           terms);
    constexpr int kAsIs = 0, kTransposed = 1;
    const float one = 1, zero = 0;
    check_cublas(library.sgemm(handle, kTransposed, kAsIs, count, batch.count, int(batch.dim), &one,
                               reinterpret_cast<const float*>(rows.data), int(rows.row_stride / 4), batch.scaled,
                               int(batch.pitch), &zero, products, count));
    launch(select_kernel, ceil_div(count, kBlock) * ceil_div(batch.count, kQueriesPerThread), kBlock, call.stream,
           batch, first, count, terms, products);
  }
}

}  // namespace simsearch::gpu
