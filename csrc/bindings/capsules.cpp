// DLPack capsules, for Python: what one holds, and one for memory that came without.
#include "capsules.h"

namespace simsearch::bindings {
namespace {

// (its shape, its Type's number or -1, device type, device number)
py::tuple describe_dlpack(py::handle capsule) {
  const DLTensor& tensor = tensor_of(capsule);
  py::tuple shape(tensor.ndim);
  for (int i = 0; i < tensor.ndim; ++i) shape[i] = tensor.shape[i];
  return py::make_tuple(shape, type_of(tensor), int(tensor.device.device_type), tensor.device.device_id);
}

// The rest: (its address, its strides in bytes or None, type code, bits of an element)
py::tuple locate_dlpack(py::handle capsule) {
  const DLTensor& tensor = tensor_of(capsule);
  const int bits = tensor.dtype.bits * tensor.dtype.lanes;
  std::optional<std::vector<int64_t>> strides;
  if (tensor.strides) {
    strides.emplace(tensor.strides, tensor.strides + tensor.ndim);
    // This wraps, which also mends a negative stride that its producer has divided as an unsigned number.
    for (int64_t& stride : *strides) stride = int64_t(uint64_t(stride) * (bits / 8));
  }
  return py::make_tuple(uintptr_t(tensor.data) + tensor.byte_offset, strides, tensor.dtype.code, bits);
}

// For this package alone: it has no deleter, and whoever holds it must keep the memory alive.
py::capsule make_dlpack(uintptr_t address, std::vector<int64_t> shape, std::vector<int64_t> strides, uint8_t code,
                        uint8_t bits, int device_type, int device) {
  struct Made : DLManagedTensor {
    std::vector<int64_t> shape, strides;
  };
  Made* made = new Made{{}, std::move(shape), std::move(strides)};
  made->dl_tensor = {reinterpret_cast<void*>(address),
                     {DLDeviceType(device_type), device},
                     int(made->shape.size()),
                     {code, bits, 1},
                     made->shape.data(),
                     made->strides.data(),
                     0};
  return py::capsule(static_cast<DLManagedTensor*>(made), "dltensor",
                     [](void* held) { delete static_cast<Made*>(static_cast<DLManagedTensor*>(held)); });
}

}  // namespace

void bind_capsules(py::module_& module) {
  module.attr("DLPACK_VERSION") = py::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION);
  module.def("describe_dlpack", &describe_dlpack);
  module.def("locate_dlpack", &locate_dlpack);
  module.def("make_dlpack", &make_dlpack);
}

}  // namespace simsearch::bindings
