// A block of rows, laid out for a scan.
#pragma once

#include "../corpus.h"
#include "buffer.h"
#include "row_ops.h"
#include "scan.h"
#include "threads.h"

namespace simsearch::cpu {

inline bool is_plain_float32(const Rows& rows) { return rows.type == Type::f32 && rows.dense() && rows.aligned(4); }

inline bool is_column_major(const Rows& rows) {
  return !rows.dense() && !rows.swapped && rows.row_stride == size_of(rows.type) && rows.type <= Type::f64;
}

// Whether a float32 scan for plain queries can read them in place, though they are not rows of float32.
inline bool scans_in_place(const Rows& rows) {
  return rows.type == Type::f64 ? (rows.dense() && rows.aligned(8)) || is_column_major(rows)
                                : rows.type == Type::f32 && is_column_major(rows);
}

class Block {
 public:
  Block(const Corpus& corpus, const RowOps& ops, int capacity);

  // How many rows a block should hold, if a row takes this many bytes of the second-level cache.
  static int capacity_for(int64_t row_bytes);

  // Each of these takes rows from `next` on, until the block is full or `end` is reached.
  void take_listed(const int64_t* slots, int64_t& next, int64_t end);
  void take_passing(const Filter& filter, int64_t& next, int64_t end);
  // Also those that the filter leaves out, which then never survive. Only for a scan of a stored sketch.
  void take_adjacent(const Filter& filter, int64_t& next, int64_t end);

  int rows() const { return int(slots_.count); }
  bool has_gaps() const { return gaps_; }  // then only its sketch may be read
  int64_t slot(int row) const { return slots_[row]; }

  // Each sets the fields of a scan that describe its rows. Those for the queries must be set already.
  void as_floats(Scan& scan);
  void as_they_are(Scan& scan);                     // adjacent rows of an array that scans_in_place
  void as_sketch(const float* centre, Scan& scan);  // the corpus's own, or one made now
  void as_head(const Head& head, Scan& scan);       // its high plane for plain queries, and whole codes for panels

 private:
  void point_to(const Sketch& stored, Scan& scan);
  void point_to_rows(const Paged& column, const char** pointers) const;
  RowTerms* stored_terms(const Sketch& sketch, const Scan& scan);
  float* own_floats();
  uint8_t* own_codes(int64_t pitch);
  RowTerms* own_terms();
  int read_run(const Rows& run, int row);
  bool read_by_columns();
  void finish_row(const Rows& from, int row, float* values, bool done);
  void sketch_now(const float* centre);
  void describe(Scan& scan, RowTerms* stored = nullptr);  // terms that a scan of the sketch reads where they are

  const Corpus& corpus_;
  const RowOps& ops_;
  int capacity_;
  Slots slots_;
  const uint32_t* gaps_ = nullptr;      // the mask, where `slots_` has some that it leaves out
  Buffer<const char*> pointers_, low_;  // the second into a head's low plane
  Buffer<RowTerms> terms_;
  Buffer<int64_t> list_;
  Buffer<float> widened_, columns_, scratch_;
  Buffer<ColumnSums> column_sums_;
  Buffer<uint8_t> codes_;
};

// So many queries make a piece of a scan that is short enough to wait for.
int queries_at_once(const Scan& scan);

// Scans a block against every query, a few at a time so that the call can be stopped.
void scan_block(ScanFunction scan_some, Scan& scan, int queries, Team& team);

}  // namespace simsearch::cpu
