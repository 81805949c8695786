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
      factors[i] = batch.factors[real];
      values[i] = batch.cutoffs[real];
    }
  }
};

// By a whole wave: whether all of these queries have been given up.
template <int kQueries>
SS_DEVICE bool all_given_up(const Batch& batch, int first) {
  bool open = false;
  SS_UNROLL for (int i = 0; i < kQueries; i += kWave) open |=
      !batch.states[lesser(first + (i + lane()) % kQueries, batch.count - 1)].overflow;
  return !ballot(open);
}

// Those of a query's survivors, which have a bit for each row(j), that its own filter admits.
template <class Row>
SS_DEVICE uint32_t own_admitted(const Batch& batch, int query, uint32_t survivors, Row row) {
  for (uint32_t left = batch.own ? survivors : 0; left; left &= left - 1) {
    const int j = first_set(left);
    if (!batch.own_admits(lesser(query, batch.count - 1), row(j))) survivors ^= 1u << j;
  }
  return survivors;
}

// Makes candidates of one thread's survivors, which have a bit for each row(j). upper(i, j) is their bound.
// Lanes whose numbers differ only in the bits kSharers have the same queries. Unless it is 0, the whole wave must call.
template <int kRows, int kSharers = 0, int kQueries, class Query, class Row, class Upper>
SS_DEVICE void append(const Batch& batch, uint32_t (&survivors)[kQueries], Query query, Row row, Upper upper) {
  // One atomic for each query, all in flight together. Those on one cache line take turns, about a nanosecond each.
  uint32_t end[kQueries], before[kQueries] = {};
  SS_UNROLL for (int i = 0; i < kQueries; ++i) {
    if (query(i) >= batch.count) survivors[i] = 0;
    uint32_t count = __popcll(survivors[i]);
    SS_UNROLL for (int w = 1; w <= kSharers; w *= 2) {
      const uint32_t other = w & kSharers ? shuffle_xor(count, w) : 0;
      before[i] += lane() & w ? other : 0, count += other;
    }
    end[i] = count && !(lane() & kSharers) ? atomicAdd(batch.counts + query(i), count) : 0;
  }
  SS_UNROLL for (int i = 0; i < kQueries; ++i) {
    if (kSharers) end[i] = shuffle(end[i], lane() & ~kSharers) + before[i];
    if (!survivors[i] || end[i] + __popcll(survivors[i]) > batch.capacity) continue;
    Candidate* to = batch.candidates + int64_t(query(i)) * batch.capacity + end[i];
    SS_UNROLL for (int j = 0; j < kRows; ++j) {
      if (survivors[i] >> j & 1) *to++ = {upper(i, j), uint32_t(row(j))};
    }
  }
}

// One thread's kQueries x kRows products. query(i) and row(j) number them, and terms(j) is a row's RowTerms, which is
// `never_survives` for a row that the filter leaves out.
template <int kQueries, int kRows, int kSharers = 0, class Query, class Row, class Terms, class Product>
SS_DEVICE void select(const Batch& batch, Query query, Row row, Terms terms, Product product) {
  static_assert(kRows <= 32);
  const Cutoffs<kQueries> cutoffs(batch, query);
  float upper[kQueries][kRows];
  bool any = false;
  SS_UNROLL for (int j = 0; j < kRows; ++j) {
    const RowTerms row_terms = terms(j);
    SS_UNROLL for (int i = 0; i < kQueries; ++i) {
      upper[i][j] = upper_bound(float(product(i, j)), cutoffs.factors[i], row_terms);
      any |= !(upper[i][j] < cutoffs.values[i]);
    }
  }
  if (__builtin_expect(kSharers ? !ballot(any) : !any, 1)) return;
  uint32_t survivors[kQueries] = {};
  SS_UNROLL for (int i = 0; i < kQueries; ++i) {
    SS_UNROLL for (int j = 0; j < kRows; ++j) survivors[i] |= uint32_t(!(upper[i][j] < cutoffs.values[i])) << j;
    survivors[i] = own_admitted(batch, query(i), survivors[i], row);
  }
  append<kRows, kSharers>(batch, survivors, query, row, [&](int i, int j) { return upper[i][j]; });
}

// A product of floats may be NaN, even in a row that is left out.
SS_DEVICE float finite_product(float product, const RowTerms& row) { return row.constant == 0 ? product : 0.0f; }

// `select` for such products.
template <int kQueries, int kRows, int kSharers = 0, class Query, class Row, class Terms, class Product>
SS_DEVICE void select_finite(const Batch& batch, Query query, Row row, Terms terms, Product product) {
  select<kQueries, kRows, kSharers>(batch, query, row, terms,
                                    [&](int i, int j) { return finite_product(product(i, j), terms(j)); });
}

// The same for a float32 scan, which also serves `similarity`.
template <int kQueries, int kRows, int kSharers = 0, class Query, class Row, class Terms, class Product>
SS_DEVICE void select_floats(const Batch& batch, Query query, Row row, Terms terms, Product product) {
  if (batch.goal != Goal::matrix) return select_finite<kQueries, kRows, kSharers>(batch, query, row, terms, product);
  SS_UNROLL for (int i = 0; i < kQueries; ++i) {
    if (query(i) >= batch.count) continue;
    const QueryTerms q = batch.states[query(i)].terms;
    SS_UNROLL for (int j = 0; j < kRows; ++j) {
      const RowTerms row_terms = terms(j);
      if (row_terms.constant < 0) continue;
      const float score = estimated_score(batch.metric, upper_bound(product(i, j), q.factors, row_terms), q, row_terms);
      batch.estimate(query(i), row(j)) = score;
      if (score != score) batch.counts[query(i)] = 1;
    }
  }
}

}  // namespace simsearch::gpu
