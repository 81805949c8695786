// What the CPU and GPU modules both need: views of Python's arrays, calls without the GIL, and exceptions.
// Python has checked shapes and types by the time anything here runs.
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

// A Corpus, and the arrays that it points into.
struct OwnedCorpus {
  Corpus view;
  py::tuple arrays;
};

// Runs `work` without the GIL, and lets Ctrl-C stop it.
void run_released(int threads, const std::function<void(cpu::Team&)>& work);

// From inside that, on the calling thread.
void run_holding_gil(const std::function<void()>& work);

struct TopKArrays {
  TopKArrays(const py::array& queries, int64_t k);
  TopK out() { return {scores.shape(scores.ndim() - 1), scores.mutable_data(), ids.mutable_data()}; }

  py::array_t<float> scores;
  py::array_t<int64_t> ids;
};

Range make_range(double threshold, int64_t limit);
// (offsets, scores, ids)
py::tuple range_arrays(Metric metric, Range& range);

// Adds the Corpus class and the translation of exceptions.
void bind_shared(py::module_& module);

}  // namespace simsearch::bindings
