// The profiler: what this process did and when, for `dist::Timeline`. It costs one load while none
// records.
#pragma once

#include <weft/tensor/device.h>

#include <atomic>
#include <chrono>
#include <future>
#include <string>
#include <vector>

namespace weft {

enum class Track : std::uint8_t { compute, communication, counter };

/// The ops within a phase are events of their own, and those within a rule or a task are not.
enum class Work : std::uint8_t { phase, op, rule, task, wait };

class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  struct Event {
    Track track;
    Work work;
    std::string name;
    Clock::time_point begin;
    Clock::time_point end = {};
    /// A counter's value, or else the bytes that were allocated meanwhile.
    std::int64_t bytes = 0;
    /// At its end, on the device of the last op.
    std::int64_t bytes_in_use = 0;
  };

  static bool is_on() { return is_on_.load(std::memory_order_relaxed); }
  /// Only this thread's ops are events. Throws if it is recording already.
  static void start(bool waits_for_gpu);
  static void stop();
  /// Those of the last recording, in the order of their ends.
  static std::vector<Event> events();
  static void count(const char* name, std::int64_t value);
  /// An op tells of itself only once it has its result, so it is given all the time since the last
  /// event.
  static void op_ended(const char* op, Device device);

 private:
  static inline std::atomic<bool> is_on_ = false;  // NOLINT(readability-identifier-naming)
};

/// An event that lasts as long as this lives. With no name, there is none.
class Span {
 public:
  [[nodiscard]] explicit Span(std::string_view name, Work work = Work::phase,
                              Track track = Track::compute) {
    if (Profiler::is_on() && !name.empty()) begin({track, work, std::string(name), {}});
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() {
    if (event_) end();
  }

 private:
  void begin(Profiler::Event event);
  void end();

  std::unique_ptr<Profiler::Event> event_;
};

/// `get()`. If that has to wait, it is an event.
void await(const std::shared_future<void>& arrival);

}  // namespace weft
