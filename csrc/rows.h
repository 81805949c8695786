// A view of a matrix in host or device memory, with any element type and strides.
#pragma once

#include "common.h"

namespace simsearch {

// The first five are stored as they are. The others are rounded to float32 when read.
enum class Type : int { f32, f16, bf16, i8, u8, f64, i16, u16, i32, u32, i64, u64, long_double };

SS_SHARED bool is_storable(Type type) { return type <= Type::u8; }
SS_SHARED Type storage_type(Type type) { return is_storable(type) ? type : Type::f32; }

SS_SHARED int size_of(Type type) {
  switch (type) {
    case Type::i8:
    case Type::u8:
      return 1;
    case Type::f16:
    case Type::bf16:
    case Type::i16:
    case Type::u16:
      return 2;
    case Type::f32:
    case Type::i32:
    case Type::u32:
      return 4;
    case Type::long_double:
      return 16;
    default:
      return 8;
  }
}

struct Rows {
  const char* data = nullptr;
  int64_t count = 0, dim = 0;
  int64_t row_stride = 0, stride = 0;  // in bytes
  Type type = Type::f32;
  bool swapped = false;  // the other byte order; host memory only

  SS_SHARED const char* row(int64_t i) const { return data + i * row_stride; }
  SS_SHARED bool dense() const { return !swapped && (stride == size_of(type) || dim == 1); }
  SS_SHARED bool aligned(int bytes) const { return (uintptr_t(data) | uintptr_t(row_stride)) % bytes == 0; }

  SS_SHARED Rows slice(int64_t first, int64_t rows) const {
    Rows part = *this;
    part.data = row(first);
    part.count = rows;
    return part;
  }
};

SS_SHARED Rows dense_rows(const void* data, int64_t count, int64_t dim, Type type) {
  return {static_cast<const char*>(data), count, dim, dim * size_of(type), size_of(type), type, false};
}

SS_SHARED float widen_bfloat16(uint16_t bits) { return bit_cast<float>(uint32_t(bits) << 16); }

SS_SHARED float widen_float16(uint16_t bits) {
  const uint32_t sign = uint32_t(bits & 0x8000) << 16, rest = bits & 0x7fff;
  const uint32_t magnitude = rest < 0x0400   ? bit_cast<uint32_t>(float(rest) * 0x1p-24f)
                             : rest < 0x7c00 ? (rest << 13) + (112u << 23)
                                             : (rest << 13) | 0x7f800000u;
  return bit_cast<float>(sign | magnitude);
}

// One aligned element as float32. long_double is for the host to handle.
SS_SHARED float read_element(const void* at, Type type) {
  switch (type) {
    case Type::f32:
      return *static_cast<const float*>(at);
    case Type::f16:
      return widen_float16(*static_cast<const uint16_t*>(at));
    case Type::bf16:
      return widen_bfloat16(*static_cast<const uint16_t*>(at));
    case Type::i8:
      return *static_cast<const int8_t*>(at);
    case Type::u8:
      return *static_cast<const uint8_t*>(at);
    case Type::f64:
      return float(*static_cast<const double*>(at));
    case Type::i16:
      return *static_cast<const int16_t*>(at);
    case Type::u16:
      return *static_cast<const uint16_t*>(at);
    case Type::i32:
      return float(*static_cast<const int32_t*>(at));
    case Type::u32:
      return float(*static_cast<const uint32_t*>(at));
    case Type::i64:
      return float(*static_cast<const int64_t*>(at));
    default:
      return float(*static_cast<const uint64_t*>(at));
  }
}

}  // namespace simsearch
