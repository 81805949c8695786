// The launches around a scan, in the order that a search makes them. All are asynchronous.
#pragma once

#include "../predicate.h"
#include "views.h"
#include "workspace.h"

namespace simsearch::gpu {

// sketch.cu

// Reads the queries (`picks` chooses among them), and readies them for a scan. Only that of the sketch has a `centre`.
// `threshold` is the merit they start with.
void prepare_queries(Call& call, const Batch& batch, const Rows& queries, const uint32_t* picks, const float* centre,
                     float threshold, Trust trust);

// `centre` is padded with zeros to code_pitch(dim). A row that is not usable always survives, and lowers *bad_row to
// its id where that is given.
void sketch_segment(Call& call, Metric metric, const Segment& segment, const float* centre, const DeviceSketch& to,
                    unsigned long long* bad_row);

// head.cu

// Codes these slots of a head from its sketch: those of `list`, or from `first` on.
void code_head_rows(Call& call, const DeviceSketch& sketch, int64_t dim, const DeviceHead& head, const int64_t* list,
                    int64_t first, int64_t count, Trust trust);
// Once, after `prepare_queries`.
void code_head_queries(Call& call, const Batch& batch, const DeviceHead& head, const float* centre, Trust trust);
// Gives every candidate the sketch's bound. None may have been rescored.
void sharpen(Call& call, const Batch& batch, const Segment& segment);

// coarse_scan.cu

void coarse_scan(Call& call, const Batch& batch, const Segment& segment, const DeviceHead& head, Stage stage);
// As Kernel::sample, with a leader for every 32 rows at most. They must fit.
void coarse_sample(Call& call, const Batch& batch, const Segment& segment, const DeviceHead& head, Stage stage);

// seed.cu

// Gives each query a first threshold from a sample of the segment, which a scan must still visit. Returns the size of
// the sample, or 0 for a batch that this does not suit.
int seed_thresholds(Call& call, const Batch& batch, const Segment& segment, bool sketch);

// gather.cu

// Copies the picked rows of a sketch.
void gather_sketch(Call& call, const Segment& from, const DeviceSketch& to);
// Copies rows `first` to `first + count` as adjacent elements of `type`: float32, or their own storable type.
void gather_vectors(Call& call, const Segment& from, int first, int count, Type type, void* to);
// Copies row i, of this many bytes, to row places[i].
void scatter_rows(Call& call, const char* rows, const int64_t* places, int64_t count, int64_t bytes, char* to);

// programs.cu

// Fills a mask of `runs` times kPredicateRows bits for each program. `columns` is null if none reads a key.
void run_programs(Call& call, const Step* const* programs, int count, const int64_t* const* columns, int64_t runs,
                  uint32_t* masks);

// refine.cu

// Sets each query's bar so that about as many candidates reach it as should enter its best k, if the last stage held
// this `share` of the rows seen. Those that fall short stay, so the share affects only speed. `blunt` candidates,
// which have only a head's bound, are ranked less surely, so more of them reach it.
void set_bars(Call& call, const Batch& batch, const Segment& segment, double share, bool blunt);
// Moves the rescored candidates among the hits, raises the cutoffs, and drops the candidates that are beaten. Given
// `answers`, it goes on to write them.
void merge(Call& call, Batch& batch, const Segment& segment, const Outlook& outlook, const Answers& answers = {});
// Raises the thresholds by the most promising candidates, which it rescores on the side. It keeps those that still
// survive, or for a sample's leaders none.
void take_thresholds(Call& call, const Batch& batch, const Segment& segment, bool blunt, bool keep);
void report_outcomes(Call& call, const Batch& batch, const Report& report);
// Keeps only the rescored candidates that reach the threshold.
void keep_in_range(Call& call, const Batch& batch);

// answer.cu and sort.cu, for `merge` to call

// These two do a last merge's work, or return false for a batch that they do not suit.
bool answer_directly(Call& call, const Batch& batch, const Segment& segment, const Answers& answers);
bool sort_candidates(Call& call, const Batch& batch, const Segment& segment, const Answers& answers);
void sort_best(Call& call, const Batch& batch, const Segment& segment, const Answers& answers);

// groups.cu, for `set_bars` and `merge` to call

constexpr uint32_t kLeaderBuckets = 2048;

// Lets only the most promising candidate of each of the most promising groups reach the bar. 2 k must not pass the
// buckets.
void choose_leaders(Call& call, const Batch& batch, const Segment& segment);
// Drops the hits that another of their group beats, and the candidates that cannot beat it.
void thin_groups(Call& call, const Batch& batch, const Segment& segment);

// rescore.cu

// Rescores the candidates that reach their cutoff and, unless `all`, their bar. Given a trust, it tests them in
// float32 first, so that only those that can still make the result reach float64, which most cards are slow at.
void rescore(Call& call, const Batch& batch, const Segment& segment, bool all, const Trust* in_float32);
// Gives canonical scores to the pairs that a float32 scan of this many rows could not estimate.
void mend_matrix(Call& call, const Batch& batch, const Segment& segment, int rows);
// Cosines of row i with row i. A pair with a bad first row gets -infinity, and one with a bad second row +infinity.
void reduce_pairs(Call& call, const Rows& a, const Rows& b, float* out);
void add_pairs_atomically(Call& call, const Rows& a, const Rows& b, float* out);
// Lowers *first to twice the number of the first infinite score, plus one if it is positive.
void find_bad_pair(Call& call, const float* scores, int64_t count, unsigned long long* first);

}  // namespace simsearch::gpu
