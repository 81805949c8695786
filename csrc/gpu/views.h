// What kernels are handed: a segment of the corpus, a stage of it, and the state of a batch of queries.
#pragma once

#include "../head.h"
#include "../rows.h"
#include "../sketch_rows.h"

namespace simsearch::gpu {

constexpr int kBlock = 256;     // threads, unless a kernel says otherwise
constexpr int kTileRows = 256;  // stages are made of tiles
constexpr int64_t kMaxSegmentRows = (int64_t(1) << 31) - 2 * kTileRows;

// Rows that are on the device together.
struct Segment {
  int count = 0;
  Rows vectors;  // no data where they stay on the host
  DeviceSketch sketch;
  const uint32_t* mask = nullptr;   // a bit for each slot
  const uint32_t* picks = nullptr;  // where each row is in `vectors` and `ids`; null: its own number
  const int64_t* ids = nullptr;     // null: the slots' numbers
  int64_t first_slot = 0;

  SS_SHARED int64_t place(int row) const { return picks ? picks[row] : row; }
  SS_SHARED int64_t slot(int row) const { return first_slot + place(row); }  // unless the host has picked the rows
  SS_SHARED const char* vector(int row) const { return vectors.row(place(row)); }
  SS_SHARED int64_t id(int row) const { return ids ? ids[place(row)] : slot(row); }
  // Whether its ids, and those of the segments before it, fit 32 bits without a sign.
  SS_SHARED bool has_short_ids() const { return !ids && first_slot <= INT32_MAX; }
  SS_SHARED bool admits(int row) const { return row < count && (!mask || bit_is_set(mask, first_slot + row)); }
  SS_SHARED RowTerms sketch_terms(int row) const { return admits(row) ? sketch.terms[row] : never_survives(); }
  // The same rows, by other codes of every slot.
  Segment with(const DeviceSketch& codes) const {
    Segment other = *this;
    other.sketch = codes.from(first_slot);
    return other;
  }
};

constexpr int kMostCoarseQueries = 4;

// Of a sketch; see head.h. Whole codes are laid out as the sketch's are, so every scan of that serves for them too.
// Coarse codes are interleaved among rows, sixteen bytes at a time, so that a wave's loads are adjacent.
struct DeviceHead {
  static constexpr int kInterleaved = 32;

  const float* basis = nullptr;  // code_pitch(dim) x columns, padded with zeros
  int columns = 0;
  uint32_t* coarse = nullptr;
  RowTerms* coarse_terms = nullptr;
  DeviceSketch fine;  // it may lack these

  // The four words that have a slot's chunk-th kHeadMultiple columns.
  SS_SHARED uint32_t* coarse_words(int64_t slot, int chunk) const {
    const int64_t run = slot / kInterleaved * (columns / kHeadMultiple) + chunk;
    return coarse + 4 * (run * kInterleaved + slot % kInterleaved);
  }
  // One of them has the high four bits of two words of whole codes.
  static SS_SHARED uint32_t pack(uint32_t first, uint32_t second) {
    return (first & 0xf0f0f0f0) | (second >> 4 & 0x0f0f0f0f);
  }
  static SS_SHARED int unpack(uint32_t word, int which) {
    return int((word << 4 * which & 0xf0f0f0f0) | 0x01010101u * coarse_code(0));
  }
};

// Steps `begin` to `begin + tiles` of a scattered visit to a segment's tiles.
struct Stage {
  int begin, tiles, all_tiles, stride;

  SS_SHARED int first_row(int tile) const { return int(int64_t(begin + tile) * stride % all_tiles) * kTileRows; }
};

struct alignas(8) Candidate {
  static constexpr uint32_t kRescored = 1u << 31;

  float value;  // an upper bound, or once rescored the merit
  uint32_t row;
};

constexpr uint64_t kNoRow = ~uint64_t(0);

struct QueryState {
  QueryTerms terms;
  double square, scale;        // see query_scale
  unsigned long long bad_row;  // the id of a row with NaN or infinity
  int64_t last_id;             // of the rows whose merit is the threshold, none with a higher id is wanted
  float threshold;             // the merit of the last hit that is kept, once there are enough
  float bar;                   // the next round rescores candidates from here up
  uint32_t kept;               // hits in `best`
  uint32_t overflow;           // if its candidates were too many, how many it was on course for
  uint32_t past_head;          // the rows that have been tested by their sketch after surviving the head
  bool has_minus;              // whether any element is negative. Only for the exact scan

