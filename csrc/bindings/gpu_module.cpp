// simsearch._cuda and simsearch._hip. Python lets one call at a time use a workspace.
#include "../gpu/search.h"
#include "../gpu/transfers.h"
#include "capsules.h"
#include "pages.h"

namespace simsearch::bindings {
namespace {

using namespace gpu;

// Where a call runs: the workspace, the caller's stream if it has arrays on the device, and threads for the host.
struct Place {
  explicit Place(const py::tuple& place)
      : workspace(place[0].cast<Workspace*>()),
        stream(place[1].cast<std::optional<uintptr_t>>()),
        threads(place[2].cast<int>()) {}

  void run(const std::function<void(Call&)>& work) const {
    run_released(threads, [&](cpu::Team& team) {
      Call call(*workspace, stream ? reinterpret_cast<StreamHandle>(*stream) : workspace->compute, team);
      work(call);
    });
  }

  Workspace* workspace;
  std::optional<uintptr_t> stream;
  int threads;
};

// Of a DeviceArray; see simsearch/_inputs/arrays.py.
Rows device_rows(py::handle array) { return rows_of(tensor_of(array.attr("capsule"))); }

// That, or a NumPy array.
Operand operand_of(py::handle array) {
  if (py::isinstance<py::array>(array)) return {rows_of(py::reinterpret_borrow<py::array>(array)), false};
  return {device_rows(array), true};
}

const int64_t* keys_of(py::handle keys) { return keys.is_none() ? nullptr : keys.cast<const KeyMirror&>().keys(); }

// A search, from the tuple that Gpu._search makes of the named tuples in simsearch/_devices/interface.py.
class Request {
 public:
  explicit Request(const py::tuple& scan)
      : place(py::tuple(scan[0])),
        queries(py::object(scan[3])),
        operand(operand_of(queries)),
        kernel_(gpu::kernels()[scan[4].cast<int>()]),
        any_scan_(scan[6].cast<bool>()) {
    read_resident(scan[1]);
    read_selection(scan[2]);
    if (!scan[5].is_none()) resident_.head = &scan[5].cast<const HeadMirror&>();
  }

  void run(const std::function<void(const Search&)>& work) const {
    place.run(
        [&](Call& call) { work({call, *corpus_, filter_, own_, groups_, resident_, operand, kernel_, any_scan_}); });
  }
  Metric metric() const { return corpus_->metric; }

  const Place place;
  const py::handle queries;
  const Operand operand;

 private:
  void read_resident(const py::tuple& resident) {
    enum { corpus, rows, has_vectors, own_keys, group_keys };
    corpus_ = &resident[corpus].cast<const Owned<Corpus>&>().view;
    if (py::isinstance<Mirror>(resident[rows])) {
      resident_ = resident[rows].cast<const Mirror&>().resident(corpus_->count);
    } else if (!resident[rows].is_none()) {
      resident_.segment.vectors = device_rows(resident[rows]);
    }
    for (py::handle column : py::tuple(resident[own_keys])) resident_.own_keys.push_back(keys_of(column));
    resident_.group_keys = keys_of(resident[group_keys]);
  }

  void read_selection(const py::tuple& selection) {
    enum { mask, passing, tag, own, grouping };
    filter_ = {data_of<uint32_t>(selection[mask]), selection[passing].cast<int64_t>(), selection[tag].cast<uint64_t>()};
    if (!selection[own].is_none()) own_ = view_of<OwnFilters>(py::tuple(selection[own])[0]);
    if (!selection[grouping].is_none()) groups_ = view_of<Groups>(py::tuple(selection[grouping])[0]);
  }

