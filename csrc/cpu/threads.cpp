#include "threads.h"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "../system.h"
#include "float_mode.h"

namespace simsearch::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// Waking a sleeping thread takes tens of microseconds, so a thread waits this long for the next step before it sleeps.
constexpr auto kSpin = std::chrono::microseconds(100);
constexpr auto kInterruptPeriod = std::chrono::milliseconds(40);
constexpr double kNanosecondsPerThread = 40e3;
constexpr double kMuchShorter = 4;

struct Stopped {};

struct Job {
  std::function<void()> work;
  int seats;
  double nanoseconds;
  std::atomic<int> running{0};
};

thread_local double serving = 0;  // the nanoseconds of the job that this worker is in

template <class Done>
void spin_until(Done done) {
  for (const auto end = Clock::now() + kSpin; !done() && Clock::now() < end;) std::this_thread::yield();
}

// A thread's first exception allocates its thread-local state, and glibc aborts if that fails. So it is done early.
bool prepare_to_throw() {
  void* volatile room = std::malloc(4096);
  if (!room) return false;
  std::free(room);
  const volatile int in_flight = std::uncaught_exceptions();
  return in_flight == 0;
}

class Pool {
 public:
  // Never destroyed: its threads sleep through exit. A forked child has none of them, and starts a new pool.
  static Pool& instance() {
    static Pool* pool = (os::after_fork([] { pool = new Pool; }), new Pool);
    return *pool;
  }

  // `idle` is called now and then while the caller waits for the workers, and must not throw.
  void run(Job& job, const std::function<void()>& idle) {
    const int seats = job.seats;
    {
      std::lock_guard lock(mutex_);
      grow(seats);
      open_.push_back(&job);
      open_count_ = open_.size();
      ++posted_;
    }
    for (int i = 0; i < seats; ++i) wake_.notify_one();
    job.work();
    std::unique_lock lock(mutex_);
    close(job);
    lock.unlock();
    spin_until([&] { return job.running == 0; });
    lock.lock();
    while (!finished_.wait_for(lock, kInterruptPeriod, [&] { return job.running == 0; })) {
      lock.unlock();
      idle();
      lock.lock();
    }
  }

  void give_way() {
    if (serving == 0 || open_count_.load(std::memory_order_relaxed) == 0) return;
    std::unique_lock lock(mutex_);
    const auto shorter = [](const Job* job) {
      return job->nanoseconds > 0 && kMuchShorter * job->nanoseconds < serving;
    };
    if (const auto job = std::find_if(open_.begin(), open_.end(), shorter); job != open_.end()) join(**job, lock);
  }

 private:
  void close(Job& job) {
    open_.erase(std::remove(open_.begin(), open_.end(), &job), open_.end());
    open_count_ = open_.size();
  }

  void join(Job& job, std::unique_lock<std::mutex>& lock) {
    if (--job.seats == 0) close(job);
    ++job.running;
    const double outer = std::exchange(serving, job.nanoseconds);
    lock.unlock();
    job.work();
    lock.lock();
    serving = outer;
    if (--job.running == 0) finished_.notify_all();
  }

  void grow(int workers) {
    try {
      for (; workers_ < workers; ++workers_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // At the process's limit on threads, those we have do the work.
    }
  }

  void serve() {
    const bool ready = prepare_to_throw();
    std::unique_lock lock(mutex_);
    if (!ready) {
      --workers_;
      return;
    }
    for (;;) {
      wake_.wait(lock, [&] { return !open_.empty(); });
      join(*open_.front(), lock);
      if (!open_.empty()) continue;
      const uint64_t seen = posted_;
      lock.unlock();
      spin_until([&] { return posted_ != seen; });
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_, finished_;
  std::vector<Job*> open_;
  std::atomic<size_t> open_count_{0};
  std::atomic<uint64_t> posted_{0};
  int workers_ = 0;
};

}  // namespace

int Team::threads_for(double nanoseconds) const {
  return int(std::clamp(nanoseconds / kNanosecondsPerThread, 1.0, double(threads_)));
}

void Team::run(int threads, const std::function<void()>& work, double nanoseconds) {
  if (threads <= 1) {
    DefaultFloatMode mode;
    return work();
  }
  std::exception_ptr failure;
  const auto guarded = [&](const auto& step) {
    DefaultFloatMode mode;
    try {
      step();
    } catch (const Stopped&) {
    } catch (...) {
      if (!stopped_.exchange(true)) failure = std::current_exception();
    }
  };
  Job job{[&] { guarded(work); }, threads - 1, nanoseconds};
  Pool::instance().run(job, [&] { guarded([this] { poll(); }); });
  if (failure) std::rethrow_exception(failure);
}

void Team::give_way() {
  if (std::this_thread::get_id() != caller_) Pool::instance().give_way();
}

void Team::for_ranges(int64_t count, double nanoseconds_each, const std::function<void(int64_t, int64_t)>& work) {
  const int threads = threads_for(count * nanoseconds_each);
  const int64_t piece = std::max<int64_t>(1, std::min<int64_t>(1e6 / nanoseconds_each, count / (4 * threads)));
  std::atomic<int64_t> next{0};
  run(
      int(std::min<int64_t>(threads, count)),
      [&] {
        for (int64_t begin; (begin = next.fetch_add(piece)) < count;) {
          if (begin) poll();
          work(begin, std::min(count, begin + piece));
          give_way();
        }
      },
      count * nanoseconds_each);
}

void Team::poll() {
  if (stopped_.load(std::memory_order_relaxed)) throw Stopped{};
  if (!interrupt_ || std::this_thread::get_id() != caller_) return;
  const auto now = Clock::now();
  if (now < next_interrupt_) return;
  if (next_interrupt_ != Clock::time_point{}) interrupt_();
  next_interrupt_ = now + kInterruptPeriod;
}

}  // namespace simsearch::cpu
