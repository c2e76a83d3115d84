#pragma once

#include <weft/tensor/threads.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "tensor/fail.h"

namespace weft::datasets {

/// Threads that start jobs in the order of submission. The destructor waits for the jobs that have
/// started, and drops the rest.
class ThreadPool {
 public:
  /// A count of 0 means `threads()`.
  explicit ThreadPool(int count) {
    if (count < 0 || count > 4096) fail("a loader needs from 0 to 4096 threads, got {}", count);
    for (int i = count > 0 ? count : threads(); i > 0; --i)
      threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }

  std::future<void> submit(std::function<void()> job) {
    const std::lock_guard lock(mutex_);
    std::future<void> done = jobs_.emplace_back(std::move(job)).get_future();
    has_job_.notify_one();
    return done;
  }

 private:
  void work(const std::stop_token& stop) {
    while (true) {
      std::unique_lock lock(mutex_);
      has_job_.wait(lock, stop, [&] { return !jobs_.empty(); });
      if (stop.stop_requested()) return;
      std::packaged_task<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      job();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any has_job_;
  std::deque<std::packaged_task<void()>> jobs_;
  std::vector<std::jthread> threads_;  // declared last, so that they are joined first
};

}  // namespace weft::datasets
