#include "shared.h"

#include <pthread.h>
#include <unistd.h>

#include "../cpu/float_mode.h"
#include "../errors.h"

namespace simsearch::bindings {
namespace {

unsigned long main_thread;

Type type_of(const py::dtype& dtype) {
  const int size = int(dtype.itemsize());
  switch (dtype.kind()) {
    case 'f':
      return size == 4 ? Type::f32 : size == 2 ? Type::f16 : size == 8 ? Type::f64 : Type::long_double;
    case 'i':
      return size == 1 ? Type::i8 : size == 2 ? Type::i16 : size == 4 ? Type::i32 : Type::i64;
    case 'V':
      return Type::bf16;
    default:
      return size == 1 ? Type::u8 : size == 2 ? Type::u16 : size == 4 ? Type::u32 : Type::u64;
  }
}

void check_signals() {
  run_holding_gil([] {
    if (PyErr_CheckSignals()) throw py::error_already_set();
  });
}

// Python ends a daemon thread that asks for the GIL during shutdown by unwinding it, which would abort the process
// from inside C++. The thread sleeps instead, as it does from Python 3.14 on.
void take_gil_back(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    for (;;) pause();
  }
}

void raise(const char* name, const py::tuple& arguments) {
  PyErr_SetObject(py::module_::import("simsearch._errors").attr(name).ptr(), arguments.ptr());
}

OwnedCorpus make_corpus(int metric, int64_t count, int64_t dim, py::object base, py::object tail, py::object locations,
                        py::object ids, py::object removed, uint32_t version, py::object codes, py::object terms,
                        py::object centre, float trust) {
  Corpus view;
  view.metric = Metric(metric);
  view.count = count;
  view.dim = dim;
  if (!base.is_none()) view.base = rows_of(base);
  if (!tail.is_none()) view.tail = rows_of(tail);
  view.locations = data_of<int64_t>(locations);
  view.ids = data_of<int64_t>(ids);
  view.removed = data_of<uint32_t>(removed);
  view.version = version;
  view.codes = data_of<uint8_t>(codes);
  view.terms = data_of<RowTerms>(terms);
  view.centre = data_of<float>(centre);
  view.trust = trust;
  return {view, py::make_tuple(base, tail, locations, ids, removed, codes, terms, centre)};
}

}  // namespace

Rows rows_of(const py::array& array) {
  const py::dtype dtype = array.dtype();
  const bool matrix = array.ndim() == 2;
  return {static_cast<const char*>(array.data()),
          matrix ? array.shape(0) : 1,
          array.shape(matrix),
          matrix ? array.strides(0) : 0,
          array.strides(matrix),
          type_of(dtype),
          dtype.byteorder() == '>'};
}

void run_released(int threads, const std::function<void(cpu::Team&)>& work) {
  cpu::Team team(threads, PyThread_get_thread_ident() == main_thread ? check_signals : nullptr);
  std::exception_ptr failure;
  PyThreadState* state = PyEval_SaveThread();
  try {
    cpu::DefaultFloatMode mode;
    work(team);
  } catch (...) {
    failure = std::current_exception();
  }
  take_gil_back(state);
  if (failure) std::rethrow_exception(failure);
}

void run_holding_gil(const std::function<void()>& work) {
  take_gil_back(PyGILState_GetThisThreadState());
  struct Release {
    ~Release() { PyEval_SaveThread(); }
  } release;
  work();
}

TopKArrays::TopKArrays(const py::array& queries, int64_t k)
    : scores(queries.ndim() == 1 ? py::array_t<float>(k) : py::array_t<float>({int64_t(queries.shape(0)), k})),
      ids(queries.ndim() == 1 ? py::array_t<int64_t>(k) : py::array_t<int64_t>({int64_t(queries.shape(0)), k})) {}

Range make_range(double threshold, int64_t limit) {
  cpu::DefaultFloatMode mode;
  volatile double exact = threshold;
  volatile float rounded = float(exact);  // volatile keeps the rounding inside the mode
  return {rounded, limit, {}};
}

py::tuple range_arrays(Metric metric, Range& range) {
  py::array_t<int64_t> offsets(range.hits.size() + 1);
  int64_t* offset = offsets.mutable_data();
  offset[0] = 0;
  for (size_t i = 0; i < range.hits.size(); ++i) offset[i + 1] = offset[i] + range.hits[i].size();
  py::array_t<float> scores(offset[range.hits.size()]);
  py::array_t<int64_t> ids(scores.size());
  float* score = scores.mutable_data();
  int64_t* id = ids.mutable_data();
  run_released(1, [&](cpu::Team&) {
    for (std::vector<Hit>& hits : range.hits) {
      for (const Hit& hit : hits) *score++ = score_of(metric, hit.merit), *id++ = hit.id;
      hits = std::vector<Hit>();
    }
  });
  return py::make_tuple(offsets, scores, ids);
}

void bind_shared(py::module_& module) {
  main_thread = py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });

  py::class_<OwnedCorpus>(module, "Corpus", py::module_local()).def(py::init(&make_corpus));
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const BadRow& bad) {
      raise("BadRowError", py::make_tuple(int(bad.side), bad.row));
    } catch (const TooManyResults&) {
      raise("TooManyResultsError", py::tuple());
    } catch (const CallDeclined& error) {
      raise("CallDeclinedError", py::make_tuple(error.what()));
    } catch (const DeviceError& error) {
      raise("DeviceError", py::make_tuple(error.what()));
    }
  });
}

}  // namespace simsearch::bindings
