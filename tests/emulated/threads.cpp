// Runs a kernel's threads, one at a time. Each runs as far ahead as it may, up to its next barrier
// or shuffle, and launches go forwards or backwards by turns of a coin: so a missing barrier gives
// a wrong result.
#include <array>
#include <boost/context/fiber.hpp>
#include <cstring>
#include <memory>
#include <random>

#include "tests/emulated/device_code.h"
#include "tests/emulated/machine.h"
#include "tests/emulated/memory.h"

namespace weft::emulated {

Place place;

namespace {

using boost::context::fiber;

uint3 unfold(std::size_t number, dim3 sizes) {
  return {static_cast<unsigned>(number % sizes.x),
          static_cast<unsigned>(number / sizes.x % sizes.y),
          static_cast<unsigned>(number / sizes.x / sizes.y)};
}

std::size_t volume(dim3 sizes) { return std::size_t{sizes.x} * sizes.y * sizes.z; }

/// A fiber runs one thread after another, and only a thread that waits for others keeps one.
class Scheduler {
 public:
  void run_grid(dim3 blocks, dim3 threads, const std::function<void()>& thread) {
    thread_ = &thread;
    is_backwards_ = coin_() % 2 == 0;
    place.blocks = blocks;
    place.threads = threads;
    for (std::size_t block = 0; block < volume(blocks); ++block) {
      place.block = in_order(block, blocks);
      run_block();
    }
  }

  void wait_at_barrier(int line) {
    if (!waiting_.empty() && line != line_)
      crash("threads of one block wait at different barriers");
    line_ = line;
    const uint3 thread = place.thread;
    yield(waiting_);
    place.thread = thread;
  }

  /// One warp runs at a time, up to its next barrier, so only its lanes can be waiting here.
  std::uint64_t shuffle_xor(std::uint64_t bits, int lanes) {
    const uint3 thread = place.thread;
    const unsigned number = (thread.z * place.threads.y + thread.y) * place.threads.x + thread.x;
    if (!shuffling_.empty() && number / warp_size != warp_) crash(incomplete_shuffle);
    warp_ = number / warp_size;
    offered_[number % warp_size] = bits;
    yield(shuffling_);
    place.thread = thread;
    return exchanged_[(number ^ lanes) % warp_size];
  }

 private:
  static constexpr unsigned warp_size = 32;
  static constexpr const char* incomplete_shuffle = "not all lanes of a warp reach a shuffle";

  struct Worker {
    fiber own;
    fiber scheduler;
  };

  uint3 in_order(std::size_t number, dim3 sizes) const {
    return unfold(is_backwards_ ? volume(sizes) - 1 - number : number, sizes);
  }

  void run_block() {
    for (started_ = 0;;) {
      if (shuffling_.size() == warp_size) {
        exchanged_ = offered_;
        release(shuffling_);
      }
      if (!ready_.empty()) {
        resume_last(ready_);
      } else if (started_ < volume(place.threads)) {
        if (idle_.empty()) idle_.push_back(new_worker());
        resume_last(idle_);
      } else if (!shuffling_.empty()) {
        crash(incomplete_shuffle);
      } else if (waiting_.empty()) {
        return;
      } else if (waiting_.size() < volume(place.threads)) {
        crash("a thread ended while others wait at a barrier");
      } else {
        release(waiting_);
      }
    }
  }

  /// They run next, in the order in which they came.
  void release(std::vector<Worker*>& workers) {
    ready_.insert(ready_.end(), workers.rbegin(), workers.rend());
    workers.clear();
  }

  Worker* new_worker() {
    Worker* worker = workers_.emplace_back(std::make_unique<Worker>()).get();
    worker->own = fiber([this, worker](fiber&& scheduler) -> fiber {
      for (worker->scheduler = std::move(scheduler);; yield(idle_)) {
        while (ready_.empty() && started_ < volume(place.threads)) {
          place.thread = in_order(started_++, place.threads);
          (*thread_)();
        }
      }
    });
    return worker;
  }

  void resume_last(std::vector<Worker*>& list) {
    Worker* worker = running_ = list.back();
    list.pop_back();
    worker->own = std::move(worker->own).resume();
  }

  void yield(std::vector<Worker*>& list) {
    Worker* self = list.emplace_back(running_);
    self->scheduler = std::move(self->scheduler).resume();
  }

  const std::function<void()>* thread_ = nullptr;
  std::minstd_rand coin_;
  bool is_backwards_ = false;
  std::size_t started_ = 0;
  int line_ = 0;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<Worker*> idle_;
  std::vector<Worker*> ready_;
  std::vector<Worker*> waiting_;
  std::vector<Worker*> shuffling_;
  unsigned warp_ = 0;
  std::array<std::uint64_t, warp_size> offered_{};
  std::array<std::uint64_t, warp_size> exchanged_{};
  Worker* running_ = nullptr;
};

Scheduler& scheduler() {
  static auto* const only = new Scheduler;
  return *only;
}

}  // namespace

void barrier(int line) { scheduler().wait_at_barrier(line); }

std::uint64_t shuffle_xor_bits(unsigned members, std::uint64_t bits, int lanes) {
  if (members != 0xFFFFFFFF || lanes < 0 || lanes > 31)
    crash("only shuffles within a whole warp are emulated");
  return scheduler().shuffle_xor(bits, lanes);
}

cudaError_t launch_threads(const cudaLaunchConfig_t& config, const Arguments& arguments,
                           std::function<void()> thread) {
  return answer("a launch", cudaErrorInvalidConfiguration, [&] {
    const dim3 blocks = config.gridDim;
    const dim3 threads = config.blockDim;
    require(volume(blocks) > 0 && volume(threads) > 0, "the grid or the block is empty");
    require(blocks.x >> 31 == 0 && blocks.y <= 65535 && blocks.z <= 65535, "the grid is too large");
    require(volume(threads) <= 1024 && threads.z <= 64, "the block is too large");
    require(config.dynamicSmemBytes == 0 && config.numAttrs == 0,
            "only plain launches are emulated");
    std::size_t bytes = 0;
    for (const std::span<const std::byte> argument : arguments) {
      bytes += argument.size();
      for (std::size_t at = 0; at + sizeof(void*) <= argument.size(); at += sizeof(void*)) {
        const void* word = nullptr;
        std::memcpy(&word, &argument[at], sizeof(void*));
        require(!is_out_of_reach(word),
                "an argument points to the host, to another device, or to freed memory");
      }
    }
    require(bytes <= 4096, "the arguments are too large");
    enqueue(config.stream,
            [=, thread = std::move(thread)] { scheduler().run_grid(blocks, threads, thread); });
    return cudaSuccess;
  });
}

}  // namespace weft::emulated
