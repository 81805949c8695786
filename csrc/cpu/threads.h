// The worker pool, and the way a long call is stopped.
//
// The pool is our own because libgomp's hangs in a child forked after any parallel region, ours or another library's,
// and starts a full team for every calling thread.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <thread>

namespace simsearch::cpu {

// For the threads of one call. A mutex would wake those that wait one after another, each in tens of microseconds.
class SpinLock {
 public:
  void lock() {
    for (int tries = 0; held_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire);) {
      if (++tries > 1000) std::this_thread::yield();
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

// One call's share of the machine.
class Team {
 public:
  // `interrupt` is called now and then on the constructing thread, and throws to stop the call.
  explicit Team(int threads, void (*interrupt)() = nullptr) : threads_(threads), interrupt_(interrupt) {}

  int threads() const { return threads_; }

  // The threads worth waking for work that takes one of them this long.
  int threads_for(double nanoseconds) const;

  // Runs `work` on the caller and on up to threads - 1 idle workers, and rethrows the first exception. Busy workers
  // never join, so `work` must take its items from a shared counter.
  // `nanoseconds` is how long one thread would take, where that is known.
  void run(int threads, const std::function<void()>& work, double nanoseconds = 0);

  // Has a worker of the pool do its part of another caller's much shorter job first, if one is short of threads.
  void give_way();

  // Calls work(begin, end) on pieces of [0, count).
  void for_ranges(int64_t count, double nanoseconds_each, const std::function<void(int64_t, int64_t)>& work);

  // Throws if the call should stop. Work calls this at least every few milliseconds.
  void poll();

 private:
  int threads_;
  void (*interrupt_)();
  std::thread::id caller_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point next_interrupt_{};
  std::atomic<bool> stopped_{false};
};

}  // namespace simsearch::cpu
