#include "few_rows.h"

#include <algorithm>

#include "across_queries.h"
#include "costs.h"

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
        bound_(search.corpus, rows.largest_square),
        out_(out),
        k_(int(out.k)),
        by_bounds_(by_bounds && rows.bounded),
        affordable_(affordable_candidates(search, rows.count, out.k)),
        lines_((round_up(at_once, kBoundQueries) + 1) * rows.pitch),
        spare_(line(int(round_up(at_once, kBoundQueries)))),
        places_((at_once + 1) * rows.pitch),
        ranked_(&places_[at_once * rows.pitch]),
        widened_(at_once * ExactQuery::room(dim_)) {
    if (!is_plain_float32(search.queries)) converted_ = Buffer<float>(at_once * dim_);
  }

  // Throws BadRow.
  void answer(int64_t first, int count) {
    const bool bounds = by_bounds_ && !rest_.take();
    int bounded = 0, exact = 0;
    for (int i = 0; i < count; ++i) {
      Query& query = queries_[i];
      query.number = first + i;
      query.values = read_row(ops_, search_.queries.slice(first + i, 1), converted_ ? &converted_[i * dim_] : nullptr);
      query.square = ops_.square(query.values, dim_);
      if (!is_finite(query.square)) throw BadRow{BadRow::query, query.number};
      if (query.square == 0 && metric_ != Metric::l2) {
        std::fill_n(out_.scores + query.number * k_, k_, 0.0f);
        std::copy_n(rows_.ids.get(), k_, out_.ids + query.number * k_);
      } else {
        (bounds && in_range(query.square) ? bounded_[bounded++] : exact_[exact++]) = &query;
      }
    }
    if (bounded) {
      make_bounds(bounded);
      // A query's steps wait for each other, so each step is taken for all of them, which the CPU then overlaps.
      for (int i = 0; i < bounded; ++i) bounded_[i]->least = ops_.find_bar(line(i), rows_.count, k_, spare_);
      for (int i = 0; i < bounded; ++i) allow_margin(*bounded_[i]);
      for (int i = 0; i < bounded; ++i) list_by_bounds(*bounded_[i], i);
      for (int i = 0; i < bounded; ++i) rescore(*bounded_[i]);
      for (int i = 0; i < bounded; ++i) {
        if (!answer_by_bounds(*bounded_[i])) exact_[exact++] = bounded_[i];
      }
      rest_.note(2 * exact <= count);
    }
    if (exact) make_merits(exact);
    for (int i = 0; i < exact; ++i) answer_by_merits(*exact_[i], i);
  }

 private:
  // Some rows of a line. Their values take the line's first places.
  struct List {
    float* values;
    int* places;
    int count;

    // Keeps those that reach `least`, but of those that only equal it no more than `ties`.
    void narrow(float least, int ties) {
      int kept = 0;
      for (int i = 0; i < count; ++i) {
        const float value = values[kept] = values[i];
        places[kept] = places[i];
        ties -= value == least;
        kept += (value > least) | ((value == least) & (ties >= 0));
      }
      count = kept;
    }
  };

  struct Query {
    int64_t number;
    const float* values;
    double square;
    List listed;
    float least;  // of the listed rows' values
    float margin;
  };

  float* line(int i) const { return &lines_[i * rows_.pitch]; }

  void make_bounds(int count) {
    const float* values[kQueriesAtOnce];
    for (int i = 0; i < round_up(count, kBoundQueries); ++i) values[i] = bounded_[i < count ? i : 0]->values;
    ops_.bound_lines(rows_.bound_scan(), count, values, lines_.get());
  }

  void make_merits(int count) {
    const ExactScan& all = rows_.exact_scan();
    ExactQuery queries[kQueriesAtOnce];
    for (int i = 0; i < count; ++i) {
      queries[i] =
          ops_.widen_query(metric_, exact_[i]->values, exact_[i]->square, dim_, &widened_[i * ExactQuery::room(dim_)]);
    }
    for (int row = 0, piece = exact_piece(ops_, dim_); row < all.rows; row += piece) {
      ExactScan some = all;
      some.rows = lesser(piece, all.rows - row), some.values += row, some.panels += row * all.room();
      for (int i = 0; i < count; i += kExactQueries)
        ops_.exact_merits(some, lesser(kExactQueries, count - i), queries + i, line(i) + row);
    }
  }

  List list_reaching(int i, float least) {
    int* places = &places_[i * rows_.pitch];
    return {line(i), places, ops_.list_reaching(line(i), rows_.count, least, line(i), places)};
  }

  void allow_margin(Query& query) const { query.least -= query.margin = bound_.margin(query.square, query.least); }

  // Lists none where too many rows are near the k-th.
  void list_by_bounds(Query& query, int i) {
    List& listed = query.listed = list_reaching(i, query.least);
    if ((listed.count - k_) * listed_row_nanoseconds(dim_) > narrowing_nanoseconds(listed.count)) {
      query.least = greater(query.least, ops_.find_bar(listed.values, listed.count, k_, spare_) - query.margin);
      listed.narrow(query.least, listed.count);
    }
    if (listed.count > affordable_) listed.count = 0;
  }

  void rescore(const Query& query) {
    const List& listed = query.listed;
    ops_.merits_of_rows(metric_, query.values, dim_,
                        {rows_.values.get(), rows_.squares.get(), listed.places, listed.count}, listed.values);
  }

  // The margin should do, but only the cutoff proves that it did.
  bool answer_by_bounds(const Query& query) {
    return query.listed.count >= k_ && bound_.rules_out(query.square, query.least, write(query.number, query.listed));
  }

  // Before the rows are sorted.
  bool pays_to_narrow(int count) const {
    return k_ == 1 ? count > 1 : (count - k_) * kSortingNanoseconds > narrowing_nanoseconds(count) / 2;
  }

  void answer_by_merits(const Query& query, int i) {
    const float bar = pays_to_narrow(rows_.count) ? ops_.find_bar(line(i), rows_.count, k_, spare_) : -kInfinity;
    List listed = list_reaching(i, bar);
    if (pays_to_narrow(listed.count)) listed.narrow(ops_.find_bar(listed.values, listed.count, k_, spare_), k_);
    write(query.number, listed);
  }

  // The best k of rows that are listed with their merits. Returns the last one's.
  float write(int64_t query, const List& listed) {
    const auto [merits, places, count] = listed;
    if (count == 1) {
      ranked_[0] = 0;
    } else if (count <= kMostCounted) {
      ops_.rank_few(merits, count, ranked_);
    } else {
      if (!keys_) keys_ = Buffer<uint64_t>(2 * rows_.count);
      for (int i = 0; i < count; ++i) keys_[i] = sorting_key(merits[i], i);
      const uint64_t* sorted = sort_keys(keys_.get(), count, keys_.get() + count, search_.team);
      for (int j = 0; j < k_; ++j) ranked_[j] = int(uint32_t(sorted[j]));
    }
    float* scores = out_.scores + query * k_;
    int64_t* ids = out_.ids + query * k_;
    const int64_t* row_ids = rows_.ids.get();
    for (int j = 0; j < k_; ++j)
      scores[j] = score_of(metric_, merits[ranked_[j]]), ids[j] = row_ids[places[ranked_[j]]];
    return merits[ranked_[k_ - 1]];
  }

  const Search& search_;
  const RowOps& ops_;
  const Metric metric_;
  const int64_t dim_;
  LaidOutRows& rows_;
  const LineBound bound_;
  const TopK out_;
  const int k_;
  const bool by_bounds_;
  const double affordable_;
  Rest<1, 6> rest_;  // of the bounds
  Buffer<float> lines_, converted_;
  float* const spare_;
  Buffer<int> places_;  // of each line's listed rows
  int* const ranked_;   // places in one list
  Buffer<double> widened_;
  Buffer<uint64_t> keys_;
  Query queries_[kQueriesAtOnce], *bounded_[kQueriesAtOnce], *exact_[kQueriesAtOnce];
};

}  // namespace

