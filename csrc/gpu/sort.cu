// Sorting a best k that is too long for the block that chose it, or all the candidates where choosing among them would
// take longer: runs in shared memory, which are then merged in pairs.
#include "candidates.h"
#include "chain.h"
#include "stages.h"
#include "steps.h"

namespace simsearch::gpu {
namespace {

constexpr uint32_t kOwn = 7;  // words of a thread. An odd number keeps neighbours in different banks
constexpr int kFewThreads = 64, kRunThreads = 512;

// What is sorted.
struct Unsorted {
  bool candidates;  // all of which are rescored. Otherwise the best k
  uint32_t most;    // of a query
};

// One block's part of one query's hits. Each is sorted as a word: its merit, and a short id or else where to find that.
class Sorter {
 public:
  SS_DEVICE Sorter(const Batch& batch, const Segment& segment, Unsorted unsorted)
      : batch_(batch), segment_(segment), of_candidates_(unsorted.candidates), short_ids_(segment.has_short_ids()) {
    const uint32_t blocks = (unsorted.most + kOwn * blockDim.x - 1) / (kOwn * blockDim.x);
    query_ = blockIdx.x / blocks;
    first = blockIdx.x % blocks * kOwn * blockDim.x;
    count = of_candidates_ ? batch.counts[query_] : batch.states[query_].kept;
    hits_ = batch.best + query_ * batch.k;
    candidates_ = batch.candidates + int64_t(query_) * batch.capacity;
  }

  SS_DEVICE uint64_t word(uint32_t i) const {
    if (i >= count) return kLast;
    if (!of_candidates_) return sorting_key(hits_[i].merit, short_ids_ ? uint32_t(hits_[i].id) : i);
    const uint32_t row = candidates_[i].row & ~Candidate::kRescored;
    return sorting_key(candidates_[i].value, short_ids_ ? uint32_t(segment_.slot(row)) : row);
  }

  // Two lists of words, in the room of the next best k, or else in that of the candidates and of both best k.
  SS_DEVICE uint64_t* list(int side) const {
    if (!of_candidates_) return reinterpret_cast<uint64_t*>(batch_.next_best + query_ * batch_.k) + side * batch_.k;
    return side ? reinterpret_cast<uint64_t*>(batch_.best + 2 * query_ * batch_.k)
                : reinterpret_cast<uint64_t*>(candidates_);
  }

  SS_DEVICE void sort(uint64_t (&own)[kOwn]) const {
    SS_UNROLL for (uint32_t round = 0; round < kOwn; ++round) {
      SS_UNROLL for (uint32_t i = round % 2; i + 1 < kOwn; i += 2) {
        const uint64_t a = own[i], b = own[i + 1];
        if (before(b, a)) own[i] = b, own[i + 1] = a;
      }
    }
  }

  // The share of one `thread` when `length` words are merged, whose runs each have the words of `sharers` threads.
  SS_DEVICE void merge(const uint64_t* words, uint32_t length, uint32_t sharers, uint32_t thread,
                       uint64_t (&own)[kOwn]) const {
    if (kOwn * thread >= length) return;
    const uint32_t start = kOwn * (thread & -(2 * sharers)), earlier = kOwn * thread - start;
    const uint32_t middle = lesser(start + kOwn * sharers, length), end = lesser(middle + kOwn * sharers, length);
    uint32_t left = start + earlier - lesser(earlier, end - middle);
    for (uint32_t most = lesser(start + earlier, middle); left < most;) {
      const uint32_t guess = left + (most - left) / 2;
      before(words[middle + earlier - 1 - (guess - start)], words[guess]) ? most = guess : left = guess + 1;
    }
    uint32_t right = middle + earlier - (left - start);
    uint64_t a = left < middle ? words[left] : kLast, b = right < end ? words[right] : kLast;
    SS_UNROLL for (uint32_t i = 0; i < kOwn; ++i) {
      const bool takes_b = before(b, a);
      own[i] = takes_b ? b : a;
      right += takes_b, left += !takes_b;
      const uint64_t next = (takes_b ? right < end : left < middle) ? words[takes_b ? right : left] : kLast;
      a = takes_b ? a : next, b = takes_b ? next : b;
    }
  }

  static SS_DEVICE void share(const uint64_t (&own)[kOwn], uint64_t* shared) {
    SS_UNROLL for (uint32_t i = 0; i < kOwn; ++i) shared[kOwn * threadIdx.x + i] = own[i];
    __syncthreads();
  }

