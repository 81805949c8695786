#include "row_ops.h"

#include <algorithm>

#include "isa.h"

namespace simsearch::cpu {
namespace {

void fetch_element(const Rows& rows, int64_t j, char* to) {
  const int size = size_of(rows.type);
  memcpy(to, rows.data + j * rows.stride, size);
  if (rows.swapped) std::reverse(to, to + size);
}

// Returns whether any element was not zero before rounding.
template <class T>
bool round_row(const Rows& rows, float* to) {
  bool any = false;
  for (int64_t j = 0; j < rows.dim; ++j) {
    T value;
    if (rows.swapped) {
      fetch_element(rows, j, reinterpret_cast<char*>(&value));
    } else {
      memcpy(&value, rows.data + j * rows.stride, sizeof value);
    }
    to[j] = float(value);
    any |= value != 0;
  }
  return any;
}

bool all_zero(const float* row, int64_t dim) {
  return std::all_of(row, row + dim, [](float x) { return x == 0; });
}

void convert_row(const RowOps& ops, const Rows& rows, float* to) {
  if (rows.type == Type::f64 && rows.dense()) {
    ops.widen(rows.data, rows.type, rows.dim, to);
    if (!all_zero(to, rows.dim)) return;  // otherwise the loop below tells whether it was zero before
  }
  if (rows.type == Type::f32) {
    round_row<float>(rows, to);
  } else if (rows.type == Type::i32) {
    round_row<int32_t>(rows, to);
  } else if (rows.type == Type::i64) {
    round_row<int64_t>(rows, to);
  } else if (rows.type == Type::f64 || rows.type == Type::long_double) {
    const bool any = rows.type == Type::f64 ? round_row<double>(rows, to) : round_row<long double>(rows, to);
    if (any && all_zero(to, rows.dim)) to[0] = NAN;
  } else {
    for (int64_t j = 0; j < rows.dim; ++j) {
      alignas(16) char element[16];
      fetch_element(rows, j, element);
      to[j] = read_element(element, rows.type);
    }
  }
}

}  // namespace

const RowOps& best_ops() {
#if defined(__x86_64__)
  static const RowOps& best = has(Isa::avx512_vnni) ? kAvx512Ops : has(Isa::avx2) ? kAvx2Ops : kPortableOps;
  return best;
#else
  return kPortableOps;
#endif
}

const float* read_row(const RowOps& ops, const Rows& rows, float* scratch) {
  if (!rows.dense() || !is_storable(rows.type)) {
    convert_row(ops, rows, scratch);
  } else if (rows.type == Type::f32 && uintptr_t(rows.data) % alignof(float) == 0) {
    return reinterpret_cast<const float*>(rows.data);
  } else {
    ops.widen(rows.data, rows.type, rows.dim, scratch);
  }
  return scratch;
}

void copy_row(const Rows& rows, char* to) {
  const int size = size_of(rows.type);
  if (is_storable(rows.type) && rows.dense()) {
    memcpy(to, rows.data, rows.dim * size);
  } else if (storage_type(rows.type) == Type::f32) {
    convert_row(best_ops(), rows, reinterpret_cast<float*>(to));
  } else {
    for (int64_t j = 0; j < rows.dim; ++j) fetch_element(rows, j, to + j * size);
  }
}

}  // namespace simsearch::cpu
