// How large the stages of a scan are. Every choice here affects only speed.
//
// A stage that multiplies the rows seen by g should displace about (g - 1) k of a query's best k, and leaves a few
// candidates for each of those. Launches make few stages cheaper, and candidates make many cheaper.
#pragma once

#include "kernels.h"
#include "source.h"

namespace simsearch::gpu {

// Times that are not in nanoseconds are in bytes read. A scan reads a row in the time that it multiplies so many.
constexpr double kQueriesPerRead = 250;
inline double row_time(double bytes, int queries) { return bytes * greater(1.0, queries / kQueriesPerRead); }

// The kernels of larger batches fill the card, and lose more than they gain by blocks that start early (chain.h).
constexpr int kMostChainedQueries = 256;

// Whether a threshold would drop too few of these rows to be worth a stage.
inline bool wants_most(int64_t k, double rows) { return 4.0 * k >= rows; }

// Of a first stage, for a small k. Few queries get more, since they cost only launches.
double usual_first_rows(int queries);

// The candidates that a query should have room for. Where rows are `streamed` it gets less, since each batch sends them
// all again.
int64_t wanted_candidates(int64_t k, int64_t dim, Way way, bool grouped, bool guesses, bool streamed);

// Far more candidates than outlast a merge where the bound prunes, even if some tiles are nothing but near copies.
double unusual_candidates(const Batch& batch);

// A threshold is guessed from a scattered `share` of the rows, as the merit of their hit of this rank. Rarely do fewer
// than k of all the rows reach it, even if one tile has nothing but hits.
int64_t guessed_rank(int64_t k, double share);

// The most tiles that cannot overflow a query's room, even if every row survives.
int tiles_that_fit(const Batch& batch, const Part& part, int tiles_left);

// The tiles for Kernel::sample to give the best k their first thresholds from, or 0 where that would not pay.
int tiles_to_sample(const Call& call, const Batch& batch, const Part& part);

// The next stage of a search for the best k, after `seen` rows that passed the filter.
int tiles_for_best(const Batch& batch, const Part& part, int tiles_left, double seen);

// Whether the device rescores all that a stage of `rows` left in less time than so many launches take to choose
// among them. `earlier` rows were a sample of it.
bool cheaper_to_rescore_all(const DeviceInfo& card, const Batch& batch, double rows, double earlier, int launches);

// Whether the card's float64 arithmetic is slower than its memory, so that a pass in float32 first saves time.
bool has_slow_float64(const DeviceInfo& card);

// Whether `take_thresholds`, which rescores with one block for each query, takes less time than a round's launches.
bool one_block_can_raise(const DeviceInfo& card, const Batch& batch);

// Rough times, which keep the work that is queued short enough to interrupt.
double scan_nanoseconds(const Call& call, const Batch& batch, double rate, int tiles);
double rescoring_nanoseconds(const Call& call, const Batch& batch, int tiles);

}  // namespace simsearch::gpu
