// Rough times of one thread in nanoseconds, by which a search chooses how to scan. They affect only speed.
#pragma once

#include "search.h"

namespace simsearch::cpu {

// Of one pair that has survived a bound.
inline double rescoring_nanoseconds(int64_t dim) { return 30 + dim / 6.0; }

inline double exact_scan_nanoseconds(const Search& search, int64_t rows, int queries) {
  const int panel = search.kernel.ops->exact_panel;
  const double dim = search.corpus.dim, rate = panel * (search.corpus.metric == Metric::l2 ? 1.0 : 1.5);
  return round_up(rows, panel) * (0.6 * dim + queries * (1.2 + (dim + lesser(dim, 32.0)) / rate));
}

// The exact scan must promise to be so much quicker, since a bound often spares more than these figures say.
constexpr double kExactMargin = 1.5;

struct Way {
  bool exact;
  double nanoseconds;
};

// The quicker of the kernel's scan and the exact one, where so many of each query's rows enter its results.
inline Way quicker_way(const Search& search, bool sketch, int64_t rows, int queries, double hits) {
  constexpr double kFloatRate = 35, kKeeping = 20;
  const double dim = search.corpus.dim, rate = sketch ? search.kernel.rate : kFloatRate;
  const bool plain = queries <= (sketch ? search.kernel.sketch : search.kernel.floats)->few;
  const double bounded = queries * (150 + dim + rows * (dim / rate + (plain ? 3 : 0.5)) +
                                    hits * (rescoring_nanoseconds(search.corpus.dim) + kKeeping));
  const double exact = exact_scan_nanoseconds(search, rows, queries) + queries * (0.5 * dim + hits * kKeeping) + 1000;
  return search.any_scan && kExactMargin * exact < bounded ? Way{true, exact} : Way{false, bounded};
}

// The rows that enter the best k at some time, if they come in no order.
inline double passing_hits(int64_t k, int64_t rows) {
  return k == 0 || k >= rows ? k : k * (1 + std::log(1.0 * rows / k));
}

}  // namespace simsearch::cpu
