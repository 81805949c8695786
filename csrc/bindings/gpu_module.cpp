// simsearch._cuda and simsearch._hip. Python lets one call at a time use a workspace.
#include "../gpu/search.h"
#include "../gpu/transfers.h"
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

// A NumPy array, or DeviceRows.
Operand operand_of(py::handle array) {
  if (py::isinstance<py::array>(array)) return {rows_of(py::reinterpret_borrow<py::array>(array)), false};
  return {array.cast<const DeviceRows&>().rows, true};
}

const int64_t* keys_of(py::handle keys) { return keys.is_none() ? nullptr : keys.cast<const KeyMirror&>().keys(); }

// A search, but for the call that runs it. Its fields are those of Scan in simsearch/_devices/gpu.py.
class Request {
 public:
  explicit Request(const py::tuple& scan)
      : corpus_(scan[corpus].cast<const Owned<Corpus>&>().view),
        filter_{data_of<uint32_t>(scan[mask]), scan[passing].cast<int64_t>(), scan[tag].cast<uint64_t>()},
        queries_(operand_of(scan[queries])),
        kernel_(gpu::kernels()[scan[kernel].cast<int>()]) {
    if (py::isinstance<Mirror>(scan[resident])) {
      resident_ = scan[resident].cast<const Mirror&>().resident(corpus_.count);
    } else if (!scan[resident].is_none()) {
      resident_.segment.vectors = operand_of(scan[resident]).rows;
    }
    own_ = view_of<OwnFilters>(scan[own]);
    for (py::handle column : scan[own_keys]) resident_.own_keys.push_back(keys_of(column));
    groups_ = view_of<Groups>(scan[groups]);
    resident_.group_keys = keys_of(scan[group_keys]);
  }

  Search in(Call& call) const { return {call, corpus_, filter_, own_, groups_, resident_, queries_, kernel_}; }
  Metric metric() const { return corpus_.metric; }

 private:
  enum Field { corpus, resident, queries, kernel, mask, passing, tag, own, own_keys, groups, group_keys };

  const Corpus& corpus_;
  Filter filter_;
  OwnFilters own_;
  Groups groups_;
  Resident resident_;
  Operand queries_;
  const Kernel& kernel_;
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

// make_results() gives the addresses of the scores and the ids. Returns the most results that any query has.
int64_t bind_top_k(const py::tuple& place, const py::tuple& scan, int64_t k, py::handle make_results) {
  const Request request(scan);
  const auto make = [&] {
    std::pair<uintptr_t, uintptr_t> made;
    run_holding_gil([&] { made = make_results().cast<decltype(made)>(); });
    return TopK{k, reinterpret_cast<float*>(made.first), reinterpret_cast<int64_t*>(made.second)};
  };
  int64_t longest = 0;
  Place(place).run([&](Call& call) { longest = top_k(request.in(call), k, make); });
  return longest;
}

py::tuple bind_range_search(const py::tuple& place, const py::tuple& scan, double threshold, int64_t limit) {
  const Request request(scan);
  Range range = make_range(threshold, limit);
  Place(place).run([&](Call& call) { range_search(request.in(call), range); });
  return range_arrays(request.metric(), range);
}

void bind_similarity(const py::tuple& place, const py::tuple& scan, uintptr_t out) {
  const Request request(scan);
  Place(place).run([&](Call& call) { similarity(request.in(call), reinterpret_cast<float*>(out)); });
}

void bind_score_slots(const py::tuple& place, const py::tuple& scan, const py::array& slots, py::array out) {
  const Request request(scan);
  const SlotsToScore wanted = slots_to_score(slots);
  float* scores = static_cast<float*>(out.mutable_data());
  Place(place).run([&](Call& call) { score_slots(request.in(call), wanted, scores); });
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
                  [](Where place, Host corpus, const DeviceRows& vectors) {
                    return make<Mirror>(place, corpus.view, vectors.rows);
                  })
      .def("inherit",
           [](Mirror& mirror, Where place, const Mirror& earlier, bool with_sketch) {
             Place(place).run([&](Call& call) { mirror.inherit(call, earlier, with_sketch); });
           })
      .def("update", [](Mirror& mirror, Where place, Host corpus, const py::array& rewritten) {
        const Slots slots = slots_of(rewritten);
        Place(place).run([&](Call& call) { mirror.update(call, corpus.view, slots); });
      });
  py::class_<KeyMirror>(module, "KeyMirror", py::module_local())
      .def(py::init([](Where place, int64_t capacity) { return make<KeyMirror>(place, capacity); }))
      .def("update", [](KeyMirror& mirror, Where place, const Pages& keys, int64_t count, const py::array& rewritten) {
        const Slots slots = slots_of(rewritten);
        Place(place).run([&](Call& call) { mirror.update(call, keys.view, count, slots); });
      });
  module.def("download", [](Where place, const DeviceRows& vectors, int64_t first, py::array out) {
    const Rows rows = vectors.rows.slice(first, out.shape(0));
    char* to = static_cast<char*>(out.mutable_data());
    Place(place).run([&](Call& call) { download_vectors(call, rows, to); });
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
  bind_mirrors(module);
  module.attr("ARCHITECTURES") = SIMSEARCH_ARCHITECTURES;
  module.attr("MAX_ROWS") = kMaxSegmentRows;
  module.def("device_count", &device_count);
  module.def("describe", [](int device) {
    const DeviceInfo info = device_info(device);
    return py::make_tuple(info.name, info.major, info.minor);
  });
  module.def("free_memory", &free_memory);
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
