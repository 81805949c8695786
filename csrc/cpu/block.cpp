#include "block.h"

#include <algorithm>

#include "../errors.h"
#include "sketch.h"

namespace simsearch::cpu {

Block::Block(const Corpus& corpus, const RowOps& ops, int capacity)
    : corpus_(corpus),
      ops_(ops),
      capacity_(capacity),
      pointers_(capacity + kRowPadding),
      terms_(capacity + kRowPadding) {}

int Block::capacity_for(int64_t row_bytes) {
  const int64_t rows = (256 << 10) / row_bytes;
  return int(rows >= kRowGroup / 2 ? std::clamp<int64_t>(rows / kRowGroup, 1, 11) * kRowGroup
                                   : greater<int64_t>(rows, 24));
}

bool Block::gather(const Filter& filter, int64_t& next, int64_t end) {
  listed_ = filter.mask || corpus_.removed;
  if (listed_) {
    if (!slots_) slots_ = Buffer<int64_t>(capacity_);
    rows_ = int(filter.list(corpus_, next, end, capacity_, slots_.get()));
  } else {
    first_ = next;
    rows_ = int(lesser<int64_t>(capacity_, end - next));
    next += rows_;
  }
  return rows_ > 0;
}

void Block::as_floats(Scan& scan) {
  const Rows& base = corpus_.base;
  if (!corpus_.locations && slot(rows_ - 1) < base.count && is_plain_float32(base)) {
    for (int row = 0; row < rows_; ++row) pointers_[row] = base.row(slot(row));
  } else {
    if (!widened_) widened_ = Buffer<float>(capacity_ * corpus_.dim);
    for (int row = 0; row < rows_; ++row) {
      const float* values = read_row(ops_, corpus_.vector(slot(row)), widened_.get() + row * corpus_.dim);
      pointers_[row] = reinterpret_cast<const char*>(values);
    }
  }
  describe(scan);
}

void Block::as_sketch(const float* centre, Scan& scan) {
  const int64_t pitch = code_pitch(corpus_.dim);
  const char** pointers = pointers_.get();
  RowTerms* terms = terms_.get();
  const int rows = rows_;
  if (const char* codes = reinterpret_cast<const char*>(corpus_.codes)) {
    const RowTerms* stored = corpus_.terms;
    if (const int64_t first = slot(0); slot(rows - 1) - first == rows - 1) {  // one run, which is vectorised
      const char* next = codes + first * pitch;
#pragma GCC unroll 4
      for (int row = 0; row < rows; ++row, next += pitch) pointers[row] = next;
      const bool room = first + round_up(rows, scan.panel == 1 ? 4 : kRowGroup) <= corpus_.count;
      if (!room) memcpy(terms, stored + first, rows * sizeof(RowTerms));
      describe(scan);
      if (room) scan.terms = const_cast<RowTerms*>(stored + first);  // a scan of the sketch only reads them
      return;
    }
    const int64_t* slots = slots_.get();
    for (int row = 0; row < rows; ++row) {
      pointers[row] = codes + slots[row] * pitch;
      terms[row] = stored[slots[row]];
    }
    return describe(scan);
  }
  if (!codes_) {
    codes_ = Buffer<uint8_t>(capacity_ * pitch + kCodeOverrun);
    scratch_ = Buffer<float>(corpus_.dim);
  }
  for (int row = 0; row < rows; ++row) {
    const float* values = read_row(ops_, corpus_.vector(slot(row)), scratch_.get());
    uint8_t* codes = codes_.get() + row * pitch;
    const SketchedRow sketched = sketch_row(ops_, corpus_.metric, values, centre, corpus_.dim, scratch_.get(), codes);
    if (!sketched.finite) throw BadRow{BadRow::corpus, slot(row)};
    pointers[row] = reinterpret_cast<const char*>(codes);
    terms[row] = sketched.terms;
  }
  describe(scan);
}

void Block::describe(Scan& scan) {
  std::fill_n(pointers_.get() + rows_, kRowPadding, pointers_[rows_ - 1]);
  std::fill_n(terms_.get() + rows_, kRowGroup, never_survives());
  scan.metric = corpus_.metric;
  scan.dim = corpus_.dim;
  scan.rows = rows_;
  scan.row = pointers_.get();
  scan.terms = terms_.get();
}

}  // namespace simsearch::cpu
