#pragma once

#include <weft/tensor/api.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace weft::datasets {

/// Threads that start jobs in the order in which they were added. At the end they finish those that
/// have started, and drop the rest.
class WEFT_API Workers {
 public:
  /// 0 stands for `threads()`.
  explicit Workers(int count);

  std::future<void> add(std::function<void()> job);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any has_job_;
  std::deque<std::packaged_task<void()>> jobs_;
  std::vector<std::jthread> threads_;  // last, so that they end first
};

}  // namespace weft::datasets
