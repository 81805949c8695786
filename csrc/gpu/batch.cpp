#include "batch.h"

#include <algorithm>

#include "../cpu/buffer.h"
#include "../cpu/row_ops.h"
#include "own_filters.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

// A batch has more than the usual queries where they have few rows to scan, up to what the host should stage at once.
constexpr int64_t kUsualPairs = kUsualQueries << 16, kMostQueries = 1 << 17;
constexpr int64_t kMostStagedBytes = 16 << 20;
constexpr int64_t kQueryTile = 128;
constexpr int64_t kArrays = 18, kAlign = 256;
// What every block of a scan reads is kept on other pages than what they write. On an H100, the atomics on `counts`
// otherwise hold up the loads of the queries, and a scan takes up to three times as long.
constexpr int64_t kPage = 4096, kPadding = kArrays * kAlign + kPage;

// The two of these add up to what `place_batch` gives a query.
int64_t fixed_bytes(const Search& search, const BatchShape& shape) {
  const int64_t each_hit = 2 * sizeof(Hit) + (search.groups ? 2 * sizeof(int64_t) + 2 * sizeof(uint32_t) : 0);
  const int64_t for_head =
      search.resident.head ? 5 * search.resident.head->view().columns + sizeof(QueryFactors<float>) + 4 : 0;
  return 9 * code_pitch(search.corpus.dim) + sizeof(QueryFactors<float>) + sizeof(QueryState) + 8 + for_head +
         shape.k * each_hit + shape.own_filter_bytes;
}

int64_t candidate_bytes(const Search& search) { return sizeof(Candidate) + (search.groups ? 2 * sizeof(uint32_t) : 0); }

}  // namespace

BatchShape shape_batches(const Search& search, Goal goal, int64_t k, int64_t wanted, int64_t rows) {
  BatchShape shape{goal, k, own_filter_bytes(search), 0, 0};
  const int64_t queries = search.queries.rows.count, room = search.call.workspace.batch_bytes() - kPadding;
  const int64_t fixed = fixed_bytes(search, shape), each = candidate_bytes(search);
  rows = greater<int64_t>(rows, kTileRows);
  wanted = greater<int64_t>(wanted, kTileRows);
  if (fixed + kTileRows * each > room) {
    throw CallDeclined("a query with k = " + std::to_string(k) + (search.own ? ", a filter of its own" : "") + " and " +
                       std::to_string(search.corpus.dim) +
                       " dimensions needs more GPU memory than simsearch.configure(gpu_memory=...) allows");
  }
  int64_t most = kUsualPairs / rows;
  if (!search.queries.on_device) most = lesser(most, kMostStagedBytes / (4 * search.corpus.dim + 12 * k));
  most = std::clamp(most, kUsualQueries, kMostQueries);
  int64_t size = std::clamp<int64_t>(room / (fixed + lesser(wanted, rows) * each), 1, most);
  if (size > kQueryTile) size -= size % kQueryTile;
  const int64_t even = ceil_div(queries, ceil_div(queries, size));
  shape.queries = int(lesser(queries, size > kQueryTile ? round_up(even, kQueryTile) : even));
  // A few queries can afford room for far more candidates than they expect, and a head's vary most.
  const int64_t spare = search.resident.head ? 1 << 22 : 1 << 20;
  const int64_t capacity =
      lesser(greater<int64_t>(wanted, spare / shape.queries), (room / shape.queries - fixed) / each);
  shape.capacity = uint32_t(lesser(capacity, rows));
  return shape;
}

Batch place_batch(const Search& search, const BatchShape& shape, int queries, Way way) {
  Batch batch{};
  batch.metric = search.corpus.metric;
  batch.goal = shape.goal;
  batch.way = way;
  batch.count = queries;
  batch.dim = search.corpus.dim;
  batch.pitch = code_pitch(batch.dim);
  batch.capacity = batch.most = shape.capacity;
  batch.k = batch.rank = shape.k;
  const int64_t each = fixed_bytes(search, shape) + shape.capacity * candidate_bytes(search);
  char* next = search.call.workspace.batch.reserve<char>(queries * each + kPadding);
  const auto carve = [&](auto*& array, int64_t per_query) {
    array = reinterpret_cast<std::remove_reference_t<decltype(array)>>(next);
    next += round_up(queries * per_query * sizeof *array, kAlign);
  };
  carve(batch.values, batch.pitch);
  carve(batch.scaled, batch.pitch);
  carve(batch.codes, batch.pitch);
  carve(batch.factors, 1);
  if (search.resident.head) {
    carve(batch.head.codes, search.resident.head->view().columns);
    carve(batch.head.factors, 1);
    carve(batch.head.projected, search.resident.head->view().columns);
    carve(batch.head.arrivals, 1);
  }
  carve(batch.cutoffs, 1);
  if (search.own) carve(batch.own, shape.own_filter_bytes / sizeof *batch.own);
  next += -uintptr_t(next) % kPage;
  carve(batch.counts, 1);
  carve(batch.states, 1);
  carve(batch.candidates, batch.capacity);
  carve(batch.best, batch.k);
  carve(batch.next_best, batch.k);
  if (search.groups) {
    batch.groups.keys = search.resident.group_keys;
    batch.groups.missing = search.groups.missing;
    carve(batch.groups.best, batch.k);
    carve(batch.groups.next_best, batch.k);
    carve(batch.groups.tables, 2 * (batch.capacity + batch.k));
  }
  return batch;
}

