// The exact scan for many queries: a tile of queries by one of rows, from its sums to its candidates.
#include "chain.h"
#include "select.h"
#include "tile_product.h"

namespace simsearch::gpu {
namespace {

struct Sides {
  Side queries, rows;
};

template <class Shape>
class Tile : TileProduct<Shape> {
  using Product = TileProduct<Shape>;
  using Slices = typename Product::Slices;
  using Sums = typename Product::Sums;
  using Queries = typename Product::Queries;
  using RowLoader = typename Product::RowLoader;
  using Product::own_query;
  using Product::own_row;

 public:
  struct Results {
    uint32_t keys[Shape::kQueries][Shape::kRows + 4];
    ExactTerms queries[Shape::kQueries], rows[Shape::kRows];
    Bar bars[Shape::kQueries];
    uint32_t highest[Shape::kQueries];  // of a query's keys
    uint32_t doubts;
  };
  union Shared {
    Slices slices;
    Results results;
  };

  SS_DEVICE Tile(const Batch& batch, const Segment& segment, Shared& shared, int first_query, int first_row)
      : batch_(batch),
        segment_(segment),
        slices_(shared.slices),
        results_(shared.results),
        first_query_(first_query),
        first_row_(first_row) {}

  // Leaves the keys of all pairs in shared memory. Returns how many are in doubt.
  template <bool kDifferences>
  SS_DEVICE uint32_t make_keys(const Sides& sides) {
    Sums sums = {};
    Queries queries(sides.queries,
                    [&](int i) { return sides.queries.rows.row(lesser(first_query_ + i, batch_.count - 1)); });
    RowLoader rows(sides.rows, [&](int i) { return segment_.vector(lesser(first_row_ + i, segment_.count - 1)); });
    Product::template multiply<kDifferences>(queries, rows, int(batch_.dim), slices_, sums);
    make_terms(queries, rows);
    __syncthreads();
    kDifferences || batch_.metric == Metric::l2 ? store_keys<true>(sums, !kDifferences)
                                                : store_keys<false>(sums, false);
    __syncthreads();
    return results_.doubts;
  }

  // For k = 1, once each query's highest key is sure and its row admitted.
  SS_DEVICE void append_highest() {
    const auto row = [&](int r) { return first_row_ + own_row(r); };
    uint32_t survivors[Shape::kOwnQueries] = {};
    SS_UNROLL for (int i = 0; i < Shape::kOwnQueries; ++i) {
      const uint32_t highest = results_.highest[own_query(i)];
      SS_UNROLL for (int r = 0; r < Shape::kOwnRows; ++r) survivors[i] |=
          uint32_t(results_.keys[own_query(i)][own_row(r)] == highest) << r;
      for (uint32_t left = survivors[i] &= highest ? ~0u : 0; left; left &= left - 1) {
        if (!results_.bars[own_query(i)].admits(highest, segment_, row(first_set(left)))) survivors[i] ^= left & -left;
      }
    }
    append<Shape::kOwnRows>(
        batch_, survivors, [&](int i) { return first_query_ + own_query(i); },
        [&](int r) { return row(r) | Candidate::kRescored; },
        [&](int i, int) { return float_of(results_.highest[own_query(i)]); });
  }

  // A wave for each line of keys. It counts all its lines first, so that their atomics are in flight together.
  SS_DEVICE void append_lines() {
    constexpr int kOwn = (Shape::kRows + kWave - 1) / kWave, kEach = Shape::kQueries / (Shape::kThreads / kWave);
    const int first = threadIdx.x / kWave * kEach;
    const auto row = [&](int j) { return first_row_ + j * kWave + lane(); };
    const auto is_real = [&](int j) { return j * kWave + lane() < Shape::kRows; };
    const auto read = [&](int i) {
      ExactLine<kOwn> line;
      SS_UNROLL for (int j = 0; j < kOwn; ++j) line.keys[j] =
          is_real(j) ? results_.keys[first + i][j * kWave + lane()] : 0;
      return line;
    };
    uint32_t count = 0;  // lane i has line i's
    for (uint64_t left = ballot(lane() < kEach && results_.highest[first + lane() % kEach]); left; left &= left - 1) {
      const int i = first_set(left);
      ExactLine<kOwn> line = read(i);
      const uint32_t found =
          line.template settle<AnyReader>(batch_, segment_, first_query_ + first + i, results_.bars[first + i], row);
      if (lane() == i) count = found;
      SS_UNROLL for (int j = 0; j < kOwn; ++j) {
        if (is_real(j)) results_.keys[first + i][j * kWave + lane()] = line.keys[j];
      }
    }
    const uint32_t place = count ? atomicAdd(batch_.counts + first_query_ + first + lane(), count) : 0;
    for (uint64_t left = ballot(count != 0); left; left &= left - 1) {
      const int i = first_set(left);
      read(i).append(batch_, first_query_ + first + i, shuffle(place, i), row);
    }
  }

