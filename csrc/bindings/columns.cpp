// The columns of an index, the corpus that they make, and the work on its rows.
#include <algorithm>
#include <set>

#include "../cpu/head.h"
#include "../cpu/sketch.h"
#include "pages.h"

namespace simsearch::bindings {
namespace {

// Row i of `out` becomes that of slots[i].
void take(const Pages& from, const py::array& listed, py::array out) {
  const Slots slots = slots_of(listed);
  const Paged& view = from.view;
  char* to = static_cast<char*>(out.mutable_data());
  run_sized(1, slots.count * (2 + view.pitch / 8.0), [&](cpu::Team&) {
    for (int64_t i = 0; i < slots.count; ++i) {
      if (from.numbers) {
        reinterpret_cast<int64_t*>(to)[i] = view.number(slots[i]);
      } else {
        memcpy(to + i * view.pitch, view.at(slots[i]), view.pitch);
      }
    }
  });
}

// The reverse. Returns false if some slot has no room yet, and may then have written some of the others.
bool put(const Pages& to, const py::array& listed, const py::array& values) {
  const Slots slots = slots_of(listed);
  const char* from = data_of<char>(values);
  if (to.numbers && !to.view) return !memcmp(slots.list, from, slots.count * sizeof(int64_t));
  bool fitted = true;
  run_sized(1, slots.count * (2 + to.view.pitch / 8.0), [&](cpu::Team&) {
    for (int64_t i = 0; i < slots.count && fitted; ++i, from += to.view.pitch) {
      if (to.can_write(slots[i])) {
        memcpy(to.view.at(slots[i]), from, to.view.pitch);
      } else {
        fitted = to.numbers && to.view.number(slots[i]) == *reinterpret_cast<const int64_t*>(from);
      }
    }
  });
  return fitted;
}

bool can_write(const Pages& pages, const py::array& listed) {
  const Slots slots = slots_of(listed);
  return std::all_of(slots.list, slots.list + slots.count, [&](int64_t slot) { return pages.can_write(slot); });
}

// The numbers of the pages that these slots are in.
std::set<int64_t> touched(const Pages& pages, const py::array& listed) {
  const Slots slots = slots_of(listed);
  std::set<int64_t> numbers;
  for (int64_t i = 0, last = -1; i < slots.count; ++i) {
    if (slots[i] >> pages.view.shift != last) numbers.insert(last = slots[i] >> pages.view.shift);
  }
  return numbers;
}

// `type` is float32, or the storage type of `from`.
void convert_row(const Rows& from, Type type, char* to) {
  if (type == storage_type(from.type)) return cpu::copy_row(from, to);
  cpu::read_row(cpu::best_ops(), from, reinterpret_cast<float*>(to));
}

void put_vectors(const Pages& to, const py::array& listed, const py::array& vectors, int type, int threads) {
  const Slots places = slots_of(listed);
  const Rows from = rows_of(vectors);
  const double each = 10 + 0.5 * to.view.pitch;
  run_sized(threads, places.count * each, [&](cpu::Team& team) {
    team.for_ranges(places.count, each, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) convert_row(from.slice(i, 1), Type(type), to.view.at(places[i]));
    });
  });
}

// Fills `out` with the vectors of these slots, or of the first ones, in their storage type or in float32.
void read(const Owned<Corpus>& owned, py::handle listed, py::array out, int threads) {
  const Corpus& corpus = owned.view;
  const Rows to = rows_of(out);
  const Slots slots{data_of<int64_t>(listed), 0, to.count};
  char* data = static_cast<char*>(out.mutable_data());
  const double each = 10 + 0.5 * to.row_stride;
  run_sized(threads, corpus.unbuffered ? kInfinity : to.count * each, [&](cpu::Team& team) {
    team.for_ranges(to.count, each, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const bool in_a_pass = i + 8 < to.count && uint64_t(slots[i + 8] - slots[i]) <= 64;
        convert_row(in_a_pass ? corpus.vector(slots[i]) : corpus.lone_vector(slots[i]), to.type,
                    data + i * to.row_stride);
      }
    });
  });
}