  // The block's words go to the answers, where it has those, or to a list.
  SS_DEVICE void put(const uint64_t* shared, const Answers& answers, int side) const {
    const uint32_t end = answers.ids ? uint32_t(batch_.k) : count;
    for (uint32_t i = threadIdx.x; i < kOwn * blockDim.x && first + i < end; i += blockDim.x) {
      if (first + i >= count) {
        answers.write(batch_, query_, first + i, nullptr);
      } else if (answers.ids) {
        const Hit hit{float_of(~uint32_t(shared[i] >> 32)), id(shared[i])};
        answers.write(batch_, query_, first + i, &hit);
      } else {
        list(side)[first + i] = shared[i];
      }
    }
    if (of_candidates_ && answers.ids && first + threadIdx.x == 0)
      answers.report.write(batch_, query_, lesser(count, end));
  }

  uint32_t first, count;  // the block's first place, and the query's hits

 private:
  static constexpr uint64_t kLast = ~uint64_t(0);

  SS_DEVICE bool before(uint64_t a, uint64_t b) const {
    if (short_ids_ || (a ^ b) >> 32 || a == b) return a < b;
    return id(a) < id(b);
  }

  SS_DEVICE int64_t id(uint64_t word) const {
    const uint32_t low = uint32_t(word);
    return short_ids_ ? low : of_candidates_ ? segment_.id(int(low)) : hits_[low].id;
  }

  const Batch& batch_;
  const Segment& segment_;
  const bool of_candidates_, short_ids_;
  int query_;
  const Hit* hits_;
  Candidate* candidates_;
};

template <int kMostThreads>
__global__ void __launch_bounds__(kMostThreads)
    sort_runs_kernel(Chain chain, Batch batch, Segment segment, Unsorted unsorted, Answers answers) {
  __shared__ uint64_t run[kOwn * kMostThreads];
  chain.wait();
  const Sorter sorter(batch, segment, unsorted);
  const uint32_t length = lesser(sorter.count - lesser(sorter.first, sorter.count), kOwn * blockDim.x);
  uint64_t own[kOwn];
  SS_UNROLL for (uint32_t i = 0; i < kOwn; ++i) run[i * blockDim.x + threadIdx.x] =
      sorter.word(sorter.first + i * blockDim.x + threadIdx.x);
  __syncthreads();
  SS_UNROLL for (uint32_t i = 0; i < kOwn; ++i) own[i] = run[kOwn * threadIdx.x + i];
  sorter.sort(own);
  sorter.share(own, run);
  for (uint32_t sharers = 1; kOwn * sharers < length; sharers *= 2) {
    sorter.merge(run, length, sharers, threadIdx.x, own);
    __syncthreads();
    sorter.share(own, run);
  }
  sorter.put(run, answers, 0);
}

__global__ void __launch_bounds__(kBlock)
    merge_runs_kernel(Chain chain, Batch batch, Segment segment, Unsorted unsorted, uint32_t sharers, int side,
                      Answers answers) {
  __shared__ uint64_t merged[kOwn * kBlock];
  chain.wait();
  const Sorter sorter(batch, segment, unsorted);
  if (answers.ids && sorter.first >= batch.k) return;
  uint64_t own[kOwn] = {};
  sorter.merge(sorter.list(side), sorter.count, sharers, sorter.first / kOwn + threadIdx.x, own);
  sorter.share(own, merged);
  sorter.put(merged, answers, !side);
}

void sort(Call& call, const Batch& batch, const Segment& segment, Unsorted unsorted, const Answers& answers) {
  const int64_t sharers = ceil_div(unsorted.most, kOwn);
  const int threads = int(lesser<int64_t>(round_up(sharers, call.workspace.info.wave), kRunThreads));
  const auto if_whole = [&](int64_t run) { return run >= sharers ? answers : Answers{}; };
  launch_chained(call, threads <= kFewThreads ? sort_runs_kernel<kFewThreads> : sort_runs_kernel<kRunThreads>,
                 batch.count * ceil_div(sharers, threads), threads, 0, batch, segment, unsorted, if_whole(threads));
  for (int64_t run = threads, side = 0; run < sharers; run *= 2, side ^= 1) {
    launch_chained(call, merge_runs_kernel, batch.count * ceil_div(sharers, kBlock), kBlock, 0, batch, segment,
                   unsorted, uint32_t(run), int(side), if_whole(2 * run));
  }
}

}  // namespace

void sort_best(Call& call, const Batch& batch, const Segment& segment, const Answers& answers) {
  sort(call, batch, segment, {false, uint32_t(batch.k)}, answers);
}

bool sort_candidates(Call& call, const Batch& batch, const Segment& segment, const Answers& answers) {
  const int64_t rows = segment.count;
  if (batch.way != Way::exact || batch.merged || batch.groups.keys || batch.capacity < rows || batch.k > rows)
    return false;
  // Few queries leave the card idle while a block of each selects.
  const bool few = batch.count <= call.workspace.info.multiprocessors;
  if (few ? rows > kOwn * kRunThreads && !wants_most(batch.k, rows) : rows > 2 * batch.k) return false;
  return sort(call, batch, segment, {true, uint32_t(rows)}, answers), true;
}

}  // namespace simsearch::gpu
