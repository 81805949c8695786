// The parts of simsearch._cpu that an index is built and changed with.
#include "../cpu/buffer.h"
#include "../cpu/id_table.h"
#include "../cpu/sketch.h"
#include "shared.h"

namespace simsearch::bindings {
namespace {

void sketch(const OwnedCorpus& corpus, int64_t first, py::array codes, py::array terms, int threads) {
  uint8_t* to_codes = static_cast<uint8_t*>(codes.mutable_data());
  RowTerms* to_terms = static_cast<RowTerms*>(terms.mutable_data());
  run_released(threads, [&](cpu::Team& team) { cpu::sketch_slots(corpus.view, first, to_codes, to_terms, team); });
}

// (a fresh centre, the spread about it, the spread about the corpus's own)
py::tuple review_centre(const OwnedCorpus& corpus, int64_t live) {
  std::vector<float> centre;
  double fresh = 0, present = 0;
  run_released(1, [&](cpu::Team&) {
    centre = cpu::estimate_centre(corpus.view, {nullptr, live});
    if (!corpus.view.centre) return;
    fresh = cpu::spread_about(corpus.view, {nullptr, live}, centre.data());
    present = cpu::spread_about(corpus.view, {nullptr, live}, corpus.view.centre);
  });
  return py::make_tuple(py::array_t<float>(centre.size(), centre.data()), fresh, present);
}

// Fills `out` with the vectors of these slots, or of the first ones, in their storage type or in float32.
void read(const OwnedCorpus& corpus, py::handle slots, py::array out, int threads) {
  const int64_t* listed = data_of<int64_t>(slots);
  const Rows to = rows_of(out);
  char* data = static_cast<char*>(out.mutable_data());
  run_released(threads, [&](cpu::Team& team) {
    team.for_ranges(to.count, 10 + 0.5 * to.row_stride, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Rows from = corpus.view.vector(listed ? listed[i] : i);
        char* row = data + i * to.row_stride;
        if (to.type == storage_type(from.type)) {
          cpu::copy_row(from, row);
        } else {
          cpu::read_row(cpu::best_ops(), from, reinterpret_cast<float*>(row));
        }
      }
    });
  });
}

// Sets these entries of a contiguous bool array. Slots outside it are ignored.
void mark(py::array mask, const py::array& slots, bool value) {
  bool* entries = static_cast<bool*>(mask.mutable_data());
  const uint64_t* slot = data_of<uint64_t>(slots);
  const uint64_t size = mask.size();
  for (const uint64_t* end = slot + slots.size(); slot < end; ++slot) {
    if (const uint64_t at = *slot; at < size) entries[at] = value;
  }
}

// (the bits of a contiguous bool array, how many are set)
py::tuple pack(const py::array& mask) {
  py::array_t<uint32_t> words(ceil_div(mask.size(), 32));
  const int64_t passing = pack_mask(data_of<uint8_t>(mask), mask.size(), words.mutable_data());
  return py::make_tuple(words, passing);
}

cpu::IdTable table_of(py::array& table, const py::array& ids) {
  return {static_cast<int64_t*>(table.mutable_data()), table.size(), data_of<int64_t>(ids)};
}

void insert_ids(py::array table, const py::array& ids, int64_t first, int64_t end) {
  cpu::IdTable slots = table_of(table, ids);
  for (int64_t slot = first; slot < end; ++slot) slots.insert(slot);
}

py::array_t<int64_t> find_ids(py::array table, const py::array& ids, const py::array& wanted) {
  const cpu::IdTable slots = table_of(table, ids);
  py::array_t<int64_t> found(wanted.size());
  const int64_t* id = data_of<int64_t>(wanted);
  int64_t* slot = found.mutable_data();
  for (int64_t i = 0, count = wanted.size(); i < count; ++i) slot[i] = slots.find(id[i]);
  return found;
}

}  // namespace

void bind_storage(py::module_& module) {
  module.attr("MAX_SKETCH_DIM") = kMaxSketchDim;
  module.attr("CODE_OVERRUN") = kCodeOverrun;
  module.def("code_pitch", [](int64_t dim) { return code_pitch(dim); });
  module.def("sketch", &sketch);
  module.def("review_centre", &review_centre);
  module.def("read", &read);
  module.def("mark", &mark);
  module.def("pack_mask", &pack);
  module.def("insert_ids", &insert_ids);
  module.def("find_ids", &find_ids);
}

}  // namespace simsearch::bindings
