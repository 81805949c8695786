// Coding rows and queries (see bounds.h) on the device, a wave for each.
#include "chain.h"
#include "kernels.h"
#include "readers.h"
#include "steps.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

// load(chunk) gives four elements. The second pass finds them in the cache.
template <class Load>
SS_DEVICE Coding encode(Load load, Centring centring, const float* centre, int dim, int8_t* codes) {
  const int chunks = (dim + 3) / 4;
  const Four<float>* means = reinterpret_cast<const Four<float>*>(centre);
  const auto centred = [&](float x, float mean) { return fmaf(centring.scale, x, -(centring.shift * mean)); };

  float largest = 0;
  SS_UNROLL_BY(3) for (int chunk = lane(); chunk < chunks; chunk += kWave) {
    const Four<float> x = load(chunk), mean = means[chunk];
    SS_UNROLL for (int i = 0; i < 4; ++i) largest = fmaxf(largest, fabsf(centred(x.v[i], mean.v[i])));
  }
  Coding coding{};
  coding.largest = lane_max(largest);
  coding.step = code_step(coding.largest);

  constexpr float kRounder = 0x1.8p23f;  // adding this leaves the nearest integer in the low byte
  const float inverse = coding.step ? 1 / coding.step : 0;
  float residuals = 0, squares = 0, products = 0;
  uint32_t* words = reinterpret_cast<uint32_t*>(codes);
  SS_UNROLL_BY(3) for (int chunk = lane(); chunk < chunks; chunk += kWave) {
    const Four<float> x = load(chunk), mean = means[chunk];
    uint32_t word = 0;
    SS_UNROLL for (int i = 0; i < 4; ++i) {
      const float v = centred(x.v[i], mean.v[i]), z = v * inverse, shifted = z + kRounder, r = z - (shifted - kRounder);
      residuals = fmaf(r, r, residuals);
      squares = fmaf(z, z, squares);
      products = fmaf(v, mean.v[i], products);
      word |= (bit_cast<uint32_t>(shifted) & 0xff) << 8 * i;
    }
    words[chunk] = word;
  }
  if (chunks + lane() < code_pitch(dim) / 4) words[chunks + lane()] = 0;
  coding.residual_square = lane_sum(residuals);
  coding.coded_square = lane_sum(squares);
  coding.centre_product = lane_sum(products);
  return coding;
}

template <class Load>
SS_DEVICE double sum_of_squares(Load load, int dim) {
  double square = 0;
  SS_UNROLL_BY(6) for (int chunk = lane(); 4 * chunk < dim; chunk += kWave) {
    const Four<float> x = load(chunk);
    SS_UNROLL for (int i = 0; i < 4; ++i) square = fma(double(x.v[i]), double(x.v[i]), square);
  }
  return lane_sum(square);
}

template <class Reader>
__global__ void __launch_bounds__(kBlock)
    sketch_kernel(Metric metric, Segment segment, const float* centre, DeviceSketch to, unsigned long long* bad_row) {
  const int dim = int(segment.vectors.dim);
  for_each_by_wave(segment.count, [&](int64_t row) {
    if (!segment.admits(int(row))) return;
    const char* vector = segment.vector(int(row));
    const auto load = [&](int chunk) { return Reader::four(segment.vectors, vector, chunk); };
    const double square = sum_of_squares(load, dim);
    const Coding coding = encode(load, centring(metric, square), centre, dim, to.codes_of(row));
    if (lane() != 0) return;
    const bool usable = is_usable(segment.vectors, vector, square);
    to.terms[row] = usable ? sketch_row_terms(metric, square, coding, dim) : always_survives();
    if (!usable && bad_row) atomicMin(bad_row, static_cast<unsigned long long>(segment.id(int(row))));
  });
}

// For queries that stay in place, and that the scan itself checks.
__global__ void __launch_bounds__(kBlock) start_kernel(Chain chain, Batch batch) {
  chain.wait();
  constexpr int kWords = sizeof(QueryState) / sizeof(uint64_t);
  __shared__ union {
    QueryState state;
    uint64_t words[kWords];
  } fresh;
  if (threadIdx.x == 0)
    fresh.state = {{{}, QueryTerms::unbounded, 0}, 0, 1, kNoRow, INT64_MAX, -kInfinity, -kInfinity, 0, 0, 0, true};
  __syncthreads();
  const int first = blockIdx.x * kBlock, count = lesser(int(kBlock), batch.count - first);
  for (int i = threadIdx.x; i < count * kWords; i += kBlock)
    reinterpret_cast<uint64_t*>(batch.states + first)[i] = fresh.words[i % kWords];
  if (int(threadIdx.x) < count) batch.counts[first + threadIdx.x] = 0;
}

