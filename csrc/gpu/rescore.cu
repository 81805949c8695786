// Canonical scores on the device, a wave for each pair.
#include "chain.h"
#include "operands.h"
#include "steps.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

// By a whole wave: the bound of a float32 scan.
template <class Reader>
SS_DEVICE float float_upper(const Batch& batch, const Segment& segment, int query, int row,
                            const QueryFactors<float>& factors) {
  using Operands = FloatOperands<Reader>;
  float product = 0, square = 0;
  SS_UNROLL_BY(3) for (int chunk = lane(); chunk < Operands::chunks(batch); chunk += kWave) {
    const Four<float> x = Operands::load(segment, segment.vector(row), chunk), q = Operands::query(batch, query)[chunk];
    square = Operands::add_square(square, x);
    SS_UNROLL for (int w = 0; w < 4; ++w) product = fmaf(q.v[w], x.v[w], product);
  }
  return upper_bound(lane_sum(product), factors, float_row_terms(batch.metric, lane_sum(square)));
}

// The waves of `shares` blocks deal a query's candidates among them like cards. Asking for fewer blocks at once
// leaves the compiler registers to keep a row's loads in flight together.
template <class Reader, bool kInFloat32>
__global__ void __launch_bounds__(kBlock, 5)
    rescore_kernel(Chain chain, Batch batch, Segment segment, int shares, bool all, Trust trust) {
  chain.wait();
  const int query = blockIdx.x / shares, waves = shares * (kBlock / kWave);
  const uint32_t count = batch.counts[query];
  if (count > batch.capacity) return;
  const float bar = all ? batch.cutoffs[query] : greater(batch.cutoffs[query], batch.states[query].bar);
  Candidate* candidates = batch.candidates + int64_t(query) * batch.capacity;
  for (uint32_t first = blockIdx.x % shares * (kBlock / kWave) + threadIdx.x / kWave; first < count;
       first += waves * kWave) {
    const uint32_t own = first + lane() * waves;
    Candidate candidate = own < count ? candidates[own] : Candidate{};
    bool chosen = own < count && !(candidate.value < bar);
    if (const uint64_t all_lanes = kInFloat32 ? ballot(chosen) : 0) {
      const QueryState& state = batch.states[query];
      const QueryTerms terms = float_query_terms(batch.metric, state.square, batch.dim, trust);
      const float least = cutoff(batch.metric, terms, state.threshold);
      for (uint64_t lanes = all_lanes; lanes; lanes &= lanes - 1) {
        const int holder = __ffsll(static_cast<long long>(lanes)) - 1;
        const float upper =
            float_upper<Reader>(batch, segment, query, int(shuffle(candidate.row, holder)), terms.factors);
        if (lane() == holder && upper < least) candidates[own].value = -kInfinity, chosen = false;
      }
    }
    for (uint64_t lanes = ballot(chosen); lanes; lanes &= lanes - 1) {
      const int holder = __ffsll(static_cast<long long>(lanes)) - 1;
      const float value = merit_of_row<Reader>(batch, segment, query, int(shuffle(candidate.row, holder)));
      if (lane() == holder) candidate.value = value;
    }
    if (chosen) candidates[own] = {candidate.value, candidate.row | Candidate::kRescored};
  }
}

// A wave for each query and tile.
__global__ void __launch_bounds__(kBlock) mend_matrix_kernel(Batch batch, Segment segment, int rows) {
  const int64_t tiles = ceil_div(rows, kTileRows);
  for_each_by_wave(batch.count * tiles, [&](int64_t item) {
    const int query = int(item / tiles), begin = batch.matrix_first + int(item % tiles) * kTileRows;
    const int end = lesser(begin + kTileRows, batch.matrix_first + rows);
    for (int first = begin; first < end && batch.counts[query]; first += kWave) {
      const float estimate = first + lane() < end ? batch.estimate(query, first + lane()) : 0;
      const bool is_nan = bit_cast<uint32_t>(estimate) << 1 > 0xff000000;  // Clang 15 fails on a ballot of x != x
      for (uint64_t lanes = ballot(is_nan); lanes; lanes &= lanes - 1) {
        const int row = first + __ffsll(static_cast<long long>(lanes)) - 1;
        const float merit = merit_of_row<AnyReader>(batch, segment, query, row);
        if (lane() == 0) batch.estimate(query, row) = score_of(batch.metric, merit);
      }
    }
  });
}

