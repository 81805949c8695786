// Reads a DLPack capsule without taking it over: its owner keeps the memory alive.
#pragma once

#include "shared.h"

namespace simsearch::bindings {

// DLTensor, with which the unversioned DLManagedTensor begins.
struct Tensor {
  char* data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};

// The Type's number, or -1.
inline int type_of(const Tensor& tensor) {
  enum Code { integer, unsigned_integer, floating, bfloat = 4, boolean = 6 };
  static constexpr struct {
    int code, bits;
    Type type;
  } known[] = {{floating, 32, Type::f32},
               {floating, 16, Type::f16},
               {floating, 64, Type::f64},
               {bfloat, 16, Type::bf16},
               {integer, 8, Type::i8},
               {integer, 16, Type::i16},
               {integer, 32, Type::i32},
               {integer, 64, Type::i64},
               {unsigned_integer, 8, Type::u8},
               {unsigned_integer, 16, Type::u16},
               {unsigned_integer, 32, Type::u32},
               {unsigned_integer, 64, Type::u64},
               {boolean, 8, Type::u8}};
  for (const auto& entry : known) {
    if (entry.code == tensor.code && entry.bits == tensor.bits && tensor.lanes == 1) return int(entry.type);
  }
  return -1;
}

inline const Tensor& tensor_of(py::handle capsule) {
  const Tensor* tensor = static_cast<const Tensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (!tensor) throw py::error_already_set();
  return *tensor;
}

// Of a vector or a matrix of a known type.
inline Rows rows_of(const Tensor& tensor) {
  const bool matrix = tensor.ndim == 2;
  const int64_t size = tensor.bits / 8, dim = tensor.shape[matrix];
  const int64_t stride = tensor.strides ? tensor.strides[matrix] : 1;
  const int64_t row_stride = matrix && tensor.strides ? tensor.strides[0] : dim;
  return {tensor.data + tensor.byte_offset,
          matrix ? tensor.shape[0] : 1,
          dim,
          row_stride * size,
          stride * size,
          Type(type_of(tensor)),
          false};
}

}  // namespace simsearch::bindings
