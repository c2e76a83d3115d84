#include "datasets/thread_pool.h"

#include <weft/tensor/threads.h>

#include "tensor/fail.h"

namespace weft::datasets {

ThreadPool::ThreadPool(int count) {
  if (count < 0 || count > 4096) fail("a loader needs from 0 to 4096 threads, got {}", count);
  for (int i = count > 0 ? count : threads(); i > 0; --i)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

std::future<void> ThreadPool::submit(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  std::future<void> done = jobs_.emplace_back(std::move(job)).get_future();
  has_job_.notify_one();
  return done;
}

void ThreadPool::work(const std::stop_token& stop) {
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

}  // namespace weft::datasets
