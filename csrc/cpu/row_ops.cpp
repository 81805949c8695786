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

template <class T>
T element_of(const Rows& rows, int64_t j) {
  T value;
  if (rows.swapped) {
    fetch_element(rows, j, reinterpret_cast<char*>(&value));
  } else {
    memcpy(&value, rows.data + j * rows.stride, sizeof value);
  }
  return value;
}

template <class T>
void round_row(const Rows& rows, float* to) {
  for (int64_t j = 0; j < rows.dim; ++j) to[j] = float(element_of<T>(rows, j));
}

template <class T>
bool is_zero(const Rows& rows) {
  bool zero = true;
  for (int64_t j = 0; j < rows.dim; ++j) zero &= element_of<T>(rows, j) == 0;
  return zero;
}

// Looks at no more than it must, in runs that the compiler can vectorise.
template <class Word>
bool has_only_sign_bits(const void* row, int64_t dim) {
  for (int64_t first = 0, end = 1; first < dim; first = end, end = lesser(dim, 32 * end)) {
    Word all = 0, word;
    for (int64_t j = first; j < end; ++j)
      memcpy(&word, static_cast<const char*>(row) + j * sizeof word, sizeof word), all |= word;
    if (Word(all << 1)) return false;
  }
  return true;
}

void convert_row(const RowOps& ops, const Rows& rows, float* to) {
  if (rows.type == Type::f64 && rows.dense()) {
    ops.widen(rows.data, rows.type, rows.dim, to);
  } else if (rows.type == Type::f32) {
    round_row<float>(rows, to);
  } else if (rows.type == Type::i32) {
    round_row<int32_t>(rows, to);
  } else if (rows.type == Type::i64) {
    round_row<int64_t>(rows, to);
  } else if (rows.type == Type::f64) {
    round_row<double>(rows, to);
  } else if (rows.type == Type::long_double) {
    round_row<long double>(rows, to);
  } else {
    for (int64_t j = 0; j < rows.dim; ++j) {
      alignas(16) char element[16];
      fetch_element(rows, j, element);
      to[j] = read_element(element, rows.type);
    }
  }
  mark_if_vanished(rows, to);
}

}  // namespace

void mark_if_vanished(const Rows& rows, float* rounded) {
  if ((rows.type != Type::f64 && rows.type != Type::long_double) || !has_only_sign_bits<uint32_t>(rounded, rows.dim))
    return;
  const bool zero = rows.type == Type::long_double ? is_zero<long double>(rows)
                    : rows.dense()                 ? has_only_sign_bits<uint64_t>(rows.data, rows.dim)
                                                   : is_zero<double>(rows);
  if (!zero) rounded[0] = NAN;
}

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
