// What a search reads and what it is asked for, as the host sees them.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "head.h"
#include "paged.h"
#include "predicate.h"
#include "rest.h"
#include "rows.h"
#include "sketch_rows.h"

namespace simsearch {

struct Sketch {
  Paged codes, terms;  // with pages of the same rows
  const float* centre = nullptr;

  explicit operator bool() const { return centre != nullptr; }
  // The rows from `slot` to the end of its page.
  HostSketch from(int64_t slot) const { return {codes.at<uint8_t>(slot), terms.at<RowTerms>(slot), codes.pitch}; }
};

using HeadRest = Rest<2, 4>;  // whose turns are searches

// Of a sketch; see head.h. Byte j of a plane has four bits of column j, above four of column j + columns / 2.
struct Head {
  Paged high, low, terms;        // with the sketch's pages. Without `low` it has only the coarse code
  const float* basis = nullptr;  // dim x columns
  int64_t columns = 0;
  bool forced = false;  // it is scanned even where it does not pay, as the tests want
  // For few queries and many, and for a small k and a large one.
  std::shared_ptr<std::array<HeadRest, 4>> rests = {};

  explicit operator bool() const { return basis != nullptr; }
};

// The slots of an index, or the bare array of a one-shot search. Which slots hold a row is the Filter's business: the
// others may hold anything, and a writer may be filling them.
struct Corpus {
  Metric metric = Metric::cosine;
  int64_t count = 0, dim = 0;
  Rows borrowed;                     // the caller's vectors, or a file's
  const char* unbuffered = nullptr;  // the same file, mapped without read-ahead
  Paged own;                         // the vectors that come after those
  Type type = Type::f32;             // that the vectors are stored as
  Paged locations, ids;              // numbers; a location is a place among the vectors
  Sketch sketch;
  Trust trust;

  Rows vector(int64_t slot) const { return vector_from(borrowed.data, slot); }
  // For a reader that does not want the next rows too.
  Rows lone_vector(int64_t slot) const { return vector_from(unbuffered ? unbuffered : borrowed.data, slot); }
  // Of this slot and the next, as many as are evenly spaced, up to `most`.
  Rows run_from(int64_t slot, int64_t most) const {
    Rows rows = vector(slot);
    const int64_t at = slot - borrowed.count;
    if (!locations) rows.count = lesser(most, at < 0 ? -at : own.page_end(at) - at);
    return rows;
  }
  // False only for some slots that hold no row.
  bool has_vector(int64_t slot) const {
    const int64_t at = locations.number(slot);
    return at < borrowed.count || own.holds(at - borrowed.count);
  }
  int64_t id(int64_t slot) const { return ids.number(slot); }

 private:
  Rows vector_from(const char* data, int64_t slot) const {
    const int64_t at = locations.number(slot);
    if (at >= borrowed.count) return dense_rows(own.at(at - borrowed.count), 1, dim, type);
    Rows rows = borrowed;
    rows.data = data;
    return rows.slice(at, 1);
  }
};

inline Corpus bare_corpus(Metric metric, const Rows& vectors) {
  Corpus corpus;
  corpus.metric = metric;
  corpus.count = vectors.count;
  corpus.dim = vectors.dim;
  corpus.borrowed = vectors;
  corpus.type = storage_type(vectors.type);
  return corpus;
}

// Some slots, or some queries. The i-th is list[i], or first + i.
struct Slots {
  const int64_t* list = nullptr;
  int64_t first = 0, count = 0;

  int64_t operator[](int64_t i) const { return list ? list[i] : first + i; }
  Slots part(int64_t from, int64_t size) const { return {list ? list + from : nullptr, first + from, size}; }
};

// The slots that take part in a search.
struct Filter {
  const uint32_t* mask = nullptr;  // one bit a slot, and clear past the end; null: all of them
  int64_t passing = 0;
  uint64_t tag = 0;  // equal tags mean equal masks, so a device may keep its copy; 0: it is used once

  bool admits(int64_t slot) const { return !mask || bit_is_set(mask, slot); }

  // Lists the slots that pass, from `next` on, until it has `most` or reaches `end`. Returns how many it has.
  int64_t list(int64_t& next, int64_t end, int64_t most, int64_t* slots) const;
};

// Fills ceil(count / 32) words from one byte a slot, and returns how many pass.
int64_t pack_mask(const uint8_t* bytes, int64_t count, uint32_t* words);

// A further filter for each query.
struct OwnFilters {
  const Step* steps = nullptr;
  const int64_t* starts = nullptr;  // of each query's program among the steps
  const Paged* columns = nullptr;   // the keys that the programs name
  int column_count = 0;

  explicit operator bool() const { return steps != nullptr; }
  const Step* of(int64_t query) const { return steps + starts[query]; }
  bool admits(int64_t query, int64_t slot) const { return !steps || passes(query, slot); }

 private:
  bool passes(int64_t query, int64_t slot) const;
};

// Rows with one key are a group, of which a search gives only the best. A row without a value is a group of its own.
struct Groups {
  Paged keys;
  int64_t missing = 0;

  explicit operator bool() const { return bool(keys); }
  int64_t key(int64_t slot) const { return *keys.at<int64_t>(slot); }
};

// A query that has fewer than k results ends in NaN scores with id -1.
struct TopK {
  int64_t k;  // at most Filter::passing
  float* scores;
  int64_t* ids;
};

// `each` for every query. A slot of -1 scores NaN.
struct SlotsToScore {
  const int64_t* slots;
  int64_t each, stride;

  int64_t of(int64_t query, int64_t j) const { return slots[query * stride + j]; }
};

struct Range {
  float threshold;  // a score
  int64_t limit;    // on the results of all queries together
  std::vector<std::vector<Hit>> hits;
};

// Every score of a zero query is 0 (l2 aside), so its answer is the lowest ids, and needs no scan.
class ZeroQueries {
 public:
  ZeroQueries(const Corpus& corpus, const Filter& filter, const OwnFilters& own, const Groups& groups)
      : corpus_(corpus), filter_(filter), own_(own), groups_(groups) {}

  // Fills one row of results, and returns how many it has.
  int64_t answer(int64_t query, const TopK& row);

 private:
  void find(int64_t query, int64_t k);

  const Corpus& corpus_;
  const Filter& filter_;
  const OwnFilters& own_;
  const Groups& groups_;
  std::vector<int64_t> lowest_;
};

}  // namespace simsearch
