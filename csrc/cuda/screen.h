// One integer comparison a pair, which passes all that the bound would, for one tile of queries and rows.
//
// Beside the product P t s, `upper_bound` adds the row's constant and four terms Q R, of a query's factor and a row's
// norm. With the mean M of the tile's Q, each is M R + (Q - M) R. The first part joins the constant, as the row's
// `rest`. The second is greatest for the tile's least or greatest R, so a bound on it is taken from the query's cutoff.
// What is lost is a spread of the queries times a spread of the rows. A pair can then survive only if
//
//   P >= T = (cutoff - rest) / (t s).
//
// Two multiply-adds give T 2^-149. As an integer, that float is T itself up to 2^24, less than T beyond, and below any
// product where T is negative.
//
// Rounding. No term is rounded 16 times, so each is moved by 2^-20 of its size. The two inverses share the 2^-149 so
// that neither is above 1; nothing then overflows, and what underflows is worth under three units of T. A step too
// small for that is replaced by a larger one, which changes P s by under 2^-44.
#pragma once

#include "../gpu/readers.h"

namespace simsearch::gpu {

template <int kQueries>
struct Screen {
  static constexpr float kLeastRowStep = 0x1p-75f, kLeastQueryStep = 0x1p-74f;

  // An inverse step, and that times the row's rest or the query's cutoff.
  struct alignas(8) Side {
    float inverse, offset;
  };

  alignas(16) Side rows[kTileRows];
  Side queries[kQueries];
  int first_query, first_row;

  static SS_DEVICE bool passes(int product, const Side& query, const Side& row) {
    return product >= bit_cast<int>(fmaf(query.offset, row.inverse, fmaf(query.inverse, -row.offset, -0x3p-149f)));
  }

  // It ranks one query's rows about as their bounds do, and is -infinity for one that never survives.
  static SS_DEVICE float promise(int product, const Side& query, const Side& row) {
    return __fdividef(fmaf(float(product), __fdividef(kLeastQueryStep, query.inverse) * kLeastRowStep, row.offset),
                      row.inverse);
  }

  // By one warp.
  SS_DEVICE void fill(const Batch& batch, int from_query, const Segment& segment, int from_row) {
    constexpr int kEach = kQueries / 32;
    constexpr float kSlack = 0x1p-20f;
    first_query = from_query, first_row = from_row;
    RowTerms own_rows[kTileRows / 32];
    SS_UNROLL for (int i = 0; i < kTileRows / 32; ++i) own_rows[i] = segment.sketch_terms(from_row + 32 * i + lane());
    Four<float> mean{}, own[kEach];
    float steps[kEach], cutoffs[kEach];
    SS_UNROLL for (int i = 0; i < kEach; ++i) {
      const int query = from_query + 32 * i + lane();
      const QueryFactors<float> q = query < batch.count ? batch.factors[query] : QueryFactors<float>{};
      cutoffs[i] = query < batch.count ? batch.cutoffs[query] : kInfinity;
      steps[i] = q.step, own[i] = {{q.residual, q.length, q.linear, q.square}};
      SS_UNROLL for (int j = 0; j < 4; ++j) mean.v[j] += own[i].v[j];
    }
    const float share = __fdividef(1, float(lesser(kQueries, batch.count - from_query)));
    SS_UNROLL for (int j = 0; j < 4; ++j) mean.v[j] = lane_sum(mean.v[j]) * share;

    // Norms are not negative, so their bits sort as they do.
    uint32_t least[3] = {~0u, ~0u, ~0u}, most[3] = {};
    SS_UNROLL for (int i = 0; i < kTileRows / 32; ++i) {
      const RowTerms row = own_rows[i];
      const float norms[3] = {residual_norm(row), coded_norm(row), row.weight};
      const float rest =
          mean.v[0] * norms[0] + mean.v[1] * norms[1] + (mean.v[3] * row.weight + mean.v[2]) * row.weight;
      const float inverse = __fdividef(kLeastRowStep, fmaxf(row.step, kLeastRowStep));
      rows[32 * i + lane()] = {inverse, (row.constant * (1 + copysignf(kSlack, row.constant)) + rest) * inverse};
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
      float taken = 0x1p-44f * steps[i];
      SS_UNROLL for (int j = 0; j < 4; ++j) {
        const float q = own[i].v[j], apart = q - mean.v[j];
        taken += fmaxf(apart * low[j], apart * high[j]) + kSlack * (fabsf(q) + fabsf(mean.v[j])) * high[j];
      }
      // A query with no step to speak of passes every row, unless it is closed to all.
      const bool coded = steps[i] >= kLeastQueryStep;
      const float inverse = coded ? __fdividef(kLeastQueryStep, steps[i]) : 1;
      const float cutoff =
          coded || cutoffs[i] == kInfinity ? cutoffs[i] * (1 - copysignf(kSlack, cutoffs[i])) - taken : -kInfinity;
      queries[32 * i + lane()] = {inverse, fminf(fmaxf(cutoff, -FLT_MAX), FLT_MAX) * inverse};
    }
  }
};

}  // namespace simsearch::gpu
