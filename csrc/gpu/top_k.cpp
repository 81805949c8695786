// Top-k search: batches of queries, and a second try for those whose candidates did not fit.
#include <algorithm>

#include "steps.h"
#include "sweep.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

class TopKSearch {
 public:
  TopKSearch(const Search& search, int64_t k, const std::function<TopK()>& make_results)
      : search_(search),
        call_(search.call),
        make_results_(make_results),
        out_{k, nullptr, nullptr},
        sketch_(scans_sketch(search)),
        source_(call_, search.corpus, search.filter, search.resident, search.centre, search.queries.rows.count) {}

  void run() {
    if (sketch_) source_.centre();  // before host_results is in use
    const int64_t count = search_.queries.rows.count, rows = source_.part_rows(sketch_),
                  wanted = wanted_candidates(out_.k);
    shape_ = shape_batches(call_.workspace, count, search_.corpus.dim, out_.k, wanted, rows);
    const bool cramped = shape_.capacity < lesser(wanted, rows);
    for (int64_t first = 0; first < count; first += shape_.queries) {
      run_batch(first, int(lesser<int64_t>(shape_.queries, count - first)), cramped);
    }
  }

 private:
  void run_batch(int64_t first, int count, bool cramped) {
    const int64_t k = out_.k, values = search_.queries.on_device ? 0 : count * k;
    outcomes_ = reinterpret_cast<Outcome*>(call_.workspace.host_results.reserve<char>(
        count * (sizeof(Outcome) + sizeof(uint32_t)) + values * (sizeof(int64_t) + sizeof(float))));
    int64_t* pinned_ids = reinterpret_cast<int64_t*>(outcomes_ + count);
    float* pinned_scores = reinterpret_cast<float*>(pinned_ids + values);
    uint32_t* picks = reinterpret_cast<uint32_t*>(pinned_scores + values);
    const auto answers = [&](const uint32_t* picked) {
      if (!out_.ids) out_ = make_results_();
      ids_ = values ? pinned_ids : out_.ids + first * k;
      scores_ = values ? pinned_scores : out_.scores + first * k;
      return Answers{picked, scores_, ids_, outcomes_};
    };
    queries_ = stage_queries(call_, search_.queries, first, count);

    sweep(count, nullptr, sketch_, cramped, answers);
    check_outcomes(outcomes_, count, first);
    int failed = 0;
    uint32_t most = 0;
    for (int i = 0; i < count; ++i) {
      if (outcomes_[i].zero) answer_zero_query(i);
      if (!outcomes_[i].overflow) continue;
      picks[failed++] = i;
      most = greater(most, outcomes_[i].overflow);
    }
    if (failed) {
      // Rescoring a pair costs about what a float32 scan of 32 does, so past that share the sketch is no help.
      sweep(failed, picks, sketch_ && most * int64_t(lesser(failed + 1, 32)) < search_.filter.passing, true, answers);
      check_outcomes(outcomes_, failed, first);
    }
    std::copy_n(pinned_ids, values, out_.ids + first * k);
    std::copy_n(pinned_scores, values, out_.scores + first * k);
  }

  template <class MakeAnswers>
  void sweep(int count, const uint32_t* picks, bool sketch, bool cautious, MakeAnswers answers) {
    Trace trace(picks ? "retry" : "batch");
    const uint32_t capacity = !picks ? shape_.capacity : retry_capacity(count, sketch);
    Batch batch = place_batch(call_.workspace, search_.corpus, count, out_.k, capacity);
    Sweep sweep(search_, source_, batch, sketch, cautious);
    sweep.prepare(queries_, picks, -kInfinity);
    sweep.top_k([&] { return answers(picks); });
    wait_for(call_.stream);
  }

  // The queries that are left share the room of the whole batch.
  uint32_t retry_capacity(int count, bool sketch) const {
    const int64_t rows = greater<int64_t>(source_.part_rows(sketch), kTileRows);
    return uint32_t(lesser(int64_t(shape_.capacity) * shape_.queries / count, rows));
  }

  void answer_zero_query(int query) {
    if (lowest_.empty()) lowest_ = lowest_ids(search_.corpus, search_.filter, out_.k);
    const std::vector<float> zeros(out_.k);
    copy(ids_ + query * out_.k, lowest_.data(), out_.k * sizeof(int64_t), call_.stream);
    copy(scores_ + query * out_.k, zeros.data(), out_.k * sizeof(float), call_.stream);
    wait_for(call_.stream);
  }

  const Search& search_;
  Call& call_;
  const std::function<TopK()>& make_results_;
  TopK out_;
  bool sketch_;
  Source source_;
  BatchShape shape_{};
  std::vector<int64_t> lowest_;
  // Of the current batch:
  Rows queries_;
  Outcome* outcomes_ = nullptr;
  float* scores_ = nullptr;
  int64_t* ids_ = nullptr;
};

}  // namespace

void top_k(const Search& search, int64_t k, const std::function<TopK()>& make_results) {
  Trace trace("simsearch.topk");
  TopKSearch(search, k, make_results).run();
}

}  // namespace simsearch::gpu
