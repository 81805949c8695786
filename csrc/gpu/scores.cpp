// Scores without selection: of the whole matrix, of given rows, and of pairs.
#include <algorithm>

#include "sweep.h"
#include "trace.h"
#include "transfers.h"

namespace simsearch::gpu {
namespace {

constexpr int64_t kWantedCandidates = 8192;

// Estimates go to the caller's matrix, which has `rows` columns. If that is on the host, they wait in the candidates'
// place, a stage at a time.
class MatrixCollector final : public Collector {
 public:
  MatrixCollector(Sweep& sweep, float* out, int64_t rows)
      : sweep_(sweep), out_(out), rows_(rows), direct_(sweep.search.queries.on_device) {}

  bool wants_order() const override { return true; }

  int plan(const Part& part, const Stage& stage) override {
    Batch& batch = sweep_.batch;
    if (direct_) return batch.matrix = {out_ + part.segment.first_slot, rows_, 0}, stage.all_tiles;
    batch.matrix = {reinterpret_cast<float*>(batch.candidates), 2 * int64_t(batch.capacity), stage.begin * kTileRows};
    return int(lesser<int64_t>(batch.matrix.pitch / kTileRows, stage.all_tiles - stage.begin));
  }

  void collect(const Part& part, const Stage& stage) override {
    const Batch& batch = sweep_.batch;
    const int first = batch.matrix.first, rows = lesser(stage.tiles * kTileRows, part.segment.count - first);
    mend_matrix(sweep_.call, batch, part.segment, rows);
    if (direct_) return;
    copy_lines(out_ + part.segment.first_slot + first, rows_ * sizeof(float), batch.matrix.scores,
               batch.matrix.pitch * sizeof(float), rows * sizeof(float), batch.count, sweep_.call.stream);
  }

 private:
  Sweep& sweep_;
  float* out_;
  int64_t rows_;
  bool direct_;
};

}  // namespace

void similarity(const Search& search, float* out) {
  Trace trace("simsearch.similarity");
  const int64_t rows = search.corpus.count;
  for_each_batch(search, Goal::matrix, kWantedCandidates, Way::floats, -kInfinity, [&](int64_t first, Sweep& sweep) {
    MatrixCollector collector(sweep, out + first * rows, rows);
    sweep.run(collector);
  });
}

// The wanted rows are made candidates, as many at a time as fit, and rescored.
void score_slots(const Search& search, const SlotsToScore& wanted, float* out) {
  Trace trace("simsearch.score");
  const Part whole{search.resident.segment, {nullptr, 0, search.corpus.count}, search.corpus.count};
  const int64_t room = lesser(wanted.each, kWantedCandidates);
  for_each_batch(search, Goal::range, room, Way::floats, -kInfinity, [&](int64_t first, Sweep& sweep) {
    for (int64_t done = 0; done < wanted.each; done += sweep.batch.capacity) {
      const uint32_t width = uint32_t(lesser<int64_t>(sweep.batch.capacity, wanted.each - done));
      HostCandidates given(search.call, sweep.batch, width);
      for (int query = 0; query < sweep.batch.count; ++query) {
        for (uint32_t j = 0; j < width; ++j) {
          const int64_t slot = wanted.of(first + query, done + j);
          given.begin(query)[j] = slot < 0 ? Candidate{-kInfinity, 0} : Candidate{kInfinity, uint32_t(slot)};
        }
      }
      given.send_back();
      sweep.rescore(whole, true);
      HostCandidates scored(search.call, sweep.batch);
      for (int query = 0; query < sweep.batch.count; ++query) {
        std::transform(scored.begin(query), scored.begin(query) + width, out + (first + query) * wanted.each + done,
                       [&](const Candidate& pair) {
                         return pair.row & Candidate::kRescored ? score_of(search.corpus.metric, pair.value) : NAN;
                       });
      }
    }
  });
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
      const Corpus host = bare_corpus(Metric::cosine, operand.rows);
      char* to = memory.reserve<char>(pairs * dim * size_of(host.type));
      upload_vectors(call, host, {nullptr, first, pairs}, to, Landing::packed);
      return dense_rows(to, pairs, dim, host.type);
    };
    const Rows x = on_device(a, workspace.incoming[0]), y = on_device(b, workspace.incoming[1]);
    unsigned long long bad = kNoRow;
    const Pinned<float> staged(call, a.on_device ? 0 : pairs);
    float* scores = a.on_device ? out + first : staged.get();
    (atomic ? add_pairs_atomically : reduce_pairs)(call, x, y, scores);
    if (a.on_device) {
      unsigned long long* found = workspace.spare.reserve<unsigned long long>(1);
      fill_bytes(found, 0xff, sizeof bad, call.stream);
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
