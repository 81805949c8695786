// Coding rows and queries for a head (see ../head.h), and giving what survives it the sketch's own bound.
#include "chain.h"
#include "sketch_product.h"
#include "steps.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

// A block projects kVectors vectors on kHeadMultiple columns. Its threads split the dimension into kRuns.
constexpr int kVectors = 8, kQuads = kHeadMultiple / 4, kRuns = kBlock / kQuads;
static_assert(kVectors * kHeadMultiple == kBlock && kVectors == kQuads);

// These two say where vectors come from, in units of their sketch's step, and where their codes go.
struct RowsToCode {
  DeviceSketch sketch;
  DeviceHead head;
  const int64_t* list;
  int64_t first, dim;
  Trust trust;

  struct Vector {
    const uint32_t* words;

    SS_DEVICE Four<float> four(int chunk) const {
      const uint32_t word = words[chunk];
      return {{float(int8_t(word)), float(int8_t(word >> 8)), float(int8_t(word >> 16)), float(int8_t(word >> 24))}};
    }
  };

  SS_DEVICE int64_t slot(int i) const { return list ? list[i] : first + i; }
  SS_DEVICE Vector vector(int i) const { return {reinterpret_cast<const uint32_t*>(sketch.codes_of(slot(i)))}; }
  SS_DEVICE void put_codes(int i, int pair, uint32_t left, uint32_t right) const {
    head.coarse_words(slot(i), pair / 4)[pair % 4] = DeviceHead::pack(left, right);
    if (!head.fine) return;
    uint32_t* words = reinterpret_cast<uint32_t*>(head.fine.codes_of(slot(i))) + 2 * pair;
    words[0] = left, words[1] = right;
  }
  SS_DEVICE void put_terms(int i, const Projection& found) const {
    const RowTerms terms = head_row_terms(sketch.terms[slot(i)], found, dim, head.columns, trust);
    head.coarse_terms[slot(i)] = terms;
    if (head.fine) head.fine.terms[slot(i)] = fine_terms(terms);
  }
};

struct QueriesToCode {
  Batch batch;
  DeviceHead head;
  const float* centre;
  int64_t dim;
  Trust trust;

  struct Vector {
    const Four<float>*scaled, *centre;
    float inverse;

    SS_DEVICE Four<float> four(int chunk) const {
      Four<float> z = scaled[chunk];
      const Four<float> mean = centre[chunk];
      SS_UNROLL for (int j = 0; j < 4; ++j) z.v[j] = inverse ? (z.v[j] - mean.v[j]) * inverse : 0;
      return z;
    }
  };

  SS_DEVICE Vector vector(int i) const {
    const float step = batch.factors[i].step;
    return {reinterpret_cast<const Four<float>*>(batch.scaled + i * batch.pitch),
            reinterpret_cast<const Four<float>*>(centre), step ? 1 / step : 0};
  }
  SS_DEVICE void put_codes(int i, int pair, uint32_t left, uint32_t right) const {
    uint32_t* words = reinterpret_cast<uint32_t*>(batch.head.codes + int64_t(i) * head.columns) + 2 * pair;
    words[0] = left, words[1] = right;
  }
  SS_DEVICE void put_terms(int i, const Projection& found) const {
    batch.head.factors[i] = head_query_factors(batch.metric, batch.states[i].terms, found, dim, head.columns, trust);
  }
};

// By one wave.
template <class Vectors>
SS_DEVICE void code_projection(const Vectors& vectors, int i, float square, const float* projected) {
  const int columns = vectors.head.columns;
  float largest = 0;
  SS_UNROLL_BY(6)
  for (int j = lane(); j < columns; j += kWave) largest = fmaxf(largest, fabsf(read_fresh(projected + j)));
  Projection found{square, code_step(lane_max(largest)), 0, 0, 0};
  const float inverse = found.step ? 1 / found.step : 0;
  for (int pair = lane(); 8 * pair < columns; pair += kWave) {
    uint32_t words[2] = {};
    SS_UNROLL for (int j = 0; j < 8; ++j) {
      const float z = read_fresh(projected + 8 * pair + j) * inverse, code = rintf(z);
      const float coarse = float(coarse_code(int(code)));
      found.coded_square = fmaf(z, z, found.coded_square);
      found.residual_square = fmaf(z - code, z - code, found.residual_square);
      found.coarse_square = fmaf(z - coarse, z - coarse, found.coarse_square);
      words[j / 4] |= uint32_t(int(code) & 0xff) << 8 * (j % 4);
    }
    vectors.put_codes(i, pair, words[0], words[1]);
  }
  found.coded_square = lane_sum(found.coded_square);
  found.residual_square = lane_sum(found.residual_square);
  found.coarse_square = lane_sum(found.coarse_square);
  if (lane() == 0) vectors.put_terms(i, found);
}

