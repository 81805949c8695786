// A batch of queries, as rescoring and each scan want them.
#pragma once

#include "../corpus.h"
#include "buffer.h"
#include "kernels.h"
#include "threads.h"

namespace simsearch::cpu {

// The queries' own values, in float32.
class Queries {
 public:
  // Takes the rows that have these numbers. Throws BadRow.
  Queries(const RowOps& ops, const Rows& all, const Slots& numbers);

  int count() const { return int(numbers_.count); }
  const Slots& numbers() const { return numbers_; }
  int64_t number(int query) const { return numbers_[query]; }
  const float* values(int query) const { return values_.get() + query * pitch_; }
  double square(int query) const { return squares_[query]; }

 private:
  Slots numbers_;
  int64_t pitch_;
  Buffer<float> values_;
  Buffer<double> squares_;
};

// The queries scaled, coded where the scan is of the sketch, and interleaved into one scanner's panels.
class PackedQueries {
 public:
  // `rows` of the corpus will be scanned. `centre` is null for a float32 scan.
  PackedQueries(const Corpus& corpus, int64_t rows, const float* centre, const RowOps& ops, const Scanner& scanner,
                const Queries& queries, Team& team);

  int padded_count() const { return padded_; }
  const QueryTerms& terms(int query) const { return terms_[query]; }
  // Sets the fields of a scan that describe its queries.
  void describe(Scan& scan) const;

 private:
  void place(int query, const void* words, const QueryTerms& terms, int32_t bias);

  int panel_, padded_;
  int64_t bytes_;
  Buffer<char> packed_;
  Buffer<QueryTerms> terms_;
  Buffer<float> factors_;
  Buffer<int32_t> bias_;
};

}  // namespace simsearch::cpu
