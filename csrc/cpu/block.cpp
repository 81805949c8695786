#include "block.h"

#include <algorithm>

#include "../errors.h"
#include "sketch.h"

namespace simsearch::cpu {
namespace {

void space_evenly(const char* first, int64_t pitch, int rows, const char** pointers) {
#pragma GCC unroll 4
  for (int row = 0; row < rows; ++row, first += pitch) pointers[row] = first;
}

// Long rows that are written side by side get an odd number of cache lines, which spreads them over the cache's sets.
int64_t staggered_pitch(int64_t dim) { return dim < 128 ? dim : round_up(dim - 16, 32) + 16; }

}  // namespace

Block::Block(const Corpus& corpus, const RowOps& ops, int capacity)
    : corpus_(corpus), ops_(ops), capacity_(capacity), pointers_(capacity + kRowPadding) {}

int Block::capacity_for(int64_t row_bytes) {
  const int64_t rows = (256 << 10) / row_bytes;
  return int(rows >= kRowGroup / 2 ? std::clamp<int64_t>(rows / kRowGroup * kRowGroup, kRowGroup, kMostBlockRows)
                                   : greater<int64_t>(rows, 24));
}

void Block::take_listed(const int64_t* slots, int64_t& next, int64_t end) {
  slots_ = {slots + next, 0, lesser<int64_t>(capacity_, end - next)};
  gaps_ = nullptr;
  next += slots_.count;
}

void Block::take_passing(const Filter& filter, int64_t& next, int64_t end) {
  if (!filter.mask) return take_adjacent(filter, next, end);
  if (!list_) list_ = Buffer<int64_t>(capacity_);
  slots_ = {list_.get(), 0, filter.list(next, end, capacity_, list_.get())};
  gaps_ = nullptr;
}

void Block::take_adjacent(const Filter& filter, int64_t& next, int64_t end) {
  if (corpus_.sketch) end = lesser(end, corpus_.sketch.codes.page_end(next));
  slots_ = {nullptr, next, lesser<int64_t>(capacity_, end - next)};
  gaps_ = filter.mask;
  next += slots_.count;
}

void Block::as_floats(Scan& scan) {
  const Rows& borrowed = corpus_.borrowed;
  const int rows = this->rows();
  if (!corpus_.locations && slot(rows - 1) < borrowed.count && is_plain_float32(borrowed)) {
    for (int row = 0; row < rows; ++row) pointers_[row] = borrowed.row(slot(row));
  } else if (!read_by_columns()) {
    for (int row = 0; row < rows;) row += read_run(corpus_.run_from(slot(row), slots_.list ? 1 : rows - row), row);
  }
  describe(scan);
}

void Block::as_they_are(Scan& scan) {
  const Rows given = corpus_.borrowed.slice(slots_.first, rows());
  space_evenly(given.data, given.row_stride, rows(), pointers_.get());
  describe(scan);
  scan.in_place = given;
  if (!column_sums_ && !given.dense()) column_sums_ = Buffer<ColumnSums>(1);
  scan.column_sums = column_sums_.get();
}

// Points to the run's rows as float32, from this row of the block on. Returns how many they are.
int Block::read_run(const Rows& run, int row) {
  const int64_t dim = run.dim;
  if (is_plain_float32(run)) {
    for (int i = 0; i < run.count; ++i) pointers_[row + i] = run.row(i);
    return int(run.count);
  }
  float* to = own_floats() + row * dim;
  const bool at_once = run.dense() && run.row_stride == dim * size_of(run.type) && run.type <= Type::f64;
  if (at_once) ops_.widen(run.data, run.type, run.count * dim, to);
  for (int i = 0; i < run.count; ++i) finish_row(run.slice(i, 1), row + i, to + i * dim, at_once);
  return int(run.count);
}

// Points to a row's place among the block's own floats, and reads it there unless that is `done`.
inline void Block::finish_row(const Rows& from, int row, float* values, bool done) {
  if (!done) return void(pointers_[row] = reinterpret_cast<const char*>(read_row(ops_, from, values)));
  mark_if_vanished(from, values);
  pointers_[row] = reinterpret_cast<const char*>(values);
}

// Reads adjacent rows of a column-major array, a few columns at a time. Returns false for any others.
bool Block::read_by_columns() {
  constexpr int kColumns = 16, kRun = 16;
  const int64_t dim = corpus_.dim, pitch = staggered_pitch(dim), rows = this->rows();
  if (!is_column_major(corpus_.borrowed) || corpus_.locations || slots_.list ||
      slot(rows - 1) >= corpus_.borrowed.count)
    return false;
  const Rows all = corpus_.borrowed.slice(slots_.first, rows);
  float* to = own_floats();
  if (!columns_) columns_ = Buffer<float>(kColumns * capacity_);
  for (int64_t first = 0; first < dim; first += kColumns) {
    const int count = int(lesser<int64_t>(kColumns, dim - first));
    const float* columns[kColumns];
    for (int i = 0; i < count; ++i) {
      const char* column = all.data + (first + i) * all.stride;
      const bool in_place = all.type == Type::f32 && uintptr_t(column) % alignof(float) == 0;
      if (!in_place) ops_.widen(column, all.type, rows, &columns_[i * rows]);
      columns[i] = in_place ? reinterpret_cast<const float*>(column) : &columns_[i * rows];
    }
    // The next columns are fetched meanwhile, since each is too short a run for the hardware to notice.
    for (int64_t row = 0; row < rows; row += kRun) {
      for (int i = 0; i < count; ++i) {
        for (int at = 0; at < kRun * all.row_stride; at += 64)
          __builtin_prefetch(all.row(row) + (first + kColumns + i) * all.stride + at, 0, 2);
      }
      ops_.interleave(columns, count, lesser<int64_t>(kRun, rows - row), to + row * pitch + first, pitch);
      for (int i = 0; i < count; ++i) columns[i] += kRun;
    }
  }
  for (int row = 0; row < rows; ++row) finish_row(all.slice(row, 1), row, to + row * pitch, true);
  return true;
}

void Block::as_sketch(const float* centre, Scan& scan) {
  if (corpus_.sketch) return point_to(corpus_.sketch, scan);
  sketch_now(centre);
  describe(scan);
  scan.adjacent = true;
}

void Block::as_head(const Head& head, Scan& scan) {
  point_to({head.high, head.terms}, scan);
  if (scan.panel > 1) {
    const int rows = this->rows();
    for (int row = 0; row < rows; row += 4) __builtin_prefetch(scan.terms + row, 0, 2);
    if (head.low && !low_) low_ = Buffer<const char*>(capacity_);
    if (head.low) point_to_rows(head.low, low_.get());
    uint8_t* codes = own_codes(head.columns);
    ops_.join_planes(pointers_.get(), head.low ? low_.get() : nullptr, rows, head.columns, codes);
    space_evenly(reinterpret_cast<const char*>(codes), head.columns, rows, pointers_.get());
    std::transform(scan.terms, scan.terms + rows, own_terms(),
                   [whole = bool(head.low)](const RowTerms& row) { return whole ? fine_terms(row) : row; });
    describe(scan);
    scan.adjacent = true;
  }
  scan.dim = head.columns;
}

float* Block::own_floats() {
  if (!widened_) widened_ = Buffer<float>(capacity_ * staggered_pitch(corpus_.dim));
  return widened_.get();
}

uint8_t* Block::own_codes(int64_t pitch) {
  if (!codes_) codes_ = Buffer<uint8_t>(capacity_ * pitch + kCodeOverrun);
  return codes_.get();
}

RowTerms* Block::own_terms() {
  if (!terms_) terms_ = Buffer<RowTerms>(capacity_ + kRowPadding);
  return terms_.get();
}

void Block::point_to_rows(const Paged& column, const char** pointers) const {
  if (!slots_.list) return space_evenly(column.at(slots_.first), column.pitch, rows(), pointers);
  for (int row = 0; row < rows(); ++row) pointers[row] = column.at(slots_.list[row]);
}

void Block::point_to(const Sketch& sketch, Scan& scan) {
  point_to_rows(sketch.codes, pointers_.get());
  describe(scan, stored_terms(sketch, scan));
  scan.adjacent = !slots_.list;
}

// The stored terms, if they can be read in place. Otherwise it copies them, and returns null.
RowTerms* Block::stored_terms(const Sketch& sketch, const Scan& scan) {
  const int rows = this->rows();
  if (slots_.list) {
    std::transform(slots_.list, slots_.list + rows, own_terms(),
                   [&](int64_t slot) { return *sketch.terms.at<RowTerms>(slot); });
    return nullptr;
  }
  const int64_t first = slots_.first, end = first + rows;
  RowTerms* stored = sketch.terms.at<RowTerms>(first);
  const int64_t readable = lesser(corpus_.count, sketch.terms.page_end(first));
  if (!gaps_ && first + round_up(rows, scan.panel == 1 ? 4 : kRowGroup) <= readable) return stored;
  memcpy(own_terms(), stored, rows * sizeof(RowTerms));
  for (int64_t word = first / 32; gaps_ && 32 * word < end; ++word) {
    for (uint32_t left_out = ~gaps_[word]; left_out; left_out &= left_out - 1) {
      const int64_t slot = 32 * word + __builtin_ctz(left_out);
      if (slot >= first && slot < end) terms_[slot - first] = never_survives();
    }
  }
  return nullptr;
}

void Block::sketch_now(const float* centre) {
  const int64_t pitch = code_pitch(corpus_.dim);
  if (!scratch_) scratch_ = Buffer<float>(corpus_.dim);
  const HostSketch made{own_codes(pitch), own_terms(), pitch};
  const bool has_read = read_by_columns();
  for (int row = 0; row < rows(); ++row) {
    const float* values = has_read ? reinterpret_cast<const float*>(pointers_[row])
                                   : read_row(ops_, corpus_.vector(slot(row)), scratch_.get());
    if (!sketch_row(ops_, corpus_.metric, values, centre, corpus_.dim, scratch_.get(), made.from(row)))
      throw BadRow{BadRow::corpus, slot(row)};
    pointers_[row] = reinterpret_cast<const char*>(made.codes_of(row));
  }
}

void Block::describe(Scan& scan, RowTerms* stored) {
  const int rows = this->rows();
  std::fill_n(pointers_.get() + rows, kRowPadding, pointers_[rows - 1]);
  if (!stored) std::fill_n(own_terms() + rows, kRowGroup, never_survives());
  scan.metric = corpus_.metric;
  scan.dim = corpus_.dim;
  scan.rows = rows;
  scan.in_place = {};
  scan.row = pointers_.get();
  scan.terms = stored ? stored : own_terms();
}

int queries_at_once(const Scan& scan) {
  return int(std::clamp<int64_t>((64 << 20) / (scan.rows * scan.query_bytes) / kQueryGroup, 1, 32)) * kQueryGroup;
}

void scan_block(ScanFunction scan_some, Scan& scan, int queries, Team& team) {
  const int step = queries_at_once(scan);
  for (scan.first_query = 0; scan.first_query < queries; scan.first_query += step) {
    scan.end_query = std::min(queries, scan.first_query + step);
    scan_some(scan);
    team.poll();
  }
}

}  // namespace simsearch::cpu
