// Canonical scores of single pairs on the device.
#include "candidates.h"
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

// Asking for few blocks at once leaves the compiler registers to keep a row's loads in flight together.
template <class Reader>
constexpr int blocks_at_once(int lanes) {
  return std::is_same_v<Reader, AnyReader> ? 3 : lanes < kPartialSums ? 4 : 5;
}

// The groups of kLanes lanes in `shares` blocks deal a query's candidates among them like cards.
template <class Reader, int kLanes, bool kInFloat32>
__global__ void __launch_bounds__(kBlock, blocks_at_once<Reader>(kLanes))
    rescore_kernel(Chain chain, Batch batch, Segment segment, int shares, bool all, Trust trust) {
  chain.wait();
  const int query = blockIdx.x / shares, groups = shares * (blockDim.x / kLanes);
  const uint32_t count = batch.counts[query];
  if (count > batch.most) return;
  const float bar = all ? batch.cutoffs[query] : greater(batch.cutoffs[query], batch.states[query].bar);
  Candidate* candidates = batch.candidates + int64_t(query) * batch.capacity;
  const int member = lane() % kLanes;
  // Any number may tie with a bar, so a wave stops at several times its share of k. The rest wait.
  int allowed = all ? INT32_MAX : 8 + int(4 * uint32_t(batch.rank) / (shares * (blockDim.x / kWave)));
  for (uint32_t first = (blockIdx.x % shares * blockDim.x + threadIdx.x - lane()) / kLanes;
       first < count && allowed > 0; first += groups * kLanes) {
    const uint32_t own = first + lane() / kLanes + member * groups;
    Candidate candidate = own < count ? candidates[own] : Candidate{};
    bool chosen = own < count && !(candidate.value < bar);
    if (const uint64_t all_lanes = kInFloat32 ? ballot(chosen) : 0) {
      const QueryState& state = batch.states[query];
      const QueryTerms terms = float_query_terms(batch.metric, state.square, batch.dim, trust);
      const float least = cutoff(batch.metric, terms, state.threshold);
      for (uint64_t left = all_lanes; left; left &= left - 1) {
        const int holder = first_set(left);
        const float upper =
            float_upper<Reader>(batch, segment, query, int(shuffle(candidate.row, holder)), terms.factors);
        if (lane() == holder && upper < least) candidates[own].value = -kInfinity, chosen = false;
      }
    }
    Sums sums{};
    const uint64_t lanes = ballot(chosen);
    allowed -= __popcll(lanes);
    uint32_t left = uint32_t(lanes >> (lane() - member)) & ~0u >> (32 - kLanes);
    for (; kLanes == kWave ? left : ballot(left); left &= left - 1) {
      const int holder = first_set(left);
      const int row = int(shuffle(candidate.row, lane() - member + greater(holder, 0)));
      const Sums found = sums_of_row<Reader, kLanes>(batch, segment, query, left ? row : -1);
      if (member == holder) sums = found;
    }
    if (!chosen) continue;
    const float merit = merit_of_sums(batch, segment, query, int(candidate.row), sums, batch.states[query].square);
    candidates[own] = {merit, candidate.row | Candidate::kRescored};
  }
}

// The waves of `shares` blocks take turns with a query's rows.
__global__ void __launch_bounds__(kBlock) mend_matrix_kernel(Batch batch, Segment segment, int rows, int shares) {
  const int query = blockIdx.x / shares;
  if (!batch.counts[query]) return;
  const int64_t end = batch.matrix.first + rows;
  for (int64_t first = batch.matrix.first + blockIdx.x % shares * kBlock + threadIdx.x - lane(); first < end;
       first += shares * kBlock) {
    const float estimate = first + lane() < end ? batch.estimate(query, int(first) + lane()) : 0;
    const bool is_nan = bit_cast<uint32_t>(estimate) << 1 > 0xff000000;  // Clang 15 fails on a ballot of x != x
    for (uint64_t lanes = ballot(is_nan); lanes; lanes &= lanes - 1) {
      const int row = int(first) + first_set(lanes);
      const float merit = merit_of_row<AnyReader>(batch, segment, query, row);
      if (lane() == 0) batch.estimate(query, row) = score_of(batch.metric, merit);
    }
  }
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
  const int shares = int(lesser(greater<int64_t>(to_fill_device, batch.rank / 64), worth_having));
  // Fewer lanes have less to exchange, but a long row takes them longer.
  const bool narrow = batch.dim <= (batch.count * batch.k < 16384 ? 64 : 128);
  const int threads = is_crowded(call, batch) ? threads_for(call, batch) : kBlock;
  with_reader(
      segment.vectors,
      [&](auto reader) {
        using Reader = decltype(reader);
        launch_chained(call,
                       in_float32 ? rescore_kernel<Reader, kPartialSums, true>
                       : narrow   ? rescore_kernel<Reader, 8, false>
                                  : rescore_kernel<Reader, kPartialSums, false>,
                       int64_t(batch.count) * shares, threads, 0, batch, segment, shares, all,
                       in_float32 ? *in_float32 : Trust{});
      },
      in_float32 ? Loads::fours : Loads::ones);
}

void mend_matrix(Call& call, const Batch& batch, const Segment& segment, int rows) {
  const int64_t shares =
      lesser(ceil_div(32 * call.workspace.info.multiprocessors, batch.count), ceil_div(rows, kBlock));
  launch(mend_matrix_kernel, batch.count * shares, kBlock, call.stream, batch, segment, rows, int(shares));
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