  const Kernel& kernel_;
  bool any_scan_;
  const Corpus* corpus_;
  Resident resident_;
  Filter filter_;
  OwnFilters own_;
  Groups groups_;
};

py::list list_kernels(int device, bool may_load) {
  OnDevice on_device(device);
  py::list table;
  for (const Kernel& kernel : gpu::kernels()) {
    table.append(
        py::make_tuple(kernel.name, kernel.sketch != nullptr, kernel.obstacle ? kernel.obstacle(may_load) : ""));
  }
  return table;
}

// (scores, ids, the most results that any query has). Making arrays on the device is slow, so it waits until the scan
// is under way.
py::tuple bind_top_k(const py::tuple& scan, int64_t k) {
  const Request request(scan);
  py::object scores, ids;
  TopK out{k, nullptr, nullptr};
  if (!request.operand.on_device) {
    const int dimensions = int(py::reinterpret_borrow<py::array>(request.queries).ndim());
    scores = new_array<float>(dimensions, request.operand.rows.count, k);
    ids = new_array<int64_t>(dimensions, request.operand.rows.count, k);
    out = {k, const_cast<float*>(data_of<float>(scores)), const_cast<int64_t*>(data_of<int64_t>(ids))};
  }
  const auto make_on_device = [&] {
    const py::tuple made = request.queries.attr("new_results")(k);
    scores = made[0], ids = made[2];
    out = {k, reinterpret_cast<float*>(made[1].cast<uintptr_t>()),
           reinterpret_cast<int64_t*>(made[3].cast<uintptr_t>())};
  };
  const auto results = [&] {
    if (!ids) run_holding_gil(std::cref(make_on_device));
    return out;
  };
  int64_t longest = 0;
  request.run([&](const Search& search) { longest = top_k(search, k, std::cref(results)); });
  return py::make_tuple(scores, ids, longest);
}

py::tuple bind_range_search(const py::tuple& scan, double threshold, int64_t limit) {
  const Request request(scan);
  Range range = make_range(threshold, limit);
  request.run([&](const Search& search) { range_search(search, range); });
  return range_arrays(request.metric(), range);
}

void bind_similarity(const py::tuple& scan, uintptr_t out) {
  Request(scan).run([&](const Search& search) { similarity(search, reinterpret_cast<float*>(out)); });
}

void bind_score_slots(const py::tuple& scan, const py::array& slots, py::array out) {
  const SlotsToScore wanted = slots_to_score(slots);
  float* scores = static_cast<float*>(out.mutable_data());
  Request(scan).run([&](const Search& search) { score_slots(search, wanted, scores); });
}

void bind_pair_cosines(const py::tuple& place, py::handle a, py::handle b, bool atomic, uintptr_t out) {
  const Operand x = operand_of(a), y = operand_of(b);
  Place(place).run([&](Call& call) { pair_cosines(call, x, y, atomic, reinterpret_cast<float*>(out)); });
}

template <class Made, class... Arguments>
std::unique_ptr<Made> make(const py::tuple& place, const Arguments&... arguments) {
  std::unique_ptr<Made> made;
  Place(place).run([&](Call& call) { made = std::make_unique<Made>(call, arguments...); });
  return made;
}

void bind_mirrors(py::module_& module) {
  using Host = const Owned<Corpus>&;
  using Where = const py::tuple&;
  py::class_<Mirror>(module, "Mirror", py::module_local())
      .def(py::init([](Where place, Host corpus, int64_t capacity, bool with_vectors) {
        return make<Mirror>(place, corpus.view, capacity, with_vectors);
      }))
      .def_static("of_device_rows",
                  [](Where place, Host corpus, py::handle vectors) {
                    return make<Mirror>(place, corpus.view, device_rows(vectors));
                  })
      .def("inherit",
           [](Mirror& mirror, Where place, const Mirror& earlier, bool with_sketch) {
             Place(place).run([&](Call& call) { mirror.inherit(call, earlier, with_sketch); });
           })
      .def("update",
           [](Mirror& mirror, Where place, Host corpus, const py::array& rewritten) {
             const Slots slots = slots_of(rewritten);
             Place(place).run([&](Call& call) { mirror.update(call, corpus.view, slots); });
           })
      .def("read_sketch",
           [](const Mirror& mirror, Where place, const py::array& listed, py::array codes, py::array terms) {
             const Slots slots = slots_of(listed);
             const DeviceSketch to{static_cast<int8_t*>(codes.mutable_data()),
                                   static_cast<RowTerms*>(terms.mutable_data()), codes.shape(1)};
             Place(place).run([&](Call& call) { mirror.read_sketch(call, slots, to); });
           });
  py::class_<HeadMirror>(module, "HeadMirror", py::module_local())
      .def(py::init([](Where place, const py::array& basis, bool whole, int64_t capacity, bool forced) {
        return make<HeadMirror>(place, data_of<float>(basis), basis.shape(0), int(basis.shape(1)), whole, capacity,
                                forced);
      }))
      .def("code", [](HeadMirror& head, Where place, Host corpus, const Mirror& mirror, const py::array& listed) {
        const Slots slots = slots_of(listed);
        Place(place).run([&](Call& call) { head.code(call, corpus.view, mirror, slots); });
      });
  py::class_<KeyMirror>(module, "KeyMirror", py::module_local())
      .def(py::init([](Where place, int64_t capacity) { return make<KeyMirror>(place, capacity); }))
      .def("update", [](KeyMirror& mirror, Where place, const Pages& keys, int64_t count, const py::array& rewritten) {
        const Slots slots = slots_of(rewritten);
        Place(place).run([&](Call& call) { mirror.update(call, keys.view, count, slots); });
      });
  module.def("download", [](Where place, py::handle vectors, int64_t first, py::array out) {
    const Rows rows = device_rows(vectors).slice(first, out.shape(0));
    char* to = static_cast<char*>(out.mutable_data());
    Place(place).run([&](Call& call) { download_vectors(call, rows, to); });
  });
}

void bind_devices(py::module_& module) {
  module.def("device_count", &device_count);
  module.def("describe", [](int device) {  // the fields of Card, in simsearch/_devices/card.py
    const DeviceInfo& info = device_info(device);
    return py::make_tuple(info.name, info.major, info.minor, info.multiprocessors, info.clock, info.memory_clock,
                          info.bus_bits, info.float64_ratio, info.architecture, info.pci_address);
  });
  module.def("free_memory", &free_memory);
  module.def("locate", [](uintptr_t address, uintptr_t stream) {
    int device = 0;
    run_released(1, [&](cpu::Team&) { device = locate_when_written(reinterpret_cast<void*>(address), stream); });
    return device;
  });
  module.def("fetch", [](int device, uintptr_t address, int64_t pitch, py::array out) {
    const int64_t lines = out.shape(0), bytes = out.shape(1);
    void* to = out.mutable_data();
    run_released(1,
                 [&](cpu::Team&) { fetch_lines(device, reinterpret_cast<void*>(address), pitch, bytes, lines, to); });
  });
}

std::unique_ptr<Workspace> make_workspace(int device, int64_t scratch, bool urgent) {
  OnDevice on_device(device);
  check_code_for_device();
  return std::make_unique<Workspace>(device, scratch, urgent);
}

// For the tests.
py::dict counters() {
  Counters& all = Counters::instance();
  return py::dict(py::arg("held") = all.held.load(), py::arg("peak") = all.peak.exchange(all.held),
                  py::arg("sent") = all.sent.load(), py::arg("retries") = all.retries.load());
}

void bind(py::module_& module) {
  bind_shared();
  bind_devices(module);
  bind_mirrors(module);
  module.attr("ARCHITECTURES") = SIMSEARCH_ARCHITECTURES;
  module.attr("MAX_ROWS") = kMaxSegmentRows;
  module.def("counters", &counters);
  module.def("kernels", &list_kernels);
  py::class_<Workspace>(module, "Workspace", py::module_local()).def(py::init(&make_workspace));
  module.def("top_k", &bind_top_k);
  module.def("range_search", &bind_range_search);
  module.def("similarity", &bind_similarity);
  module.def("score_slots", &bind_score_slots);
  module.def("pair_cosines", &bind_pair_cosines);
}

}  // namespace
}  // namespace simsearch::bindings

PYBIND11_MODULE(SIMSEARCH_MODULE, module) { simsearch::bindings::bind(module); }