// Of the blocks that share some vectors, the last to finish codes them. It knows by `arrivals`, which start at zero.
template <class Vectors>
__global__ void __launch_bounds__(kBlock)
    code_kernel(Chain chain, Vectors vectors, int count, float* projected, uint32_t* arrivals) {
  __shared__ Four<float> partial[kRuns][kVectors][kQuads];
  __shared__ float squares[kVectors][kRuns];
  __shared__ bool last;
  const int columns = vectors.head.columns, strips = columns / kHeadMultiple;
  const int group = blockIdx.x / strips, first = group * kVectors, first_column = blockIdx.x % strips * kHeadMultiple;
  const int quad = threadIdx.x % kQuads, run = threadIdx.x / kQuads;
  const Four<float>* basis = reinterpret_cast<const Four<float>*>(vectors.head.basis + first_column) + quad;

  chain.wait();
  typename Vectors::Vector own[kVectors];
  SS_UNROLL for (int i = 0; i < kVectors; ++i) own[i] = vectors.vector(lesser(first + i, count - 1));
  Four<float> sums[kVectors] = {};
  float square = 0;  // of the vector that has this thread's `quad` for its number
  SS_UNROLL_BY(3) for (int chunk = run; 4 * chunk < vectors.dim; chunk += kRuns) {
    Four<float> b[4];
    SS_UNROLL for (int j = 0; j < 4; ++j) b[j] = basis[(4 * chunk + j) * (columns / 4)];
    SS_UNROLL for (int i = 0; i < kVectors; ++i) {
      const Four<float> z = own[i].four(chunk);
      if (i == quad) square = FloatOperands<FloatReader>::add_square(square, z);
      SS_UNROLL for (int j = 0; j < 16; ++j) sums[i].v[j % 4] = fmaf(z.v[j / 4], b[j / 4].v[j % 4], sums[i].v[j % 4]);
    }
  }
  SS_UNROLL for (int i = 0; i < kVectors; ++i) partial[run][i][quad] = sums[i];
  squares[quad][run] = square;
  __syncthreads();

  const int vector = threadIdx.x / kHeadMultiple, column = threadIdx.x % kHeadMultiple;
  float sum = 0;
  SS_UNROLL for (int r = 0; r < kRuns; ++r) sum += partial[r][vector][column / 4].v[column % 4];
  if (first + vector < count) projected[int64_t(first + vector) * columns + first_column + column] = sum;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) last = atomicAdd(arrivals + group, 1u) == uint32_t(strips - 1);
  __syncthreads();
  if (!last) return;
  __threadfence();
  for (int i = first + threadIdx.x / kWave; i < lesser(first + kVectors, count); i += kBlock / kWave)
    code_projection(vectors, i, lane_sum<kRuns>(squares[i - first][lane() % kRuns]), projected + int64_t(i) * columns);
}

template <class Vectors>
void code(Call& call, const Vectors& vectors, int count, float* projected, uint32_t* arrivals) {
  launch_chained(call, code_kernel<Vectors>, ceil_div(count, kVectors) * (vectors.head.columns / kHeadMultiple), kBlock,
                 0, vectors, count, projected, arrivals);
}

// `shares` blocks take a query's candidates.
__global__ void __launch_bounds__(kBlock) sharpen_kernel(Chain chain, Batch batch, Segment segment, int shares) {
  constexpr int kAtOnce = kBlock / kPairLanes;
  const int query = blockIdx.x / shares;
  chain.wait();
  const uint32_t count = batch.counts[query];
  if (count > batch.capacity) return;
  if (blockIdx.x % shares == 0 && threadIdx.x == 0) batch.states[query].past_head += count;
  Candidate* candidates = batch.candidates + int64_t(query) * batch.capacity;
  const QueryFactors<float> factors = batch.factors[query];
  for (uint32_t first = blockIdx.x % shares * kAtOnce; first < count; first += shares * kAtOnce) {
    const uint32_t own = first + threadIdx.x / kPairLanes, row = candidates[lesser(own, count - 1)].row;
    const RowTerms terms = segment.sketch.terms[row];
    int sum[1];
    multiply_by_sketch(batch, segment, int(row), [&](int) { return query; }, sum);
    if (lane() % kPairLanes == 0 && own < count) candidates[own].value = upper_bound(float(sum[0]), factors, terms);
  }
}

}  // namespace

void code_head_rows(Call& call, const DeviceSketch& sketch, int64_t dim, const DeviceHead& head, const int64_t* list,
                    int64_t first, int64_t count, Trust trust) {
  Trace trace("head");
  const int64_t row_bytes = (head.columns + 1) * sizeof(float);
  const int64_t most =
      lesser(count, greater<int64_t>(1, lesser<int64_t>(call.workspace.sketch_bytes(), 16 << 20) / row_bytes));
  float* projected = reinterpret_cast<float*>(call.workspace.sketch.reserve<char>(most * row_bytes));
  uint32_t* arrivals = reinterpret_cast<uint32_t*>(projected + most * head.columns);
  for (int64_t done = 0; done < count; done += most) {
    const int rows = int(lesser(most, count - done));
    fill_bytes(arrivals, 0, ceil_div(rows, kVectors) * sizeof(uint32_t), call.stream);
    code(call, RowsToCode{sketch, head, list ? list + done : nullptr, first + done, dim, trust}, rows, projected,
         arrivals);
    call.pace(double(rows) * dim * head.columns / (50 * call.workspace.info.multiprocessors));
  }
}

void code_head_queries(Call& call, const Batch& batch, const DeviceHead& head, const float* centre, Trust trust) {
  Trace trace("project");
  code(call, QueriesToCode{batch, head, centre, batch.dim, trust}, batch.count, batch.head.projected,
       batch.head.arrivals);
}

void sharpen(Call& call, const Batch& batch, const Segment& segment) {
  Trace trace("sharpen");
  const int shares =
      int(lesser<int64_t>(greater<int64_t>(8, ceil_div(16 * call.workspace.info.multiprocessors, batch.count)),
                          ceil_div(batch.capacity, 256)));
  launch_chained(call, sharpen_kernel, int64_t(batch.count) * shares, kBlock, 0, batch, segment, shares);
}

}  // namespace simsearch::gpu
