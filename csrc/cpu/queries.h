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
  const float* values(int query) const { return starts_[query]; }
  double square(int query) const { return squares_[query]; }
  ListedRows listed(const int* queries, int count) const { return {starts_.get(), squares_.get(), queries, count}; }

 private:
  Slots numbers_;
  Buffer<float> values_;
  Buffer<const float*> starts_;
  Buffer<double> squares_;
};

// The queries scaled, coded where the scan is of the sketch, and interleaved into one scanner's panels.
class PackedQueries {
 public:
  // `rows` of the corpus will be scanned. `centre` is null for a float32 scan.
  PackedQueries(const Corpus& corpus, int64_t rows, const float* centre, const RowOps& ops, const Scanner& scanner,
                const Queries& queries, Team& team);
  // For a scan of a head: of its high plane where they are few enough to be plain, and otherwise of whole codes.
  PackedQueries(const Corpus& corpus, const Head& head, const RowOps& ops, const Scanner& scanner,
                const Queries& queries, Team& team);

  int padded_count() const { return padded_; }
  const QueryTerms& terms(int query) const { return terms_[query]; }
  // Sets the fields of a scan that describe its queries.
  void describe(Scan& scan) const;

 private:
  PackedQueries(int count, int panel, int64_t bytes);

  // Calls pack(begin, end) for all the queries. The padding stays zero.
  template <class Pack>
  void pack_all(int count, double nanoseconds_each, Team& team, Pack pack);
  void place(int query, const void* words, const QueryTerms& terms, int32_t bias);
  // `codes` have kCodeOffset, which this takes out.
  void place_codes(int query, uint8_t* codes, const QueryTerms& terms);

  int panel_, padded_;
  int64_t bytes_;
  Buffer<char> packed_;
  Buffer<QueryTerms> terms_;
  Buffer<float> factors_;
  Buffer<int32_t> bias_;
};

}  // namespace simsearch::cpu
