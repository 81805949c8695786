// Reads a DLPack capsule without taking it over: its owner keeps the memory alive.
#pragma once

#include "../third_party/dlpack/dlpack.h"
#include "shared.h"

namespace simsearch::bindings {

// The Type's number, or -1.
inline int type_of(const DLTensor& tensor) {
  static constexpr struct {
    int code, bits;
    Type type;
  } known[] = {{kDLFloat, 32, Type::f32},   {kDLFloat, 16, Type::f16}, {kDLFloat, 64, Type::f64},
               {kDLBfloat, 16, Type::bf16}, {kDLInt, 8, Type::i8},     {kDLInt, 16, Type::i16},
               {kDLInt, 32, Type::i32},     {kDLInt, 64, Type::i64},   {kDLUInt, 8, Type::u8},
               {kDLUInt, 16, Type::u16},    {kDLUInt, 32, Type::u32},  {kDLUInt, 64, Type::u64},
               {kDLBool, 8, Type::u8}};
  const DLDataType dtype = tensor.dtype;
  for (const auto& entry : known) {
    if (entry.code == dtype.code && entry.bits == dtype.bits && dtype.lanes == 1) return int(entry.type);
  }
  return -1;
}

// Nothing is ever written, so a read-only one is as good as any.
inline const DLTensor& tensor_of(py::handle capsule) {
  const auto held = [&](const char* name) {
    return PyCapsule_IsValid(capsule.ptr(), name) ? PyCapsule_GetPointer(capsule.ptr(), name) : nullptr;
  };
  if (const auto* plain = static_cast<DLManagedTensor*>(held("dltensor"))) return plain->dl_tensor;
  const auto* versioned = static_cast<DLManagedTensorVersioned*>(held("dltensor_versioned"));
  if (!versioned)
    throw py::type_error("__dlpack__ must give an unused DLPack capsule, but gave " + std::string(py::repr(capsule)));
  if (versioned->version.major != DLPACK_MAJOR_VERSION) {
    throw py::buffer_error("an array came as DLPack " + std::to_string(versioned->version.major) +
                           ", but only version " + std::to_string(DLPACK_MAJOR_VERSION) + " is read");
  }
  return versioned->dl_tensor;
}

// Of a vector or a matrix of a known type.
inline Rows rows_of(const DLTensor& tensor) {
  const bool matrix = tensor.ndim == 2;
  const int64_t size = tensor.dtype.bits / 8, dim = tensor.shape[matrix];
  const int64_t stride = tensor.strides ? tensor.strides[matrix] : 1;
  const int64_t row_stride = matrix && tensor.strides ? tensor.strides[0] : dim;
  return {static_cast<const char*>(tensor.data) + tensor.byte_offset,
          matrix ? tensor.shape[0] : 1,
          dim,
          row_stride * size,
          stride * size,
          Type(type_of(tensor)),
          false};
}

}  // namespace simsearch::bindings
