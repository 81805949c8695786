// What the CPU and GPU modules both need: views of Python's arrays, calls without the GIL, and exceptions.
// Python has checked shapes and types by the time anything here runs. Only simsearch._cpu defines the classes.
// Those that the GPU modules read are not module_local, which would cost them a microsecond each time.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <functional>

#include "../corpus.h"
#include "../cpu/threads.h"

namespace simsearch::bindings {

namespace py = pybind11;

// A 1-D array is one row.
Rows rows_of(const py::array& array);

// Of a contiguous array, or null for None.
template <class T>
const T* data_of(py::handle array) {
  return array.is_none() ? nullptr : static_cast<const T*>(py::reinterpret_borrow<py::array>(array).data());
}

// A matrix, or with one dimension a single row. pybind11's own constructor takes a twentieth of a small search's time.
template <class T>
py::array new_array(int dimensions, int64_t rows, int64_t width) {
  const auto& numpy = py::detail::npy_api::get();
  const Py_intptr_t shape[] = {rows, width};
  PyObject* array = numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, py::dtype::of<T>().release().ptr(), dimensions,
                                                shape + 2 - dimensions, nullptr, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(array);
}

inline Slots slots_of(const py::array& slots) { return {data_of<int64_t>(slots), 0, slots.size()}; }

// From one row of slots for all queries, or a matrix with a row for each.
inline SlotsToScore slots_to_score(const py::array& slots) {
  const int64_t each = slots.shape(slots.ndim() - 1);
  return {data_of<int64_t>(slots), each, slots.ndim() == 2 ? each : 0};
}

// A view, and the Python objects that it points into.
template <class View>
struct Owned {
  View view;
  py::object owners;
};

// Of an Owned, or of None, which pybind11 is slow to take for a pointer.
template <class View>
View view_of(py::handle owned) {
  return owned.is_none() ? View{} : owned.cast<const Owned<View>&>().view;
}

// Runs `work` without the GIL, and lets Ctrl-C stop it.
void run_released(int threads, const std::function<void(cpu::Team&)>& work);

// The same, unless the work is so short that getting the GIL back from a busy thread would take far longer.
void run_sized(int threads, double nanoseconds, const std::function<void(cpu::Team&)>& work);

// From inside `run_released`, on the calling thread.
void run_holding_gil(const std::function<void()>& work);

Range make_range(double threshold, int64_t limit);
// (offsets, scores, ids)
py::tuple range_arrays(Metric metric, Range& range);

// Adds the translation of exceptions.
void bind_shared();

}  // namespace simsearch::bindings
