#include "few_rows.h"

#include <algorithm>

#include "costs.h"
#include "laid_out_rows.h"

namespace simsearch::cpu {
namespace {

constexpr int64_t kMostRows = 1 << 16, kMostValues = 1 << 22;
constexpr int kQueriesAtOnce = 4 * kBoundQueries, kMostCounted = 160;

// One thread's.
class Answerer {
 public:
  Answerer(const Search& search, LaidOutRows& rows, const TopK& out, int at_once, bool by_bounds)
      : search_(search),
        ops_(*search.kernel.ops),
        metric_(search.corpus.metric),
        dim_(search.corpus.dim),
        rows_(rows),
        out_(out),
        k_(int(out.k)),
        by_bounds_(by_bounds && rows.bounded),
        affordable_(affordable_candidates(search, out.k)),
        lines_((round_up(at_once, kBoundQueries) + 2) * rows.pitch),
        found_(&lines_[round_up(at_once, kBoundQueries) * rows.pitch]),
        spare_(found_ + rows.pitch),
        places_(2 * rows.pitch),
        ranked_(places_.get() + rows.pitch),
        widened_(at_once * dim_ + kPartialSums) {
    if (!is_plain_float32(search.queries)) converted_ = Buffer<float>(at_once * dim_);
  }

  // Throws BadRow.
  void answer(int64_t first, int count) {
    const bool bounds = by_bounds_ && !rest_.take();
    int bounded = 0, exact = 0;
    for (int i = 0; i < count; ++i) {
      Query query{first + i,
                  read_row(ops_, search_.queries.slice(first + i, 1), converted_ ? &converted_[i * dim_] : nullptr),
                  0,
                  {}};
      query.square = ops_.square(query.values, dim_);
      if (!is_finite(query.square)) throw BadRow{BadRow::query, query.number};
      if (query.square == 0 && metric_ != Metric::l2) {
        std::fill_n(out_.scores + query.number * k_, k_, 0.0f);
        std::copy_n(rows_.ids.get(), k_, out_.ids + query.number * k_);
      } else {
        (bounds && in_range(query.square) ? bounded_[bounded++] : exact_[exact++]) = query;
      }
    }
    if (bounded) {
      make_bounds(bounded);
      for (int i = 0; i < bounded; ++i) {
        if (!answer_by_bounds(bounded_[i], line(i))) exact_[exact++] = bounded_[i];
      }
      rest_.note(2 * exact <= count);
    }
    if (exact) make_merits(exact);
    for (int i = 0; i < exact; ++i) answer_by_merits(exact_[i], line(i));
  }

 private:
  struct Query {
    int64_t number;
    const float* values;
    double square;
    QueryTerms terms;
  };

  float* line(int i) const { return &lines_[i * rows_.pitch]; }

  // The queries are multiplied as they are, and their products scaled.
  void make_bounds(int count) {
    const float* values[kQueriesAtOnce];
    QueryFactors<float> factors[kQueriesAtOnce];
    for (int i = 0; i < count; ++i) {
      QueryTerms& terms = bounded_[i].terms =
          float_query_terms(metric_, bounded_[i].square, dim_, search_.corpus.trust);
      if (metric_ != Metric::l2) terms.factors.step = float(1 / terms.norm);
      values[i] = bounded_[i].values, factors[i] = terms.factors;
    }
    for (int i = count; i % kBoundQueries; ++i) values[i] = values[0], factors[i] = factors[0];
    ops_.bound_lines(rows_.bound_scan(), count, values, factors, lines_.get());
  }

  void make_merits(int count) {
    const ExactScan& all = rows_.exact_scan();
    double squares[kQueriesAtOnce];
    for (int i = 0; i < count; ++i) {
      rows_.order().widen(exact_[i].values, &widened_[i * dim_]);
      squares[i] = exact_[i].square;
    }
    for (int row = 0, piece = exact_piece(ops_, dim_); row < all.rows; row += piece) {
      ExactScan some = all;
      some.rows = lesser(piece, all.rows - row), some.panels += row * dim_, some.squares += row;
      for (int i = 0; i < count; i += kExactQueries)
        ops_.exact_merits(some, lesser(kExactQueries, count - i), &widened_[i * dim_], squares + i, line(i) + row);
    }
  }

  // About twice as far as a bound of this size, and its cutoff, are from the truth.
  float margin(const Query& query, float bound) const {
    if (metric_ == Metric::cosine) return 2.5f * query.terms.factors.linear;
    if (metric_ == Metric::dot) return 2.5f * query.terms.factors.linear * __builtin_sqrtf(float(rows_.largest_square));
    const double row_square = lesser(rows_.largest_square, 4 * greater(query.square, query.square - bound));
    return float(2 * float_slack(dim_) * (query.square + row_square));
  }

