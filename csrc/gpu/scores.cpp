// The searches that keep no best k: ranges, the whole matrix, and pairs.
#include <algorithm>

#include "../cpu/results.h"
#include "steps.h"
#include "sweep.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

// Calls use(first, batch, sweep) for each batch of queries, prepared.
template <class Use>
void for_each_batch(const Search& search, Source& source, bool sketch, float threshold, int64_t wanted, Use use) {
  Call& call = search.call;
  const int64_t count = search.queries.rows.count;
  const BatchShape shape = shape_batches(call.workspace, count, search.corpus.dim, 0, wanted, source.part_rows(sketch));
  for (int64_t first = 0; first < count; first += shape.queries) {
    const int queries = int(lesser<int64_t>(shape.queries, count - first));
    Batch batch = place_batch(call.workspace, search.corpus, queries, 0, shape.capacity);
    Sweep sweep(search, source, batch, sketch, true);
    sweep.prepare(stage_queries(call, search.queries, first, queries), nullptr, threshold);
    use(first, batch, sweep);
    Outcome* outcomes = call.workspace.host_results.reserve<Outcome>(queries);
    report_outcomes(call, batch, outcomes);
    wait_for(call.stream);
    check_outcomes(outcomes, queries, first);
  }
}

}  // namespace

void range_search(const Search& search, Range& out) {
  Trace trace("simsearch.range_search");
  Call& call = search.call;
  const Corpus& corpus = search.corpus;
  const int64_t count = search.queries.rows.count;
  Source source(call, corpus, search.filter, search.resident, search.centre, count);
  out.hits.resize(count);
  int64_t total = 0;
  const auto collect = [&](int64_t first, Batch& batch, Sweep& sweep) {
    sweep.each_stage([&](const Part& part) {
      keep_in_range(call, batch);
      HostCandidates found(call, batch);
      check(GPU(MemsetAsync)(batch.counts, 0, batch.count * sizeof(uint32_t), call.stream), "clearing memory");
      for (int query = 0; query < batch.count; ++query) {
        if ((total += found.count(query)) > out.limit) throw TooManyResults{};
        std::for_each_n(found.begin(query), found.count(query), [&](const Candidate& hit) {
          out.hits[first + query].push_back({hit.value, corpus.id(part.slots[hit.row & ~Candidate::kRescored])});
        });
      }
    });
  };
  for_each_batch(search, source, scans_sketch(search), score_of(corpus.metric, out.threshold), 32768, collect);
  call.team.for_ranges(count, 10 + 50.0 * total / count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) cpu::sort_hits(out.hits[i].data(), out.hits[i].size(), call.team);
  });
}

void similarity(const Search& search, float* out) {
  Trace trace("simsearch.similarity");
  Call& call = search.call;
  const int64_t rows = search.corpus.count;
  Source source(call, search.corpus, search.filter, search.resident, nullptr, search.queries.rows.count);
  // The scores of a run of rows take the place of the candidates, on their way to the caller's matrix.
  const auto fill = [&](int64_t first, Batch& batch, Sweep& sweep) {
    batch.matrix = reinterpret_cast<float*>(batch.candidates);
    batch.matrix_pitch = 2 * int64_t(batch.capacity);
    source.for_each_part(false, [&](const Part& part) {
      for (int64_t row = 0; row < part.segment.count; row += batch.matrix_pitch) {
        Segment run = part.segment;
        run.count = int(lesser(batch.matrix_pitch, run.count - row));
        run.vectors = run.vectors.slice(row, run.count);
        run.first_id += row;
        const int tiles = int(ceil_div(run.count, kTileRows));
        sweep.scan(run, {0, tiles, tiles, 1});
        mend_matrix(call, batch, run);
        copy_lines(out + first * rows + run.first_id, rows * sizeof(float), batch.matrix,
                   batch.matrix_pitch * sizeof(float), run.count * sizeof(float), batch.count, call.stream);
      }
    });
  };
  for_each_batch(search, source, false, -kInfinity, 8192, fill);
}

void pair_cosines(Call& call, const Operand& a, const Operand& b, bool atomic, float* out) {
  Trace trace("simsearch.cosine");
  Workspace& workspace = call.workspace;
  const int64_t count = a.rows.count, dim = a.rows.dim;
  const int64_t piece =
      a.on_device && b.on_device ? count : greater<int64_t>(1, workspace.incoming_bytes() / (4 * dim));
  for (int64_t first = 0; first < count; first += piece) {
    const int64_t pairs = lesser(piece, count - first);
    const auto on_device = [&](const Operand& operand, DeviceMemory& memory) {
      if (operand.on_device) return operand.rows.slice(first, pairs);
      Corpus host;
      host.dim = dim;
      host.base = operand.rows;
      char* to = memory.reserve<char>(pairs * dim * size_of(stored_type(host)));
      upload_vectors(call, host, {nullptr, first, pairs}, to);
      return dense_rows(to, pairs, dim, stored_type(host));
    };
    const Rows x = on_device(a, workspace.incoming[0]), y = on_device(b, workspace.incoming[1]);
    unsigned long long bad = kNoRow;
    float* scores = a.on_device ? out + first : workspace.host_results.reserve<float>(pairs);
    (atomic ? add_pairs_atomically : reduce_pairs)(call, x, y, scores);
    if (a.on_device) {
      unsigned long long* found = workspace.spare.reserve<unsigned long long>(1);
      check(GPU(MemsetAsync)(found, 0xff, sizeof bad, call.stream), "clearing memory");
      find_bad_pair(call, scores, pairs, found);
      copy(&bad, found, sizeof bad, call.stream);
    }
    wait_for(call.stream);
    for (int64_t i = pairs - 1; !a.on_device && i >= 0; --i) {
      if (std::isinf(out[first + i] = scores[i])) bad = 2 * i + (scores[i] > 0);
    }
    if (bad != kNoRow) throw BadRow{bad % 2 ? BadRow::corpus : BadRow::query, first + int64_t(bad / 2)};
  }
}

}  // namespace simsearch::gpu
