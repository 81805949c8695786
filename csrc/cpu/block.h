// A block of rows that pass the filter, laid out for a scan.
#pragma once

#include "../corpus.h"
#include "buffer.h"
#include "row_ops.h"
#include "scan.h"

namespace simsearch::cpu {

inline bool is_plain_float32(const Rows& rows) { return rows.type == Type::f32 && rows.dense() && rows.aligned(4); }

class Block {
 public:
  Block(const Corpus& corpus, const RowOps& ops, int capacity);

  // How many rows a block should hold, if a row takes this many bytes of the second-level cache.
  static int capacity_for(int64_t row_bytes);

  // Takes slots from `next` on until the block is full or `end` is reached. Returns whether it holds any.
  bool gather(const Filter& filter, int64_t& next, int64_t end);

  int rows() const { return rows_; }
  int64_t slot(int row) const { return listed_ ? slots_[row] : first_ + row; }

  // Each sets the fields of a scan that describe its rows. Those for the queries must be set already.
  void as_floats(Scan& scan);
  void as_sketch(const float* centre, Scan& scan);  // the corpus's own, or one made now

 private:
  void describe(Scan& scan);

  const Corpus& corpus_;
  const RowOps& ops_;
  int capacity_, rows_ = 0;
  bool listed_ = false;  // where every slot passes, the block is the run from `first_` on, and needs no list
  int64_t first_ = 0;
  Buffer<int64_t> slots_;
  Buffer<const char*> pointers_;
  Buffer<RowTerms> terms_;
  Buffer<float> widened_, scratch_;
  Buffer<uint8_t> codes_;
};

}  // namespace simsearch::cpu
