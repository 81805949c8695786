// Adjacent rows of a sketch (see bounds.h), in host or device memory.
#pragma once

#include "bounds.h"

namespace simsearch {

constexpr int kCodeOffset = 128;  // host codes are unsigned, as x86's byte products want one side to be
constexpr int kCodeOverrun = 64;  // host scans read this far past a row's codes, and multiply it by zero

SS_SHARED int64_t code_pitch(int64_t dim) { return round_up(dim, 16); }
SS_SHARED int64_t sketch_row_bytes(int64_t dim) { return code_pitch(dim) + sizeof(RowTerms); }

template <class Code>
struct SketchRows {
  Code* codes = nullptr;
  RowTerms* terms = nullptr;
  int64_t pitch = 0;

  // Lays out this many rows in rows * sketch_row_bytes(dim) bytes.
  static SS_SHARED SketchRows in(void* memory, int64_t rows, int64_t dim) {
    RowTerms* terms = static_cast<RowTerms*>(memory);
    const int64_t pitch = code_pitch(dim);
    return {static_cast<Code*>(memory), terms + rows * pitch / int64_t(sizeof(RowTerms)), pitch};
  }

  SS_SHARED explicit operator bool() const { return codes != nullptr; }
  SS_SHARED Code* codes_of(int64_t row) const { return codes + row * pitch; }
  SS_SHARED SketchRows from(int64_t row) const { return {codes_of(row), terms + row, pitch}; }
};

using HostSketch = SketchRows<uint8_t>;
using DeviceSketch = SketchRows<int8_t>;

}  // namespace simsearch
