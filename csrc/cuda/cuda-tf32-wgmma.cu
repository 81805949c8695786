// The rounded scan on Hopper (see wgmma_ring.h), for float32 rows that the copy engine can take as they are. Two
// further warps sum the rows' squares from the same slices.
#include "../gpu/operands.h"
#include "wgmma_ring.h"
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#include "survivor_queue.h"
#endif

namespace simsearch::gpu {
namespace {

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
constexpr int kSquarers = 64, kOwnRows = kTileRows / kSquarers;

// One of the squarers, each of which releases every slice.
class Squarer {
 public:
  SS_DEVICE Squarer(const Segment& segment, int first_row) {
    SS_UNROLL for (int r = 0; r < kOwnRows; ++r) admitted_[r] = segment.admits(first_row + row(r));
  }

  SS_DEVICE void read_tile(Ring& ring) {
    for (int step = 0; step < ring.steps; ++step) {
      const auto* chunks = reinterpret_cast<const Four<float>*>(ring.take().rows);
      // The order does not matter, so each of eight neighbours starts in another bank.
      SS_UNROLL for (int i = 0; i < 8 * kOwnRows; ++i) {
        const Four<float> x = chunks[8 * row(i % kOwnRows) + (i / kOwnRows ^ lane() % 8)];
        squares_[i % kOwnRows] = FloatOperands<FloatReader>::add_square(squares_[i % kOwnRows], x);
        SS_UNROLL for (int w = 0; w < 4; ++w) bits_[i % kOwnRows] |= bit_cast<uint32_t>(x.v[w]);
      }
      ring.release();
    }
  }

  SS_DEVICE void write_terms(Metric metric, RowTerms* terms) const {
    SS_UNROLL for (int r = 0; r < kOwnRows; ++r) {
      const RowTerms own = bits_[r] << 1 ? truncated_row_terms(metric, squares_[r]) : zero_row_terms();
      terms[row(r)] = admitted_[r] ? own : never_survives();
    }
  }

 private:
  static SS_DEVICE int row(int r) { return r * kSquarers + threadIdx.x % kSquarers; }

  bool admitted_[kOwnRows];
  float squares_[kOwnRows] = {};
  uint32_t bits_[kOwnRows] = {};
};

// Turns a thread's products into their bounds. Returns which fours reach a cutoff; see SurvivorQueue::add.
SS_DEVICE uint32_t bound_fours(float (&sums)[128], const Cutoffs<2>& cutoffs, const RowTerms* terms) {
  uint32_t passed = 0;
  SS_UNROLL for (int j = 0; j < 64; ++j) {
    const RowTerms row = terms[tile_row(j)];
    SS_UNROLL for (int i = 0; i < 2; ++i) {
      // Adding -0 changes nothing, so the compiler leaves out the terms that only codes have.
      QueryFactors<float> q = cutoffs.factors[i];
      q.residual = q.length = -0.0f;
      float& value = sums[sum_of(i, j)];
      value = upper_bound(finite_product(value, row), q, row.step, row.constant, row.weight, 0.0f, 0.0f);
      if (!(value < cutoffs.values[i])) passed |= 1u << (j / 4 * 2 + i);
    }
  }
  return passed;
}

SS_DEVICE void append_bounds(const Batch& batch, const Passed& passed) {
  const auto row = [&](int j) { return passed.row(j); };
  const auto upper = [&](int, int j) { return bit_cast<float>(passed.words.v[j]); };
  const float cutoff = batch.cutoffs[lesser(passed.query, batch.count - 1)];
  uint32_t reaching = 0;
  SS_UNROLL for (int j = 0; j < 4; ++j) reaching |= uint32_t(!(upper(0, j) < cutoff)) << j;
  uint32_t survivors[1] = {own_admitted(batch, passed.query, reaching, row)};
  append<4>(batch, survivors, [&](int) { return passed.query; }, row, upper);
}
#endif

__global__ void __launch_bounds__(kThreads, 1)
    tf32_wgmma_kernel(Chain chain, const __grid_constant__ CUtensorMap query_map,
                      const __grid_constant__ CUtensorMap row_map, Batch batch, Segment segment, Stage stage) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  extern __shared__ char dynamic[];
  __shared__ Ring::Barriers barriers;
  __shared__ ptx::Barrier filled[2], used[2];
  __shared__ RowTerms terms[2][kTileRows];
  __shared__ QueueStorage queues[kGroups][4];

  const OwnTiles own(batch, stage);
  const unsigned tiles = own.count();
  Ring ring(dynamic, barriers, int(batch.dim * sizeof(float)));
  const int group = shuffle(threadIdx.x / 128, 0), warp = shuffle(threadIdx.x % 128 / 32, 0);
  if (threadIdx.x == 0) {
    barriers.init(4 * kGroups + kSquarers);
    for (int i = 0; i < 2; ++i) filled[i].init(kSquarers), used[i].init(128 * kGroups);
    ptx::publish_barriers();
  }
  chain.wait();
  bool any_open = false;
  for (int query = threadIdx.x; query < batch.count && !any_open; query += kThreads)
    any_open = !batch.states[query].overflow;
  if (!__syncthreads_or(any_open)) return;

  if (group == kGroups) {
    ptx::shrink_registers<88>();
    for (unsigned nth = 0; warp == 0 && lane() == 0 && nth < tiles; ++nth)
      ring.load(query_map, row_map, own.first_query(nth), own.first_row(nth), kTileQueries);
    for (unsigned nth = 0; warp >= 2 && nth < tiles; ++nth) {
      Squarer squarer(segment, own.first_row(nth));
      squarer.read_tile(ring);
      used[nth % 2].wait((nth / 2 & 1) ^ 1);
      squarer.write_terms(batch.metric, terms[nth % 2]);
      filled[nth % 2].arrive();
    }
  } else {
    ptx::grow_registers<208>();
    float sums[128];
    SurvivorQueue survivors(queues[group][warp], [&](const Passed& passed) { append_bounds(batch, passed); });
    for (unsigned nth = 0; nth < tiles; ++nth) {
      const int first_query = own.first_query(nth) + group * kGroupQueries + warp * 16;
      const int query = first_query + lane() / 4;
      const Cutoffs<2> cutoffs(batch, [&](int i) { return query + 8 * i; });
      ring.multiply(sums, group);
      const int first_row = own.first_row(nth);
      ring.finish(sums);
      filled[nth % 2].wait(nth / 2 & 1);
      if (first_query < batch.count) survivors.add(bound_fours(sums, cutoffs, terms[nth % 2]), sums, query, first_row);
      used[nth % 2].arrive();
    }
    survivors.drain();
  }
#endif
}

}  // namespace

bool has_tf32_wgmma() { return reserve_ring(tf32_wgmma_kernel); }

bool suits_tf32_wgmma(const Rows& rows) {
  return rows.type == Type::f32 && reads_in_fours(rows) && rows.row_stride >= 4 * rows.dim && rows.dim <= kMaxFloatDim;
}

void tf32_wgmma_scan(const ScanWork& work) {
  const Batch& batch = work.batch;
  const Rows& rows = work.segment.vectors;
  const int64_t bytes = batch.dim * sizeof(float);
  launch_chained(work.call, tf32_wgmma_kernel, persistent_blocks(work), kThreads, kRingBytes,
                 map_lines(batch.scaled, batch.count, bytes, batch.pitch * sizeof(float), kTileQueries),
                 map_lines(rows.data, work.segment.count, bytes, rows.row_stride, kTileRows), batch, work.segment,
                 work.stage);
}

}  // namespace simsearch::gpu