void sketch(const Owned<Corpus>& corpus, const py::array& listed, int threads) {
  const Slots slots = slots_of(listed);
  run_sized(threads, slots.count * (30.0 + corpus.view.dim),
            [&](cpu::Team& team) { cpu::sketch_slots(corpus.view, slots, team); });
}

// (a fresh centre, the spread about it, the spread about the corpus's own)
py::tuple review_centre(const Owned<Corpus>& owned, py::handle mask, int64_t live) {
  const Corpus& corpus = owned.view;
  const Filter filter{data_of<uint32_t>(mask), live};
  std::vector<float> centre;
  double fresh = 0, present = 0;
  run_sized(1, lesser(live, cpu::kCentreSample) * 3.0 * corpus.dim, [&](cpu::Team&) {
    centre = cpu::estimate_centre(corpus, filter);
    if (!corpus.sketch) return;
    fresh = cpu::spread_about(corpus, filter, centre.data());
    present = cpu::spread_about(corpus, filter, corpus.sketch.centre);
  });
  return py::make_tuple(py::array_t<float>(centre.size(), centre.data()), fresh, present);
}

Owned<Corpus> make_corpus(int metric, int64_t count, int64_t dim, int type, py::handle borrowed, py::handle unbuffered,
                          py::handle own, py::handle locations, py::handle ids, py::handle codes, py::handle terms,
                          py::handle centre, std::tuple<float, float, float> trust) {
  Corpus view;
  view.metric = Metric(metric);
  view.count = count;
  view.dim = dim;
  view.type = Type(type);
  if (!borrowed.is_none()) view.borrowed = rows_of(py::reinterpret_borrow<py::array>(borrowed));
  view.unbuffered = data_of<char>(unbuffered);
  view.own = paged(own);
  view.locations = paged(locations);
  view.ids = paged(ids);
  view.sketch = {paged(codes), paged(terms), data_of<float>(centre)};
  view.trust = {std::get<0>(trust), std::get<1>(trust), std::get<2>(trust)};
  return {view, py::make_tuple(borrowed, unbuffered, own, locations, ids, codes, terms, centre)};
}

Owned<Head> make_head(const py::array& basis, py::handle high, py::handle low, py::handle terms, bool forced) {
  return {{paged(high), paged(low), paged(terms), data_of<float>(basis), basis.shape(1), forced,
           std::make_shared<std::array<HeadRest, 4>>()},
          py::make_tuple(basis, high, low, terms)};
}

void code_head(const Owned<Corpus>& corpus, const Owned<Head>& head, const py::array& listed, int threads) {
  const Slots slots = slots_of(listed);
  run_sized(threads, slots.count * corpus.view.dim * head.view.columns / 10.0,
            [&](cpu::Team& team) { cpu::code_head(corpus.view, head.view, slots, team); });
}

}  // namespace

void bind_columns(py::module_& module) {
  module.attr("MAX_SKETCH_DIM") = kMaxSketchDim;
  module.attr("CODE_OFFSET") = kCodeOffset;
  module.attr("CODE_OVERRUN") = kCodeOverrun;
  module.attr("TERM_BYTES") = sizeof(RowTerms);
  module.attr("HEAD_MULTIPLE") = kHeadMultiple;
  module.def("code_pitch", [](int64_t dim) { return code_pitch(dim); });
  module.def("allocate", &allocate);
  py::class_<Pages>(module, "Pages")
      .def(py::init<py::tuple, int, int64_t, bool>())
      .def_readonly("arrays", &Pages::arrays)
      .def("can_write", &can_write)
      .def("touched", &touched)
      .def("take", &take)
      .def("put", &put)
      .def("put_vectors", &put_vectors);
  py::class_<Owned<Corpus>>(module, "Corpus").def(py::init(&make_corpus));
  py::class_<Owned<Head>>(module, "Head").def(py::init(&make_head));
  module.def("code_head", &code_head);
  module.def("read", &read);
  module.def("sketch", &sketch);
  module.def("review_centre", &review_centre);
}

}  // namespace simsearch::bindings
