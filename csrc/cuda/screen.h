// A test of two multiplications a pair, which passes all that the bound would, for one tile of queries and rows.
//
// Beside the product, `upper_bound` adds the row's constant and four terms Q R, of a query's factor and a row's norm.
// With the mean M of the tile's Q, each is M R + (Q - M) R. The first part belongs to the row. The second is greatest
// for the tile's least or greatest R, so a bound on it belongs to the query, and is taken from its cutoff. What is
// lost is a spread of the queries times a spread of the rows.
//
// The product and the constant are rounded no more often than in `upper_bound`. The other terms are rounded under 16
// times, for which the cutoff is lowered further.
#pragma once

#include "../gpu/readers.h"

namespace simsearch::gpu {

template <int kQueries>
struct Screen {
  struct alignas(8) Row {
    float step, rest;
  };

  RowTerms terms[kTileRows];
  alignas(16) Row rows[kTileRows];
  float bars[kQueries];

  // To compare with the query's bar.
  static SS_DEVICE float level(int product, float query_step, const Row& row) {
    return fmaf(float(product) * row.step, query_step, row.rest);
  }

  // By one warp.
  SS_DEVICE void fill(const Batch& batch, int first_query, const Segment& segment, int first_row) {
    constexpr int kEach = kQueries / 32;
    RowTerms own_rows[kTileRows / 32];
    SS_UNROLL for (int i = 0; i < kTileRows / 32; ++i) own_rows[i] = segment.sketch_terms(first_row + 32 * i + lane());
    const auto factors = [&](int i) {
      const QueryFactors<float> q = batch.factors[lesser(first_query + 32 * i + lane(), batch.count - 1)];
      return Four<float>{{q.residual, q.length, q.linear, q.square}};
    };
    Four<float> mean{}, own[kEach];
    float cutoffs[kEach];
    SS_UNROLL for (int i = 0; i < kEach; ++i) {
      const int query = first_query + 32 * i + lane();
      own[i] = factors(i);
      cutoffs[i] = query < batch.count ? batch.cutoffs[query] : kInfinity;
      SS_UNROLL for (int j = 0; j < 4; ++j) mean.v[j] += own[i].v[j];
    }
    SS_UNROLL for (int j = 0; j < 4; ++j) mean.v[j] = lane_sum(mean.v[j]) / kQueries;

    // Norms are not negative, so their bits sort as they do.
    uint32_t least[3] = {~0u, ~0u, ~0u}, most[3] = {};
    SS_UNROLL for (int i = 0; i < kTileRows / 32; ++i) {
      const RowTerms row = own_rows[i];
      const float norms[3] = {residual_norm(row), coded_norm(row), row.weight};
      const float rest = mean.v[0] * norms[0] + mean.v[1] * norms[1] + (mean.v[3] * row.weight + mean.v[2]) * row.weight;
      terms[32 * i + lane()] = row;
      rows[32 * i + lane()] = {row.step, row.constant + rest};
      if (fabsf(row.constant) == kInfinity) continue;
      SS_UNROLL for (int j = 0; j < 3; ++j) {
        least[j] = lesser(least[j], bit_cast<uint32_t>(norms[j]));
        most[j] = greater(most[j], bit_cast<uint32_t>(norms[j]));
      }
    }
    float low[4], high[4];
    SS_UNROLL for (int j = 0; j < 3; ++j) {
      most[j] = __reduce_max_sync(~0u, most[j]);
      high[j] = bit_cast<float>(most[j]);
      low[j] = bit_cast<float>(lesser(__reduce_min_sync(~0u, least[j]), most[j]));
    }
    low[3] = low[2] * low[2], high[3] = high[2] * high[2];

    SS_UNROLL for (int i = 0; i < kEach; ++i) {
      float taken = 0;
      SS_UNROLL for (int j = 0; j < 4; ++j) {
        const float q = own[i].v[j], apart = q - mean.v[j];
        taken += fmaxf(apart * low[j], apart * high[j]) + 0x1p-20f * (fabsf(q) + fabsf(mean.v[j])) * high[j];
      }
      bars[32 * i + lane()] = cutoffs[i] - taken;
    }
  }
};

}  // namespace simsearch::gpu
