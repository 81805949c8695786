// What kernels are handed: a segment of the corpus, a stage of it, and the state of a batch of queries.
#pragma once

#include "../bounds.h"
#include "../rows.h"

namespace simsearch::gpu {

constexpr int kBlock = 256;     // threads, unless a kernel says otherwise
constexpr int kTileRows = 256;  // stages are made of tiles
constexpr int64_t kMaxSegmentRows = (int64_t(1) << 31) - 2 * kTileRows;

// Rows that are on the device together.
struct Segment {
  int count = 0;
  Rows vectors;                   // no data where they stay on the host
  const int8_t* codes = nullptr;  // signed, code_pitch(dim) a row
  const RowTerms* terms = nullptr;
  const uint32_t* mask = nullptr;   // bit first_id + row
  const uint32_t* picks = nullptr;  // where each row is in `vectors` and `ids`; null: its own number
  const int64_t* ids = nullptr;     // null: first_id and up
  int64_t first_id = 0;

  SS_SHARED int64_t place(int row) const { return picks ? picks[row] : row; }
  SS_SHARED const char* vector(int row) const { return vectors.row(place(row)); }
  SS_SHARED int64_t id(int row) const { return ids ? ids[place(row)] : first_id + place(row); }
  SS_SHARED bool admits(int row) const { return row < count && (!mask || bit_is_set(mask, first_id + row)); }
  SS_SHARED RowTerms sketch_terms(int row) const { return admits(row) ? terms[row] : never_survives(); }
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
  double square;
  unsigned long long bad_row;  // the id of a row with NaN or infinity
  float threshold;             // the k-th best merit so far
  float bar;                   // the next round rescores candidates from here up
  uint32_t kept;               // hits in `best`
  uint32_t overflow;           // the candidates it had when they did not fit, or 0
};

struct Batch {
  Metric metric;
  int count;
  int64_t dim, pitch;  // of each of the next three, in elements, padded with zeros
  float *values, *scaled;
  int8_t* codes;
  QueryState* states;
  float* cutoffs;

  uint32_t* counts;  // may pass `capacity`, in which case the rest were lost
  Candidate* candidates;
  uint32_t capacity;
  int64_t k;
  Hit *best, *next_best;

  // For `similarity`: a float32 scan stores every estimate here, and keeps no candidates.
  float* matrix;
  int64_t matrix_pitch;
};

// What the host learns of each query.
struct Outcome {
  unsigned long long bad_row;
  uint32_t overflow;
  bool finite, zero;
};

}  // namespace simsearch::gpu