  // For a query that float32 does not hold. It keeps nothing, and the host reports it.
  SS_SHARED void refuse() { terms = {{}, QueryTerms::zero, 0}, square = threshold = kInfinity; }
};

// What a scan multiplies, from the coarsest to the finest.
enum class Way : int { sketch, rounded, floats, exact };

// What becomes of a scan's products.
enum class Goal : int {
  best,    // candidates for the best k
  range,   // candidates for a threshold that stays as it is
  matrix,  // estimates of every score, from a float32 scan
};

struct Batch {
  Metric metric;
  Goal goal;
  Way way;  // with the exact one, every candidate comes with its merit
  int count;
  int64_t dim, pitch;  // of each of the next three, in elements, padded with zeros
  float *values, *scaled;
  int8_t* codes;
  // Whether `values` are the caller's own, with no padding. Only the exact scan's tiles take such a batch, which has
  // no factors, cutoffs or squares.
  bool in_place;
  QueryFactors<float>* factors;  // of the codes, or of `scaled` in a float32 scan
  QueryState* states;
  float* cutoffs;

  struct {
    int8_t* codes;
    QueryFactors<float>* factors;
    float* projected;
    uint32_t* arrivals;
  } head;

  uint32_t* counts;  // may pass `capacity`, in which case the rest were lost
  Candidate* candidates;
  uint32_t capacity;
  uint32_t most;  // a query with more candidates is given up. No more than the capacity
  int64_t k;
  int64_t rank;  // how many hits are kept: k, or fewer while the thresholds are guesses
  Hit *best, *next_best;
  bool merged;  // whether `best` may have any. Until then `next_best` follows it in memory

  // Where queries have filters of their own: a mask for each, and the bit that stands for the segment's row 0.
  const uint32_t* const* own;
  int64_t own_first;

  struct {
    const int64_t* keys;  // by slot; null: there are no groups
    int64_t missing;
    int64_t *best, *next_best;  // the groups of the hits
    uint32_t* tables;           // two entries for each candidate and hit
  } groups;

  // Where estimates go, from row `first` on. A query's count says that some of its own are NaN.
  struct {
    float* scores;
    int64_t pitch;
    int first;
  } matrix;
  SS_SHARED float& estimate(int query, int row) const {
    return matrix.scores[query * matrix.pitch + row - matrix.first];
  }

  // As a scan of the head sees it.
  Batch projected(const DeviceHead& onto) const {
    Batch other = *this;
    other.pitch = onto.columns;
    other.codes = head.codes;
    other.factors = head.factors;
    return other;
  }

  SS_SHARED bool own_admits(int query, int row) const { return !own || bit_is_set(own[query], own_first + row); }
};

// Of a search that is under way.
struct Outlook {
  float to_go = 1;                    // it has so many times the rows that it has seen
  uint32_t most_left = ~uint32_t(0);  // a query is given up if more candidates outlast a merge or contend in it
};

// What the host learns of a query.
struct Outcome {
  unsigned long long bad_row;
  uint32_t query, overflow, past_head, found;
  bool finite, zero;
};

// Most queries simply have their k hits, and are neither marked nor reported.
struct Report {
  Outcome* outcomes;
  uint8_t* marks;

  SS_SHARED void write(const Batch& batch, int query, uint32_t found) const {
    const QueryState& state = batch.states[query];
    const bool zero = state.terms.kind == QueryTerms::zero;
    if (found == batch.k && state.bad_row == kNoRow && !state.overflow && !state.past_head && !zero) return;
    outcomes[query] = {state.bad_row, uint32_t(query), state.overflow, state.past_head, found, is_finite(state.square),
                       zero};
    marks[query] = 1;
  }
};

// Where the sorted best k go: row picks[i] of the results, or row i.
struct Answers {
  const uint32_t* picks;
  float* scores;
  int64_t* ids;
  Report report;

  // No hit leaves the place empty.
  SS_SHARED void write(const Batch& batch, int query, int64_t place, const Hit* hit) const {
    const int64_t at = (picks ? picks[query] : query) * batch.k + place;
    scores[at] = hit ? score_of(batch.metric, hit->merit) : NAN;
    ids[at] = hit ? hit->id : -1;
  }
};

}  // namespace simsearch::gpu