StagedQueries::StagedQueries(const Search& search, int64_t first, int count)
    : rows_(search.queries.rows.slice(first, count)),
      first_(first),
      pinned_(search.call, search.queries.on_device ? 0 : count * rows_.dim * size_of(storage_type(rows_.type))) {
  if (search.queries.on_device) return;
  const Rows staged = dense_rows(pinned_.get(), count, rows_.dim, storage_type(rows_.type));
  search.call.team.for_ranges(count, staged.row_stride / 8.0, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) cpu::copy_row(rows_.slice(i, 1), pinned_.get() + i * staged.row_stride);
  });
  rows_ = staged;
}

Outcomes::Outcomes(Call& call, int queries)
    : call_(call),
      queries_(queries),
      memory_(call, queries + ceil_div(queries, sizeof(Outcome))),
      report_{memory_.get(), reinterpret_cast<uint8_t*>(memory_.get() + queries)} {
  memset(report_.marks, 0, queries);
}

std::vector<Outcome> Outcomes::take(int64_t first) const {
  wait_for(call_.stream);
  std::vector<Outcome> marked;
  unsigned long long bad_row = kNoRow;
  const uint8_t *mark = report_.marks, *end = mark + queries_;
  for (; (mark = static_cast<const uint8_t*>(memchr(mark, 1, end - mark))); ++mark) {
    const Outcome& outcome = marked.emplace_back(report_.outcomes[mark - report_.marks]);
    if (!outcome.finite) throw BadRow{BadRow::query, first + outcome.query};
    bad_row = lesser(bad_row, outcome.bad_row);
  }
  if (bad_row != kNoRow) throw BadRow{BadRow::corpus, int64_t(bad_row)};
  return marked;
}

HostCandidates::HostCandidates(Call& call, const Batch& batch) : call_(call), batch_(batch), counts_(batch.count) {
  copy(counts_.data(), batch.counts, batch.count * sizeof(uint32_t), call.stream);
  wait_for(call.stream);
  for (uint32_t& count : counts_) {
    if (count > batch.capacity) count = 0;
    width_ = greater(width_, count);
  }
  if (width_ == 0) return;
  lines_.resize(int64_t(width_) * batch.count);
  const int64_t bytes = width_ * sizeof(Candidate);
  copy_lines(lines_.data(), bytes, batch.candidates, batch.capacity * sizeof(Candidate), bytes, batch.count,
             call.stream);
  wait_for(call.stream);
}

HostCandidates::HostCandidates(Call& call, const Batch& batch, uint32_t count)
    : call_(call), batch_(batch), counts_(batch.count, count), lines_(int64_t(count) * batch.count), width_(count) {
  call.upload(batch.counts, counts_.data(), batch.count * sizeof(uint32_t));
}

void HostCandidates::send_back() {
  const int64_t bytes = width_ * sizeof(Candidate);
  copy_lines(batch_.candidates, batch_.capacity * sizeof(Candidate), lines_.data(), bytes, bytes, batch_.count,
             call_.stream);
  wait_for(call_.stream);
}

void HostRescorer::rescore(Call& call, const Corpus& corpus, const Batch& batch, const Slots& slots, bool all) {
  Trace trace("rescore on the host");
  if (values_.empty()) {
    values_.resize(batch.count * batch.pitch);
    copy(values_.data(), batch.values, values_.size() * sizeof(float), call.stream);
  }
  std::vector<QueryState> states(batch.count);
  std::vector<float> cutoffs(batch.count);
  copy(states.data(), batch.states, batch.count * sizeof(QueryState), call.stream);
  copy(cutoffs.data(), batch.cutoffs, batch.count * sizeof(float), call.stream);
  HostCandidates candidates(call, batch);

  std::vector<std::pair<int, Candidate*>> chosen;
  for (int query = 0; query < batch.count; ++query) {
    const float bar = all ? cutoffs[query] : greater(cutoffs[query], states[query].bar);
    for (Candidate *c = candidates.begin(query), *end = c + candidates.count(query); c < end; ++c) {
      if (!(c->value < bar)) chosen.emplace_back(query, c);
    }
  }
  const cpu::RowOps& ops = cpu::best_ops();
  call.team.for_ranges(chosen.size(), 200 + 0.5 * batch.dim, [&](int64_t begin, int64_t end) {
    cpu::Buffer<float> scratch(batch.dim);
    for (int64_t i = begin; i < end; ++i) {
      const auto [query, candidate] = chosen[i];
      const int64_t slot = slots[candidate->row];
      const float* row = cpu::read_row(ops, corpus.lone_vector(slot), scratch.get());
      const Sums sums = ops.canonical_sums(batch.metric, values_.data() + query * batch.pitch, row, batch.dim);
      if (!is_finite(sums.square)) throw BadRow{BadRow::corpus, slot};
      *candidate = {merit(batch.metric, sums, states[query].square), candidate->row | Candidate::kRescored};
    }
  });
  candidates.send_back();
}

}  // namespace simsearch::gpu