// A query has a block, or among many a wave. At most one wave does most of its work.
template <bool kByBlock>
__global__ void __launch_bounds__(kBlock) prepare_kernel(Chain chain, Batch batch, Rows queries, const uint32_t* picks,
                                                         const float* centre, float threshold, Trust trust) {
  chain.wait();
  constexpr int threads = kByBlock ? kBlock : kWave;
  const int thread = threadIdx.x % threads, dim = int(batch.dim);
  const int query = blockIdx.x * (kBlock / threads) + threadIdx.x / threads;
  if (query >= batch.count) return;
  const auto sync = [] { kByBlock ? __syncthreads() : sync_wave(); };
  const char* source = queries.row(picks ? picks[query] : query);
  float* values = batch.values + query * batch.pitch;
  float* scaled = batch.scaled + query * batch.pitch;
  AnyReader::typed(queries, [&](auto reader) {
    constexpr int kInFlight = 8;
    for (int first = thread; first < batch.pitch; first += kInFlight * threads) {
      float some[kInFlight];
      const auto at = [&](int i) { return first + i * threads; };
      SS_UNROLL for (int i = 0; i < kInFlight; ++i) some[i] = at(i) < dim ? reader.one(queries, source, at(i)) : 0;
      SS_UNROLL for (int i = 0; i < kInFlight; ++i) {
        if (at(i) < batch.pitch) values[at(i)] = some[i];
      }
    }
  });
  sync();
  int signs = 0;
  const auto value = [&](int j) { return signs |= bit_cast<int>(values[j]), values[j]; };
  const double square = canonical_sums(Metric::dot, dim, value, value).square;
  const double scale = query_scale(batch.metric, square);
  if (batch.way != Way::exact) {
    SS_UNROLL_BY(4) for (int j = thread; j < batch.pitch; j += threads) scaled[j] = float(values[j] * scale);
    sync();
  }
  if (thread >= kWave) return;

  const bool has_minus = ballot(signs < 0);
  QueryTerms terms;
  if (batch.way == Way::exact) {
    terms = {{}, QueryTerms::unbounded, sqrt(square)};
  } else if (batch.way == Way::rounded) {
    double moved = 0;
    SS_UNROLL_BY(4) for (int j = thread; j < dim; j += kWave) {
      const float exact = scaled[j], error = exact - (scaled[j] = rounded(exact));
      moved = fma(double(error), double(error), moved);
    }
    moved = lane_sum(moved);
    terms = rounded_query_terms(batch.metric, square, moved > 0 ? sqrt(moved / square) / scale : 0, dim, trust);
  } else if (batch.way == Way::sketch) {
    const auto chunks_of = [](const float* x) {
      return [x](int c) { return reinterpret_cast<const Four<float>*>(x)[c]; };
    };
    const double centre_square = sum_of_squares(chunks_of(centre), dim);
    const Coding coding = encode(chunks_of(scaled), {1, 1}, centre, dim, batch.codes + query * batch.pitch);
    terms = sketch_query_terms(batch.metric, square, coding, centre_square, dim, trust);
  } else {
    terms = float_query_terms(batch.metric, square, dim, trust);
  }
  if (thread != 0) return;
  // The host answers a zero query, unless the scan is exact.
  if (batch.goal == Goal::best && terms.kind == QueryTerms::zero) threshold = kInfinity;
  QueryState state{terms, square, scale, kNoRow, INT64_MAX, threshold, -kInfinity, 0, 0, 0, has_minus};
  if (!is_usable(queries, source, square)) state.refuse();
  batch.states[query] = state;
  batch.factors[query] = state.terms.factors;
  if (batch.head.arrivals) batch.head.arrivals[query] = 0;
  batch.cutoffs[query] = cutoff(batch.metric, state.terms, state.threshold);
  batch.counts[query] = 0;
}

}  // namespace

void prepare_queries(Call& call, const Batch& batch, const Rows& queries, const uint32_t* picks, const float* centre,
                     float threshold, Trust trust) {
  Trace trace("prepare");
  const DeviceInfo& card = call.workspace.info;
  const auto prepare = [&](auto kernel, int threads_each) {
    launch_chained(call, kernel, ceil_div(batch.count, kBlock / threads_each), kBlock, 0, batch, queries, picks, centre,
                   threshold, trust);
  };
  if (batch.in_place) return launch_chained(call, start_kernel, ceil_div(batch.count, kBlock), kBlock, 0, batch);
  is_large(card, batch.count) ? prepare(prepare_kernel<false>, card.wave) : prepare(prepare_kernel<true>, kBlock);
}

void sketch_segment(Call& call, Metric metric, const Segment& segment, const float* centre, const DeviceSketch& to,
                    unsigned long long* bad_row) {
  Trace trace("sketch");
  with_reader(segment.vectors, [&](auto reader) {
    launch(sketch_kernel<decltype(reader)>, blocks_for_waves(segment.count), kBlock, call.stream, metric, segment,
           centre, to, bad_row);
  });
}

}  // namespace simsearch::gpu
