// Many callers' queries as one batch, and its results as theirs. Both keep the GIL: whoever took it would keep it for
// longer than the whole batch takes.
#include "../cpu/float_mode.h"
#include "../cpu/row_ops.h"
#include "shared.h"

namespace simsearch::bindings {
namespace {

// (float32 rows, how many each array gave, whether some array has another dimension or a bad row)
py::tuple stack_queries(const py::list& arrays, int64_t dim) {
  std::vector<Rows> all;
  py::list counts;
  int64_t total = 0;
  for (py::handle array : arrays) {
    all.push_back(rows_of(py::reinterpret_borrow<py::array>(array)));
    if (all.back().dim != dim) return py::make_tuple(py::none(), counts, true);
    counts.append(all.back().count);
    total += all.back().count;
  }
  py::array stacked = new_array<float>(2, total, dim);
  float* to = static_cast<float*>(stacked.mutable_data());
  cpu::DefaultFloatMode mode;
  const cpu::RowOps& ops = cpu::best_ops();
  bool refused = false;
  for (const Rows& rows : all) {
    for (int64_t i = 0; i < rows.count; ++i, to += dim) {
      if (const float* row = cpu::read_row(ops, rows.slice(i, 1), to); row != to) memcpy(to, row, dim * sizeof(float));
      refused |= !is_finite(ops.square(to, dim));
    }
  }
  return py::make_tuple(stacked, counts, refused);
}

template <class T>
py::array copied(const T* from, int64_t pitch, const py::array& queries, int64_t rows, int64_t width) {
  py::array array = new_array<T>(int(queries.ndim()), rows, width);
  T* to = static_cast<T*>(array.mutable_data());
  for (int64_t i = 0; i < rows; ++i) std::copy_n(from + i * pitch, width, to + i * width);
  return array;
}

// A `result_type`, which is a named tuple, for each array of queries and its k.
py::list split_results(const py::array& all_scores, const py::array& all_ids, const py::list& arrays,
                       const std::vector<int64_t>& ks, py::handle result_type) {
  const float* scores = data_of<float>(all_scores);
  const int64_t* ids = data_of<int64_t>(all_ids);
  const int64_t pitch = all_scores.shape(1);
  py::list results;
  for (size_t i = 0; i < ks.size(); ++i) {
    const py::array queries = py::reinterpret_borrow<py::array>(arrays[i]);
    const int64_t rows = queries.ndim() == 2 ? queries.shape(0) : 1;
    int64_t width = 0;
    for (int64_t row = 0; row < rows; ++row) {
      while (width < lesser(ks[i], pitch) && !std::isnan(scores[row * pitch + width])) ++width;
    }
    const py::tuple fields = py::make_tuple(
        py::make_tuple(copied(scores, pitch, queries, rows, width), copied(ids, pitch, queries, rows, width)));
    PyObject* result = PyTuple_Type.tp_new(reinterpret_cast<PyTypeObject*>(result_type.ptr()), fields.ptr(), nullptr);
    if (!result) throw py::error_already_set();
    results.append(py::reinterpret_steal<py::object>(result));
    scores += rows * pitch, ids += rows * pitch;
  }
  return results;
}

}  // namespace

void bind_batches(py::module_& module) {
  module.def("stack_queries", &stack_queries);
  module.def("split_results", &split_results);
}

}  // namespace simsearch::bindings
