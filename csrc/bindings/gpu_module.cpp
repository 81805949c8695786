// simsearch._cuda and simsearch._hip. Python lets one call at a time use a workspace.
#include "../gpu/search.h"
#include "shared.h"

namespace simsearch::bindings {
namespace {

using namespace gpu;

// Where a call runs: the workspace, the caller's stream if it has arrays on the device, and threads for the host.
struct Place {
  Workspace* workspace;
  std::optional<uintptr_t> stream;
  int threads;

  void run(const std::function<void(Call&)>& work) const {
    run_released(threads, [&](cpu::Team& team) {
      Call call(*workspace, stream ? reinterpret_cast<StreamHandle>(*stream) : workspace->compute, team);
      work(call);
    });
  }
};

Place place_of(const py::tuple& place) {
  return {place[0].cast<Workspace*>(), place[1].cast<std::optional<uintptr_t>>(), place[2].cast<int>()};
}

// A NumPy array, or the view that describe_dlpack gives.
Operand operand_of(py::handle array) {
  if (!py::isinstance<py::tuple>(array)) return {rows_of(py::reinterpret_borrow<py::array>(array)), false};
  const auto [address, count, dim, row_stride, stride, type] =
      array.cast<std::tuple<uintptr_t, int64_t, int64_t, int64_t, int64_t, int>>();
  return {{reinterpret_cast<const char*>(address), count, dim, row_stride, stride, Type(type), false}, true};
}

// A search, but for the call that runs it. `resident` is a Mirror, a view of device vectors, or None.
struct Request {
  Request(const OwnedCorpus& corpus, py::handle resident, py::handle queries, py::handle mask, int64_t passing,
          int kernel)
      : corpus(corpus.view), filter{data_of<uint32_t>(mask), passing}, queries(operand_of(queries)), kernel(kernel) {
    if (py::isinstance<py::tuple>(resident)) {
      segment.vectors = operand_of(resident).rows;
    } else if (!resident.is_none()) {
      segment = resident.cast<const Mirror&>().segment();
      centre = resident.cast<const Mirror&>().centre();
    }
  }

  Search in(Call& call) const { return {call, corpus, filter, segment, centre, queries, gpu::kernels()[kernel]}; }

  const Corpus& corpus;
  Filter filter;
  Operand queries;
  int kernel;
  Segment segment;
  const float* centre = nullptr;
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

// make_results() gives ((scores, their address), (ids, their address)).
py::tuple bind_top_k(const py::tuple& place, const OwnedCorpus& corpus, py::handle resident, py::handle queries,
                     py::handle mask, int64_t passing, int kernel, int64_t k, py::handle make_results) {
  const Request request(corpus, resident, queries, mask, passing, kernel);
  py::tuple made;
  const auto make = [&] {
    TopK out{k, nullptr, nullptr};
    run_holding_gil([&] {
      made = make_results();
      out.scores = reinterpret_cast<float*>(py::tuple(made[0])[1].cast<uintptr_t>());
      out.ids = reinterpret_cast<int64_t*>(py::tuple(made[1])[1].cast<uintptr_t>());
    });
    return out;
  };
  place_of(place).run([&](Call& call) { top_k(request.in(call), k, make); });
  return py::make_tuple(py::tuple(made[0])[0], py::tuple(made[1])[0]);
}

py::tuple bind_range_search(const py::tuple& place, const OwnedCorpus& corpus, py::handle resident, py::handle queries,
                            py::handle mask, int64_t passing, int kernel, double threshold, int64_t limit) {
  const Request request(corpus, resident, queries, mask, passing, kernel);
  Range range = make_range(threshold, limit);
  place_of(place).run([&](Call& call) { range_search(request.in(call), range); });
  return range_arrays(corpus.view.metric, range);
}

void bind_similarity(const py::tuple& place, const OwnedCorpus& corpus, py::handle resident, py::handle queries,
                     int kernel, uintptr_t out) {
  const Request request(corpus, resident, queries, py::none(), corpus.view.count, kernel);
  place_of(place).run([&](Call& call) { similarity(request.in(call), reinterpret_cast<float*>(out)); });
}

void bind_pair_cosines(const py::tuple& place, py::handle a, py::handle b, bool atomic, uintptr_t out) {
  const Operand x = operand_of(a), y = operand_of(b);
  place_of(place).run([&](Call& call) { pair_cosines(call, x, y, atomic, reinterpret_cast<float*>(out)); });
}

template <class... Arguments>
std::unique_ptr<Mirror> make_mirror(const py::tuple& place, Arguments&&... arguments) {
  std::unique_ptr<Mirror> mirror;
  place_of(place).run([&](Call& call) { mirror = std::make_unique<Mirror>(call, arguments...); });
  return mirror;
}

void update_mirror(Mirror& mirror, const py::tuple& place, const OwnedCorpus& corpus, const py::array& removed) {
  const int64_t* slots = data_of<int64_t>(removed);
  const int64_t count = removed.size();
  place_of(place).run([&](Call& call) { mirror.update(call, corpus.view, slots, count); });
}

void download(const py::tuple& place, py::handle vectors, py::array out) {
  const Rows rows = operand_of(vectors).rows;
  char* to = static_cast<char*>(out.mutable_data());
  place_of(place).run([&](Call& call) { download_vectors(call, rows, to); });
}

std::unique_ptr<Workspace> make_workspace(int device, int64_t scratch) {
  OnDevice on_device(device);
  check_code_for_device();
  return std::make_unique<Workspace>(device, scratch);
}

void bind(py::module_& module) {
  bind_shared(module);
  module.attr("ARCHITECTURES") = SIMSEARCH_ARCHITECTURES;
  module.attr("MAX_ROWS") = kMaxSegmentRows;
  module.def("device_count", &device_count);
  module.def("describe", [](int device) {
    const DeviceInfo info = device_info(device);
    return py::make_tuple(info.name, info.major, info.minor);
  });
  module.def("free_memory", &free_memory);
  module.def("memory_use", [] {
    MemoryUse& use = MemoryUse::instance();
    return py::make_tuple(use.now.load(), use.peak.exchange(use.now));
  });
  module.def("kernels", &list_kernels);
  py::class_<Workspace>(module, "Workspace", py::module_local()).def(py::init(&make_workspace));
  py::class_<Mirror>(module, "Mirror", py::module_local()).def("update", &update_mirror);
  module.def("mirror_host", [](const py::tuple& place, const OwnedCorpus& corpus, int64_t capacity, bool with_vectors) {
    return make_mirror(place, corpus.view, capacity, with_vectors);
  });
  module.def("mirror_device", [](const py::tuple& place, const OwnedCorpus& corpus, py::handle vectors) {
    return make_mirror(place, corpus.view, operand_of(vectors).rows);
  });
  module.def("download", &download);
  module.def("top_k", &bind_top_k);
  module.def("range_search", &bind_range_search);
  module.def("similarity", &bind_similarity);
  module.def("pair_cosines", &bind_pair_cosines);
}

}  // namespace
}  // namespace simsearch::bindings

PYBIND11_MODULE(SIMSEARCH_MODULE, module) { simsearch::bindings::bind(module); }