SS_DEVICE float pair_cosine(const Rows& a, const Rows& b, int64_t i, double a_square, Sums sums) {
  if (!is_usable(a, a.row(i), a_square)) return -kInfinity;
  return is_usable(b, b.row(i), sums.square) ? merit(Metric::cosine, sums, a_square) : kInfinity;
}

__global__ void __launch_bounds__(kBlock) reduce_pairs_kernel(Rows a, Rows b, float* out) {
  for_each_by_wave(a.count, [&](int64_t i) {
    const auto x = [&](int j) { return AnyReader::one(a, a.row(i), j); };
    const auto y = [&](int j) { return AnyReader::one(b, b.row(i), j); };
    const double square = canonical_sums(Metric::dot, int(a.dim), x, x).square;
    const Sums sums = canonical_sums(Metric::dot, int(a.dim), x, y);
    if (lane() == 0) out[i] = pair_cosine(a, b, i, square, sums);
  });
}

// A block for each pair. Its waves add their sums in whatever order they finish, so the last bit may vary.
__global__ void __launch_bounds__(kBlock) atomic_pairs_kernel(Rows a, Rows b, float* out) {
  __shared__ double totals[3];
  for (int64_t i = blockIdx.x; i < a.count; i += gridDim.x) {
    if (threadIdx.x == 0) totals[0] = totals[1] = totals[2] = 0;
    __syncthreads();
    double sums[3] = {};
    for (int j = threadIdx.x; j < a.dim; j += kBlock) {
      const double x = AnyReader::one(a, a.row(i), j), y = AnyReader::one(b, b.row(i), j);
      sums[0] += x * x, sums[1] += x * y, sums[2] += y * y;
    }
    SS_UNROLL for (int s = 0; s < 3; ++s) {
      const double sum = lane_sum(sums[s]);
      if (lane() == 0) atomicAdd(&totals[s], sum);
    }
    __syncthreads();
    if (threadIdx.x == 0) out[i] = pair_cosine(a, b, i, totals[0], {totals[1], totals[2]});
  }
}

__global__ void find_bad_pair_kernel(const float* scores, int64_t count, unsigned long long* first) {
  const int64_t i = int64_t(blockIdx.x) * kBlock + threadIdx.x;
  if (i < count && fabsf(scores[i]) == kInfinity)
    atomicMin(first, static_cast<unsigned long long>(2 * i + (scores[i] > 0)));
}

}  // namespace

void rescore(Call& call, const Batch& batch, const Segment& segment, bool all, const Trust* in_float32) {
  Trace trace("rescore");
  const int64_t to_fill_device = ceil_div(8 * call.workspace.info.multiprocessors, batch.count);
  const int64_t worth_having = ceil_div(all ? batch.capacity : lesser<int64_t>(batch.capacity, 128 * batch.k), 32);
  const int shares = int(lesser(greater<int64_t>(to_fill_device, batch.k / 64), worth_having));
  with_reader(segment.vectors, [&](auto reader) {
    using Reader = decltype(reader);
    launch_chained(call, in_float32 ? rescore_kernel<Reader, true> : rescore_kernel<Reader, false>,
                   int64_t(batch.count) * shares, kBlock, 0, batch, segment, shares, all,
                   in_float32 ? *in_float32 : Trust{});
  });
}

void mend_matrix(Call& call, const Batch& batch, const Segment& segment, int rows) {
  launch(mend_matrix_kernel, blocks_for_waves(batch.count * ceil_div(rows, kTileRows)), kBlock, call.stream, batch,
         segment, rows);
}

void reduce_pairs(Call& call, const Rows& a, const Rows& b, float* out) {
  launch(reduce_pairs_kernel, blocks_for_waves(a.count), kBlock, call.stream, a, b, out);
}

void add_pairs_atomically(Call& call, const Rows& a, const Rows& b, float* out) {
  launch(atomic_pairs_kernel, lesser<int64_t>(a.count, 1 << 20), kBlock, call.stream, a, b, out);
}

void find_bad_pair(Call& call, const float* scores, int64_t count, unsigned long long* first) {
  launch(find_bad_pair_kernel, ceil_div(count, kBlock), kBlock, call.stream, scores, count, first);
}

}  // namespace simsearch::gpu