bool search_few_rows(const Search& search, const TopK& out) {
  const int64_t queries = search.queries.count, count = search.filter.passing;
  if (!search.any_scan || search.own || search.groups || search.head.forced || queries == 0 || out.k == 0 ||
      count > kMostRows || count * search.corpus.dim > kMostValues || search.corpus.dim > kMaxSketchDim)
    return false;
  const FewRowsPlan plan = plan_for_few_rows(search, out.k);
  if (!plan.threads) return false;
  LaidOutRows rows(search, out.k);
  if (!rows.finite) return false;
  const bool across = plan.way == FewRowsPlan::across_queries;
  const int at_once =
      int(lesser<int64_t>(across ? AcrossQueries::at_once(search) : kQueriesAtOnce, ceil_div(queries, plan.threads)));
  std::atomic<int64_t> next{0};
  const auto answer_with = [&](auto&& answerer) {
    for (int64_t first; (first = next.fetch_add(at_once)) < queries;) {
      if (first) search.team.poll();
      answerer.answer(first, int(lesser<int64_t>(at_once, queries - first)));
      search.team.give_way();
    }
  };
  const auto work = [&] {
    across ? answer_with(AcrossQueries(search, rows, out))
           : answer_with(Answerer(search, rows, out, at_once, plan.way == FewRowsPlan::by_bounds));
  };
  search.team.run(plan.threads, std::cref(work), plan.nanoseconds);
  return true;
}

}  // namespace simsearch::cpu