  // Keeps the listed rows that reach `least`, but of those that only equal it no more than `ties`.
  int narrow(int count, float least, int ties) {
    int kept = 0;
    for (int i = 0; i < count; ++i) {
      const float value = found_[kept] = found_[i];
      places_[kept] = places_[i];
      ties -= value == least;
      kept += (value > least) | ((value == least) & (ties >= 0));
    }
    return kept;
  }

  // Declines where too many rows are near the k-th. The margin should do, but only the cutoff proves that it did.
  bool answer_by_bounds(const Query& query, float* line) {
    const float bar = ops_.find_bar(line, rows_.count, k_, spare_), allowed = margin(query, bar);
    float least = bar - allowed;
    int count = ops_.list_reaching(line, rows_.count, least, found_, places_.get());
    if ((count - k_) * listed_row_nanoseconds(dim_) > narrowing_nanoseconds(count)) {
      least = greater(least, ops_.find_bar(found_, count, k_, spare_) - allowed);
      count = narrow(count, least, count);
    }
    if (count > affordable_ || count < k_) return false;
    ops_.merits_of_rows(metric_, query.values, query.square, dim_,
                        {rows_.values.get(), rows_.squares.get(), places_.get(), count}, widened_.get(), found_);
    return cutoff(metric_, query.terms, write(query, count)) >= least;
  }

  // Before the rows are sorted.
  bool pays_to_narrow(int count) const {
    return k_ == 1 ? count > 1 : (count - k_) * kSortingNanoseconds > narrowing_nanoseconds(count) / 2;
  }

  void answer_by_merits(const Query& query, float* line) {
    int count = rows_.count;
    const float bar = pays_to_narrow(count) ? ops_.find_bar(line, count, k_, spare_) : -kInfinity;
    count = ops_.list_reaching(line, count, bar, found_, places_.get());
    if (pays_to_narrow(count)) count = narrow(count, ops_.find_bar(found_, count, k_, spare_), k_);
    write(query, count);
  }

  // The best k of the listed rows, whose merits have been found. Returns the last one's.
  float write(const Query& query, int count) {
    if (count == 1) {
      ranked_[0] = 0;
    } else if (count <= kMostCounted) {
      ops_.rank_few(found_, count, ranked_);
    } else {
      if (!keys_) keys_ = Buffer<uint64_t>(2 * rows_.count);
      for (int i = 0; i < count; ++i) keys_[i] = sorting_key(found_[i], i);
      const uint64_t* sorted = sort_keys(keys_.get(), count, keys_.get() + count, search_.team);
      for (int j = 0; j < k_; ++j) ranked_[j] = int(uint32_t(sorted[j]));
    }
    float* scores = out_.scores + query.number * k_;
    int64_t* ids = out_.ids + query.number * k_;
    const int64_t* row_ids = rows_.ids.get();
    const int* places = places_.get();
    for (int j = 0; j < k_; ++j)
      scores[j] = score_of(metric_, found_[ranked_[j]]), ids[j] = row_ids[places[ranked_[j]]];
    return found_[ranked_[k_ - 1]];
  }

  const Search& search_;
  const RowOps& ops_;
  const Metric metric_;
  const int64_t dim_;
  LaidOutRows& rows_;
  const TopK out_;
  const int k_;
  const bool by_bounds_;
  const double affordable_;
  Rest<1, 6> rest_;  // of the bounds
  Buffer<float> lines_, converted_;
  float *const found_, *const spare_;  // the first has a value for each listed row
  Buffer<int> places_;                 // of the listed rows
  int* const ranked_;                  // places in that list
  Buffer<double> widened_;
  Buffer<uint64_t> keys_;
  Query bounded_[kQueriesAtOnce], exact_[kQueriesAtOnce];
};

}  // namespace

bool search_few_rows(const Search& search, const TopK& out) {
  const int64_t queries = search.queries.count, count = search.filter.passing;
  if (!search.any_scan || search.own || search.groups || search.head.forced || queries == 0 || out.k == 0 ||
      count > kMostRows || count * search.corpus.dim > kMostValues || search.corpus.dim > kMaxSketchDim)
    return false;
  const FewRowsPlan plan = plan_for_few_rows(search, out.k);
  if (!plan.threads) return false;
  LaidOutRows rows(search);
  if (!rows.finite) return false;
  const int at_once = int(lesser<int64_t>(kQueriesAtOnce, ceil_div(queries, plan.threads)));
  std::atomic<int64_t> next{0};
  const auto work = [&] {
    Answerer answerer(search, rows, out, at_once, plan.by_bounds);
    for (int64_t first; (first = next.fetch_add(at_once)) < queries;) {
      if (first) search.team.poll();
      answerer.answer(first, int(lesser<int64_t>(at_once, queries - first)));
      search.team.give_way();
    }
  };
  search.team.run(plan.threads, std::cref(work), plan.nanoseconds);
  return true;
}

}  // namespace simsearch::cpu