 private:
  // A line's members take turns, so that the roots of several lines are taken at once.
  SS_DEVICE void make_terms(const Queries& queries, const RowLoader& rows) {
    constexpr int kPasses = Queries::kPasses + RowLoader::kPasses;
    if (threadIdx.x == 0) results_.doubts = 0;
    SS_UNROLL for (int first = 0; first < kPasses; first += Shape::kMembers) {
      const int own = first + Queries::member();
      SignedSquare square{};
      SS_UNROLL for (int p = first; p < lesser(int(kPasses), first + Shape::kMembers); ++p) {
        const SignedSquare share = p < Queries::kPasses ? queries.squares[p % Queries::kPasses]
                                                        : rows.squares[greater(0, p - Queries::kPasses)];
        const SignedSquare whole = share.total<Shape::kMembers>();
        if (p == own) square = whole;
      }
      const bool of_query = own < Queries::kPasses;
      make_terms(of_query, Queries::line(of_query ? own : own - Queries::kPasses), square);
    }
  }

  SS_DEVICE void make_terms(bool of_query, int line, SignedSquare square) {
    if (line >= (of_query ? Shape::kQueries : Shape::kRows)) return;
    bool wanted, usable = true;
    if (of_query) {
      QueryState& state = batch_.states[lesser(first_query_ + line, batch_.count - 1)];
      if (!is_finite(square.sum)) state.refuse();  // `prepare_queries` may not have read it
      wanted = (first_query_ + line < batch_.count) & !state.overflow & is_finite(state.square);
      results_.bars[line] = {state.threshold, state.last_id};
      results_.highest[line] = 0;
    } else {
      wanted = segment_.admits(first_row_ + line);
      usable = wanted && is_usable(segment_.vectors, segment_.vector(first_row_ + line), square.sum);
    }
    (of_query ? results_.queries : results_.rows)[line] = ExactTerms::of(batch_.metric, square, usable, !wanted);
  }

  template <bool kL2>
  SS_DEVICE void store_keys(const Sums& sums, bool expanded) {
    const double slack = reordering_slack(batch_.dim);
    constexpr int kAtOnce = 2;  // queries, with two rows
    uint32_t doubts = 0;
    SS_UNROLL for (int first = 0; first < Shape::kOwnQueries; first += kAtOnce) {
      ExactTerms q[kAtOnce];
      double below[kAtOnce];
      uint32_t highest[kAtOnce] = {};
      SS_UNROLL for (int i = 0; i < kAtOnce; ++i) {
        q[i] = results_.queries[own_query(first + i)];
        below[i] = step_down(results_.bars[own_query(first + i)].threshold);
      }
      SS_UNROLL for (int r = 0; r < Shape::kOwnRows; r += 2) {
        const ExactTerms x[2] = {results_.rows[own_row(r)], results_.rows[own_row(r + 1)]};
        const auto estimate = [&](int at) {
          return Estimate<kL2>(sums[first + at / 2][r + at % 2], q[at / 2], x[at % 2], slack, expanded);
        };
        uint32_t keys[2 * kAtOnce], any = 0;
        SS_UNROLL for (int at = 0; at < 2 * kAtOnce; ++at) any |= keys[at] =
            !q[at / 2].skipped & !x[at % 2].skipped & estimate(at).may_reach(below[at / 2]);
        if (any) {
          SS_UNROLL for (int at = 0; at < 2 * kAtOnce; ++at) {
            keys[at] = estimate(at).key() & -keys[at];
            highest[at / 2] = greater(highest[at / 2], keys[at]), doubts += keys[at] == kInDoubt;
          }
        }
        SS_UNROLL for (int i = 0; i < kAtOnce; ++i) reinterpret_cast<uint64_t&>(
            results_.keys[own_query(first + i)][own_row(r)]) = uint64_t(keys[2 * i + 1]) << 32 | keys[2 * i];
      }
      SS_UNROLL for (int i = 0; i < kAtOnce; ++i) {
        if (highest[i]) atomicMax(&results_.highest[own_query(first + i)], highest[i]);
      }
    }
    if (doubts) atomicAdd(&results_.doubts, doubts);
  }

