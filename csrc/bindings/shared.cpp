#include "shared.h"

#include "../cpu/float_mode.h"
#include "../errors.h"
#include "../system.h"

namespace simsearch::bindings {
namespace {

constexpr double kLongestHold = 100e3;  // nanoseconds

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
    os::sleep_for_ever();
  }
}

void raise(const char* name, const py::tuple& arguments) {
  PyErr_SetObject(py::module_::import("simsearch._errors").attr(name).ptr(), arguments.ptr());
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

void run_sized(int threads, double nanoseconds, const std::function<void(cpu::Team&)>& work) {
  if (nanoseconds > kLongestHold) return run_released(threads, work);
  cpu::Team alone(1);
  cpu::DefaultFloatMode mode;
  work(alone);
}

void run_holding_gil(const std::function<void()>& work) {
  take_gil_back(PyGILState_GetThisThreadState());
  struct Release {
    ~Release() { PyEval_SaveThread(); }
  } release;
  work();
}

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
  run_sized(1, 2.0 * scores.size(), [&](cpu::Team&) {
    for (std::vector<Hit>& hits : range.hits) {
      for (const Hit& hit : hits) *score++ = score_of(metric, hit.merit), *id++ = hit.id;
      hits = std::vector<Hit>();
    }
  });
  return py::make_tuple(offsets, scores, ids);
}

void bind_shared() {
  main_thread = py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  os::after_fork([] { main_thread = PyThread_get_thread_ident(); });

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
