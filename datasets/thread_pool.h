#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace weft::datasets {

/// Threads that start jobs in the order of submission. The destructor waits for the jobs that have
/// started, and drops the rest.
class ThreadPool {
 public:
  /// A count of 0 means `threads()`.
  explicit ThreadPool(int count);

  std::future<void> submit(std::function<void()> job);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any has_job_;
  std::deque<std::packaged_task<void()>> jobs_;
  std::vector<std::jthread> threads_;  // declared last, so that they are joined first
};

}  // namespace weft::datasets
