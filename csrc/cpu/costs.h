// Rough times of one thread in nanoseconds, by which a search chooses how to scan. They affect only speed.
#pragma once

#include "search.h"

namespace simsearch::cpu {

// Of one pair that has survived a bound. A float32 scan has its row at hand.
inline double rescoring_nanoseconds(const Corpus& corpus, bool sketch) {
  const bool scattered = sketch && corpus.borrowed.data && !corpus.borrowed.dense();
  return 30 + corpus.dim * (scattered ? 2 : 1 / 6.0);
}

// Whether a sketch scan that let so many pairs survive in vain beat a float32 scan, which for short rows costs little
// more.
inline bool sketch_paid(const Search& search, int64_t rows, int queries, int64_t in_vain) {
  const double spared = search.corpus.dim * (0.1 + queries * (1 / search.kernel.float_rate - 1 / search.kernel.rate));
  return in_vain * lesser(12, queries + 1) <= rows * queries && 20 * in_vain <= rows * spared;
}

// Whether so many pairs are sooner sorted by their rows first, so that each row is read once.
inline bool sorting_pays(const Corpus& corpus, double pairs, int64_t rows) {
  return corpus.dim >= 48 && pairs >= rows + 200;
}

// Whether an array is sooner scanned as it is, which leaves a row that is rescored to be read again. Rows of float64
// are then narrowed anew for each query.
inline bool in_place_pays(const Rows& array, int queries, double rescored, int64_t rows) {
  return 8 * rescored <= rows && (queries <= 3 || !array.dense());
}

// Of one query, with rows that have been laid out.
inline double merit_line_nanoseconds(const Search& search, int64_t rows) {
  const int panel = search.kernel.ops->exact_panel;
  return round_up(rows, panel) * (8 + search.corpus.dim / (search.corpus.metric == Metric::l2 ? 1.8 : 2.3)) / panel;
}

inline double interleaved_nanoseconds(const Search& search, int64_t rows, int64_t queries) {
  return rows * (2 + 0.4 * search.corpus.dim) + queries * merit_line_nanoseconds(search, rows);
}

inline double uninterleaved_nanoseconds(const Search& search, int64_t rows, int64_t queries) {
  const double reading = rows * (3 + search.corpus.dim * (search.corpus.metric == Metric::l2 ? 0.15 : 0.2));
  return reading + queries * (3 * rows + 1.3 * merit_line_nanoseconds(search, rows));
}

// Whether so many queries repay the exact scan for interleaving its rows.
inline bool interleaving_pays(const Search& search, int64_t rows, int64_t queries) {
  return interleaved_nanoseconds(search, rows, queries) < uninterleaved_nanoseconds(search, rows, queries);
}

inline double exact_scan_nanoseconds(const Search& search, int64_t rows, int64_t queries) {
  return lesser(interleaved_nanoseconds(search, rows, queries), uninterleaved_nanoseconds(search, rows, queries));
}

// The exact scan must promise to be so much quicker, since a bound often spares more than these figures say.
constexpr double kExactMargin = 1.4;

// Whether a bound, of which so many survivors were rescored and so many in vain, beat the exact scan of those rows.
inline bool bound_paid(const Search& search, bool sketch, int64_t rows, int queries, int64_t rescored,
                       int64_t in_vain) {
  const double scanning = rows * queries * search.corpus.dim / (sketch ? search.kernel.rate : search.kernel.float_rate);
  return scanning + 10 * in_vain + rescored * rescoring_nanoseconds(search.corpus, sketch) <=
         kExactMargin * exact_scan_nanoseconds(search, rows, queries);
}

struct Way {
  bool exact;
  double nanoseconds;
};

// The quicker of the kernel's scan and the exact one, where so many of each query's rows enter its results.
inline Way quicker_way(const Search& search, bool sketch, int64_t rows, int64_t queries, double hits) {
  constexpr double kKeeping = 35;
  const double dim = search.corpus.dim, rate = sketch ? search.kernel.rate : search.kernel.float_rate;
  const bool plain = queries <= (sketch ? search.kernel.sketch : search.kernel.floats)->few_for(search.corpus.dim);
  // Beside a sketch, a row is fetched for its first hit. A float32 scan reads every row, and works out its terms.
  const double for_rows =
      sketch ? lesser<double>(rows, queries * hits) * (60 + 0.2 * dim) : ((plain ? 3 : 15) + 0.1 * dim) * rows;
  const double bounded =
      for_rows + queries * (150 + dim + rows * (dim / rate + (plain ? 3 : 6.0 / search.kernel.ops->exact_panel)) +
                            hits * (rescoring_nanoseconds(search.corpus, sketch) + kKeeping));
  const double exact = exact_scan_nanoseconds(search, rows, queries) + queries * (0.5 * dim + hits * kKeeping) + 1000;
  return search.any_scan && kExactMargin * exact < bounded ? Way{true, exact} : Way{false, bounded};
}

// The rows that enter the best k at some time, if they come in no order.
inline double passing_hits(int64_t k, int64_t rows) {
  return k == 0 || k >= rows ? k : k * (1 + std::log(1.0 * rows / k));
}

// Of getting so many rows' codes, which a one-shot search makes again for each batch of queries.
inline double coding_nanoseconds(const Search& search, int64_t rows) {
  return rows * search.corpus.dim * (!search.kernel.sketch ? 0 : search.corpus.sketch ? 0.05 : 0.5);
}

// Whether so many threads sooner take queries of their own, `most_each` at a time, than share each query's rows. Each
// then goes through all the rows, but none has to start on every query or to contend for its results.
inline bool own_queries_pay(const Search& search, int64_t rows, int64_t queries, int64_t k, int threads,
                            int64_t most_each) {
  if (threads == 1 || queries == 1 || rows >= greater<int64_t>(2048, 16 * k) * threads) return false;
  const bool panels_for_all = queries >= kQueryGroup * threads;
  if (!panels_for_all && rows >= 256 * lesser<int64_t>(queries, threads)) return false;
  constexpr int64_t kHalfBlock = 1 << 17;  // values; with fewer for each, threads that shared rows would stand idle
  const double sharing_nanoseconds = lesser(queries, most_each * threads) * (1400 + 100.0 * k);
  return rows * search.corpus.dim < kHalfBlock * threads || coding_nanoseconds(search, rows) < sharing_nanoseconds;
}

// ---- Few rows; see few_rows.h ----

constexpr double kSortingNanoseconds = 8;  // for each row

inline double narrowing_nanoseconds(int rows) { return 70 + 4.0 * rows; }
inline double listed_row_nanoseconds(int64_t dim) { return 17 + dim / 7.0; }

// The most rows of a query that are sooner rescored than given a line of merits.
inline double affordable_candidates(const Search& search, int64_t rows, int64_t k) {
  return k + merit_line_nanoseconds(search, rows) / listed_row_nanoseconds(search.corpus.dim) / 2;
}

struct FewRowsPlan {
  int threads;  // 0: the usual search is quicker
  enum { by_bounds, by_merits, across_queries } way;
  double nanoseconds;
};

inline FewRowsPlan plan_for_few_rows(const Search& search, int64_t k) {
  const int64_t queries = search.queries.count, rows = search.filter.passing, panel = search.kernel.ops->bound_panel;
  const double dim = search.corpus.dim;
  const double bounds = round_up(queries, kBoundQueries) * round_up(rows, panel) * (0.2 + dim / (2.9 * panel)) +
                        queries * (30 + k * listed_row_nanoseconds(search.corpus.dim));
  const double merits = exact_scan_nanoseconds(search, rows, queries) + queries * 0.6 * dim;
  const double layout = 24 * rows + 0.6 * dim * round_up(rows, search.kernel.ops->exact_panel);
  const double one_by_one = lesser(bounds, merits) + queries * (50 + dim / 5 + 13 * k);
  const double across =
      exact_scan_nanoseconds(search, queries, rows) + rows * 0.6 * dim +
      round_up(queries, search.kernel.ops->exact_panel) * (3 + 0.1 * dim + k * (2 + 2.5 * rows / panel));
  const double work = lesser(one_by_one, across);
  const auto way = across < one_by_one ? FewRowsPlan::across_queries
                   : bounds < merits   ? FewRowsPlan::by_bounds
                                       : FewRowsPlan::by_merits;
  const int threads = int(lesser<int64_t>(search.team.threads_for(work), ceil_div(queries, kBoundQueries)));

  const double usual = 2000 + coding_nanoseconds(search, rows) +
                       quicker_way(search, search.kernel.sketch, rows, queries, passing_hits(k, rows)).nanoseconds;
  return {layout + work / threads < usual / search.team.threads_for(usual) ? threads : 0, way, work};
}

}  // namespace simsearch::cpu
