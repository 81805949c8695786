// The epilogue of every GPU scan: products become upper bounds, and the rare survivors become candidates.
#pragma once

#include "wave.h"

namespace simsearch::gpu {

// What a thread compares with, for its queries query(0), query(1), ...
template <int kQueries>
struct Cutoffs {
  QueryFactors<float> factors[kQueries];
  float values[kQueries];

  template <class Query>
  SS_DEVICE Cutoffs(const Batch& batch, Query query) {
    SS_UNROLL for (int i = 0; i < kQueries; ++i) {
      const int real = lesser(query(i), batch.count - 1);
      factors[i] = batch.states[real].terms.factors;
      values[i] = batch.cutoffs[real];
    }
  }
};

// One thread's kQueries x kRows products. query(i) and row(j) number them, and terms(j) is a row's RowTerms, which is
// `never_survives` for a row that the filter leaves out.
template <int kQueries, int kRows, class Query, class Row, class Terms, class Product>
SS_DEVICE void select(const Batch& batch, const Cutoffs<kQueries>& cutoffs, Query query, Row row, Terms terms,
                      Product product) {
  static_assert(kRows <= 64);
  float upper[kQueries][kRows];
  uint64_t survivors[kQueries] = {};
  SS_UNROLL for (int j = 0; j < kRows; ++j) {
    const RowTerms row_terms = terms(j);
    SS_UNROLL for (int i = 0; i < kQueries; ++i) {
      upper[i][j] = upper_bound(float(product(i, j)), cutoffs.factors[i], row_terms);
      if (!(upper[i][j] < cutoffs.values[i])) survivors[i] |= uint64_t(1) << j;
    }
  }

  // One atomic for each query, all in flight together.
  uint32_t end[kQueries];
  SS_UNROLL for (int i = 0; i < kQueries; ++i) {
    if (query(i) >= batch.count) survivors[i] = 0;
    end[i] = survivors[i] ? atomicAdd(batch.counts + query(i), uint32_t(__popcll(survivors[i]))) : 0;
  }
  SS_UNROLL for (int i = 0; i < kQueries; ++i) {
    if (!survivors[i] || end[i] + __popcll(survivors[i]) > batch.capacity) continue;
    Candidate* to = batch.candidates + int64_t(query(i)) * batch.capacity + end[i];
    SS_UNROLL for (int group = 0; group < kRows; group += 8) {
      if (!(survivors[i] >> group & 0xff)) continue;
      SS_UNROLL for (int j = group; j < lesser(group + 8, kRows); ++j) {
        if (survivors[i] >> j & 1) *to++ = {upper[i][j], uint32_t(row(j))};
      }
    }
  }
}

template <int kQueries, int kRows, class Query, class Row, class Terms, class Product>
SS_DEVICE void select(const Batch& batch, Query query, Row row, Terms terms, Product product) {
  select<kQueries, kRows>(batch, Cutoffs<kQueries>(batch, query), query, row, terms, product);
}

// The same for a float32 scan, whose products may be NaN even in a row that is left out, and which also serves
// `similarity`.
template <int kQueries, int kRows, class Query, class Row, class Terms, class Product>
SS_DEVICE void select_floats(const Batch& batch, Query query, Row row, Terms terms, Product product) {
  if (!batch.matrix) {
    const auto finite = [&](int i, int j) { return terms(j).constant == 0 ? product(i, j) : 0.0f; };
    return select<kQueries, kRows>(batch, query, row, terms, finite);
  }
  SS_UNROLL for (int i = 0; i < kQueries; ++i) {
    SS_UNROLL for (int j = 0; j < kRows; ++j) {
      const RowTerms row_terms = terms(j);
      if (query(i) >= batch.count || row_terms.constant < 0) continue;
      const float cosine = greater(-1.0f, lesser(1.0f, product(i, j) * row_terms.step));
      batch.matrix[query(i) * batch.matrix_pitch + row(j)] = row_terms.constant > 0 ? kInfinity : cosine;
    }
  }
}

}  // namespace simsearch::gpu
