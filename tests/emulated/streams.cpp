#include "tests/emulated/streams.h"

#include <deque>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "tests/emulated/machine.h"
#include "tests/emulated/memory.h"

struct CUstream_st {
  int device;
  std::uint64_t finished = 0;
  std::uint64_t uploads = 0;
  std::deque<weft::emulated::Work> queue = {};
  std::optional<std::vector<std::function<void()>>> captured = {};
};

namespace weft::emulated {
namespace {

/// A real queue is finite too.
constexpr std::size_t longest_queue = 4096;

using Launches = std::vector<std::pair<cudaStream_t, std::function<void()>>>;

struct Machine {
  std::mutex mutex;
  std::deque<CUstream_st> streams;
  Counts counts;
  std::optional<Launches> recording;
};

Machine& machine() {
  static auto* const only = new Machine;
  return *only;
}

void pop(CUstream_st& stream) {
  stream.queue.pop_front();
  ++stream.finished;
}

/// Passes the waits that are over, and begins what is then at the head of a stream.
void begin_what_can() {
  for (bool moved = true; std::exchange(moved, false);) {
    for (CUstream_st& stream : machine().streams) {
      while (!stream.queue.empty() && is_reached(stream.queue.front().after)) {
        Work& head = stream.queue.front();
        if (head.begin) std::exchange(head.begin, nullptr)();
        if (head.finish) break;
        pop(stream);
        moved = true;
      }
    }
  }
}

}  // namespace

std::mutex& machine_mutex() { return machine().mutex; }

Counts& tally() { return machine().counts; }

void crash(const std::string& reason) {
  std::fprintf(stderr, "the emulated device faults: %s\n", reason.c_str());
  std::abort();
}

cudaStream_t create_stream() {
  return &machine().streams.emplace_back(CUstream_st{current_device()});
}

void require_stream(cudaStream_t stream) {
  const auto& all = machine().streams;
  require(std::any_of(all.begin(), all.end(),
                      [&](const CUstream_st& known) { return &known == stream; }),
          "the stream is a default one, which does not order with non-blocking streams");
  require(stream->device == current_device(), "the stream is not the current device's");
}

Mark end_of(cudaStream_t stream) {
  require(!stream->captured, "only kernels and copies on the device are emulated in a capture");
  return {stream, stream->finished + stream->queue.size()};
}

void begin_capture(cudaStream_t stream) {
  require_stream(stream);
  require(!stream->captured, "the stream is already capturing");
  stream->captured.emplace();
}

std::vector<std::function<void()>> end_capture(cudaStream_t stream) {
  require_stream(stream);
  auto captured = std::exchange(stream->captured, std::nullopt);
  if (!captured) throw Refusal("the stream is not capturing");
  return *std::move(captured);
}

Mark add_work(cudaStream_t stream, Work work) {
  stream->queue.push_back(std::move(work));
  if (stream->queue.size() > longest_queue) advance({stream, stream->finished + longest_queue / 4});
  return end_of(stream);
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  require_stream(stream);
  if (stream->captured) return stream->captured->push_back(std::move(work));
  ++tally().launches;
  tally().bytes += static_cast<std::int64_t>(take_operand_bytes());
  if (is_dry()) work = [] {};
  if (machine().recording) machine().recording->emplace_back(stream, work);
  add_work(stream, {.finish = [work = std::move(work)] {
             work();
             return true;
           }});
}

void enqueue_upload(cudaStream_t stream, std::size_t bytes, std::function<void()> copy) {
  const bool has_other_work = end_of(stream).position > stream->uploads++;
  ++tally().uploads;
  tally().serialized_upload_bytes += has_other_work ? static_cast<std::int64_t>(bytes) : 0;
  enqueue(stream, std::move(copy));
}

bool is_reached(Mark mark) {
  return mark.stream == nullptr || mark.stream->finished >= mark.position;
}

bool advance(Mark mark) {
  const MemoryAccess access;
  for (begin_what_can(); !is_reached(mark); begin_what_can()) {
    const Work& head = mark.stream->queue.front();
    if (!is_reached(head.after)) {
      if (!advance(head.after)) return false;
    } else if (head.finish()) {
      pop(*mark.stream);
    } else {
      return false;
    }
  }
  return true;
}

void wait_for(Mark mark) {
  if (is_reached(mark)) return;
  ++tally().waits;
  while (!advance(mark)) {
    machine_mutex().unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    machine_mutex().lock();
  }
  if (mark.stream->queue.empty()) ++tally().stalls;
}

Counts counts() {
  const std::lock_guard lock(machine_mutex());
  return tally();
}

std::function<void()> record(const std::function<void()>& body) {
  std::unique_lock lock(machine_mutex());
  machine().recording.emplace();
  lock.unlock();
  body();
  lock.lock();
  return [launches = *std::exchange(machine().recording, std::nullopt)] {
    const std::lock_guard held(machine_mutex());
    for (const auto& [stream, work] : launches) enqueue(stream, work);
  };
}

}  // namespace weft::emulated
