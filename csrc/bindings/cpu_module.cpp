// simsearch._cpu
#include "../cpu/search.h"
#include "shared.h"

namespace simsearch::bindings {

void bind_storage(py::module_& module);
void bind_dlpack(py::module_& module);

namespace {

py::list kernels() {
  py::list table;
  for (const cpu::Kernel& kernel : cpu::kernels()) {
    const std::string obstacle = cpu::has(kernel.isa) ? "" : "this CPU has no " + cpu::name_of(kernel.isa);
    table.append(py::make_tuple(kernel.name, kernel.sketch != nullptr, obstacle));
  }
  return table;
}

// (few, panel, few_rows) of the scan that this kernel is named for; see Scanner.
py::tuple grouping(int kernel) {
  const cpu::Kernel& entry = cpu::kernels().at(kernel);
  const cpu::Scanner& scanner = entry.sketch ? *entry.sketch : *entry.floats;
  return py::make_tuple(scanner.few, scanner.panel, scanner.few_rows);
}

py::tuple top_k(const OwnedCorpus& corpus, const py::array& queries, py::handle mask, int64_t passing, int kernel,
                int threads, int64_t k) {
  const Filter filter{data_of<uint32_t>(mask), passing};
  const Rows rows = rows_of(queries);
  TopKArrays arrays(queries, k);
  const TopK out = arrays.out();
  run_released(threads,
               [&](cpu::Team& team) { cpu::top_k({corpus.view, filter, rows, cpu::kernels()[kernel], team}, out); });
  return py::make_tuple(arrays.scores, arrays.ids);
}

py::tuple range_search(const OwnedCorpus& corpus, const py::array& queries, py::handle mask, int64_t passing,
                       int kernel, int threads, double threshold, int64_t limit) {
  const Filter filter{data_of<uint32_t>(mask), passing};
  const Rows rows = rows_of(queries);
  Range range = make_range(threshold, limit);
  run_released(threads, [&](cpu::Team& team) {
    cpu::range_search({corpus.view, filter, rows, cpu::kernels()[kernel], team}, range);
  });
  return range_arrays(corpus.view.metric, range);
}

void similarity(const OwnedCorpus& corpus, const py::array& queries, int kernel, int threads, uintptr_t out) {
  const Rows rows = rows_of(queries);
  run_released(threads, [&](cpu::Team& team) {
    cpu::similarity({corpus.view, {}, rows, cpu::kernels()[kernel], team}, reinterpret_cast<float*>(out));
  });
}

void pair_cosines(const py::array& a, const py::array& b, int kernel, int threads, py::array out) {
  const Rows x = rows_of(a), y = rows_of(b);
  float* scores = static_cast<float*>(out.mutable_data());
  run_released(threads, [&](cpu::Team& team) { cpu::pair_cosines(x, y, cpu::kernels()[kernel], team, scores); });
}

}  // namespace
}  // namespace simsearch::bindings

PYBIND11_MODULE(_cpu, module) {
  using namespace simsearch::bindings;
  bind_shared(module);
  bind_storage(module);
  bind_dlpack(module);
  module.def("instruction_sets", &simsearch::cpu::instruction_sets);
  module.def("kernels", &kernels);
  module.def("grouping", &grouping);
  module.def("top_k", &top_k);
  module.def("range_search", &range_search);
  module.def("similarity", &similarity);
  module.def("pair_cosines", &pair_cosines);
}