  const Batch& batch_;
  const Segment& segment_;
  Slices& slices_;
  Results& results_;
  const int first_query_, first_row_;
};

template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocksAtOnce)
    exact_tile_kernel(Chain chain, Batch batch, Segment segment, Stage stage, Sides sides) {
  constexpr int kParts = kTileRows / Shape::kRows, kShortRow = 4;
  constexpr uint32_t kMostDoubts = Shape::kQueries * Shape::kRows / 32;  // more take longer than the tile again
  __shared__ typename Tile<Shape>::Shared shared;
  chain.wait();
  const int groups = (batch.count + Shape::kQueries - 1) / Shape::kQueries, part = blockIdx.x / groups;
  const int first_row = stage.first_row(part / kParts) + part % kParts * Shape::kRows;
  if (first_row >= segment.count) return;
  Tile<Shape> tile(batch, segment, shared, blockIdx.x % groups * Shape::kQueries, first_row);
  const bool l2 = batch.metric == Metric::l2;
  uint32_t doubts = l2 && batch.dim <= kShortRow ? ~0u : tile.template make_keys<false>(sides);
  if (l2 && doubts > kMostDoubts) __syncthreads(), doubts = tile.template make_keys<true>(sides);
  batch.k == 1 && !doubts && !batch.own ? tile.append_highest() : tile.append_lines();
}

struct Choice {
  void (*kernel)(Chain, Batch, Segment, Stage, Sides);
  int queries, rows, threads;
  double time_of_pair;  // on a multiprocessor that has several tiles
};

template <class Shape>
Choice choice(double time_of_pair) {
  return {exact_tile_kernel<Shape>, Shape::kQueries, Shape::kRows, Shape::kThreads, time_of_pair};
}

}  // namespace

// In the shape with which the busiest multiprocessor is done soonest.
void exact_tile_scan(const ScanWork& work) {
  constexpr int64_t kTilesToFillOne = 3;
  static const Choice choices[] = {
      choice<Shape<64, 64, 32, 32, 4, 1, 3>>(1), choice<Shape<32, 64, 32, 16, 4, 2, 4>>(1.12),
      choice<Shape<32, 32, 16, 16, 8, 2, 4>>(1.5), choice<Shape<32, 16, 16, 8, 8, 2, 5>>(2.8)};
  const auto tiles = [&](const Choice& shape) {
    return ceil_div(work.rows(), shape.rows) * ceil_div(work.batch.count, shape.queries);
  };
  const auto time = [&](const Choice& shape) {
    const int64_t each = ceil_div(tiles(shape), work.call.workspace.info.multiprocessors);
    return shape.time_of_pair * shape.queries * shape.rows * greater(each, kTilesToFillOne);
  };
  const Choice* best = choices;
  for (const Choice& shape : choices) best = time(shape) < time(*best) ? &shape : best;
  const Batch& batch = work.batch;
  Rows queries = dense_rows(batch.values, batch.count, batch.in_place ? batch.dim : round_up(batch.dim, 4), Type::f32);
  queries.row_stride = batch.pitch * sizeof(float);
  launch_chained(work.call, best->kernel, tiles(*best), best->threads, 0, batch, work.segment, work.stage,
                 Sides{Side(queries), Side(work.segment.vectors)});
}

}  // namespace simsearch::gpu
