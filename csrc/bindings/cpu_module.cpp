// simsearch._cpu
#include "../cpu/search.h"
#include "shared.h"

namespace simsearch::bindings {

void bind_columns(py::module_& module);
void bind_slots(py::module_& module);
void bind_batches(py::module_& module);
void bind_transaction(py::module_& module);
void bind_capsules(py::module_& module);

namespace {

// (name, whether it scans a sketch, obstacle, whether it has yet to be asked for)
py::list kernels(bool may_ask) {
  py::list table;
  for (const cpu::Kernel& kernel : cpu::kernels()) {
    table.append(py::make_tuple(kernel.name, kernel.sketch != nullptr, cpu::obstacle(kernel.isa, may_ask),
                                !may_ask && kernel.isa == cpu::Isa::amx_int8));
  }
  return table;
}

// (few, panel, few_rows) of the scan that this kernel is named for; see Scanner.
py::tuple grouping(int kernel) {
  const cpu::Kernel& entry = cpu::kernels().at(kernel);
  const cpu::Scanner& scanner = entry.sketch ? *entry.sketch : *entry.floats;
  return py::make_tuple(scanner.few, scanner.panel, scanner.few_rows);
}

// (scores, ids, the most results that any query has)
py::tuple top_k(const Owned<Corpus>& corpus, const py::array& queries, py::handle mask, int64_t passing, py::handle own,
                int kernel, bool any_scan, int threads, int64_t k, py::handle groups, py::handle head) {
  const Filter filter{data_of<uint32_t>(mask), passing};
  const OwnFilters own_filters = view_of<OwnFilters>(own);
  const Rows rows = rows_of(queries);
  const Groups by_group = view_of<Groups>(groups);
  const Head its_head = view_of<Head>(head);
  const int dimensions = int(queries.ndim());
  py::array scores = new_array<float>(dimensions, rows.count, k), ids = new_array<int64_t>(dimensions, rows.count, k);
  const TopK out{k, static_cast<float*>(scores.mutable_data()), static_cast<int64_t*>(ids.mutable_data())};
  int64_t longest = 0;
  const auto search = [&](cpu::Team& team) {
    longest = cpu::top_k(
        {corpus.view, filter, rows, cpu::kernels()[kernel], team, own_filters, by_group, its_head, any_scan}, out);
  };
  run_released(threads, std::cref(search));
  return py::make_tuple(scores, ids, longest);
}

py::tuple range_search(const Owned<Corpus>& corpus, const py::array& queries, py::handle mask, int64_t passing,
                       py::handle own, int kernel, int threads, double threshold, int64_t limit, py::handle head) {
  const Filter filter{data_of<uint32_t>(mask), passing};
  const OwnFilters own_filters = view_of<OwnFilters>(own);
  const Rows rows = rows_of(queries);
  const Head its_head = view_of<Head>(head);
  Range range = make_range(threshold, limit);
  run_released(threads, [&](cpu::Team& team) {
    cpu::range_search({corpus.view, filter, rows, cpu::kernels()[kernel], team, own_filters, {}, its_head}, range);
  });
  return range_arrays(corpus.view.metric, range);
}

void similarity(const Owned<Corpus>& corpus, const py::array& queries, int kernel, int threads, py::array out) {
  const Rows rows = rows_of(queries);
  float* scores = static_cast<float*>(out.mutable_data());
  run_released(threads, [&](cpu::Team& team) {
    cpu::similarity({corpus.view, {}, rows, cpu::kernels()[kernel], team}, scores);
  });
}

void score_slots(const Owned<Corpus>& corpus, const py::array& queries, const py::array& slots, int kernel, int threads,
                 py::array out) {
  const Rows rows = rows_of(queries);
  const SlotsToScore wanted = slots_to_score(slots);
  float* scores = static_cast<float*>(out.mutable_data());
  run_released(threads, [&](cpu::Team& team) {
    cpu::score_slots({corpus.view, {}, rows, cpu::kernels()[kernel], team}, wanted, scores);
  });
}

py::array pair_cosines(const py::array& a, const py::array& b, int kernel, int threads) {
  const Rows x = rows_of(a), y = rows_of(b);
  py::array out = new_array<float>(int(a.ndim()) - 1, 1, x.count);
  float* scores = static_cast<float*>(out.mutable_data());
  const auto work = [&](cpu::Team& team) { cpu::pair_cosines(x, y, cpu::kernels()[kernel], team, scores); };
  run_sized(threads, 2.0 * x.count * (x.dim + 32), std::cref(work));
  return out;
}

}  // namespace
}  // namespace simsearch::bindings

PYBIND11_MODULE(_cpu, module) {
  using namespace simsearch::bindings;
  bind_shared();
  bind_columns(module);
  bind_slots(module);
  bind_batches(module);
  bind_transaction(module);
  bind_capsules(module);
  module.def("instruction_sets", &simsearch::cpu::instruction_sets);
  module.def("kernels", &kernels);
  module.def("grouping", &grouping);
  module.def("top_k", &top_k);
  module.def("range_search", &range_search);
  module.def("similarity", &similarity);
  module.def("score_slots", &score_slots);
  module.def("pair_cosines", &pair_cosines);
}
