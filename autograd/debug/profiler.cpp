#include "autograd/debug/profiler.h"

#include <mutex>
#include <thread>

#include "tensor/array.h"
#include "tensor/fail.h"
#include "tensor/runtime/allocator.h"

namespace weft {
namespace {

using Event = Profiler::Event;

std::mutex mutex;
std::vector<Event> all_events;
std::atomic<std::thread::id> profiled_thread;

/// The profiled thread's last event that began or ended.
struct Mark {
  bool waits_for_gpu = false;
  Device device;
  Profiler::Clock::time_point time;
  std::int64_t allocated = 0;

  void move_here() {
    if (waits_for_gpu && !device.is_cpu()) Array::full({}, 0, DType::u8, device).to(Device::cpu());
    time = Profiler::Clock::now();
    allocated = Allocator::allocated_by_this_thread();
  }
};
thread_local Mark mark;
thread_local int open_tasks = 0;  // and rules

bool is_profiled_thread() { return profiled_thread.load() == std::this_thread::get_id(); }
bool hides_ops(const Event& event) { return event.work == Work::rule || event.work == Work::task; }
/// A wait lies within the op that waits, and communication beside it.
bool moves_mark(const Event& event) {
  return event.track == Track::compute && event.work != Work::wait;
}

void add(Event event) {
  const std::lock_guard lock(mutex);
  if (Profiler::is_on()) all_events.push_back(std::move(event));
}

/// `event.bytes` holds what had been allocated at its beginning.
void finish(Event event) {
  event.bytes = Allocator::allocated_by_this_thread() - event.bytes;
  if (moves_mark(event)) mark.move_here();
  event.end = moves_mark(event) ? mark.time : Profiler::Clock::now();
  if (moves_mark(event)) event.bytes_in_use = memory_use(mark.device).in_use;
  add(std::move(event));
}

}  // namespace

void Profiler::start(bool waits_for_gpu) {
  const std::lock_guard lock(mutex);
  if (is_on_.exchange(true)) fail("Timeline: another one is recording; save or end that first");
  all_events.clear();
  profiled_thread = std::this_thread::get_id();
  mark = {waits_for_gpu, Device::cpu(), Clock::now(), Allocator::allocated_by_this_thread()};
}

void Profiler::stop() { is_on_ = false; }

std::vector<Event> Profiler::events() {
  const std::lock_guard lock(mutex);
  return all_events;
}

void Profiler::count(const char* name, std::int64_t value) {
  if (is_on()) add({Track::counter, Work::phase, name, Clock::now(), {}, value});
}

void Profiler::op_ended(const char* op, Device device) {
  if (!is_profiled_thread() || open_tasks > 0) return;
  if (!device.is_cpu()) mark.device = device;
  finish({Track::compute, Work::op, op, mark.time, {}, mark.allocated});
}

void Span::begin(Event event) {
  if (event.track == Track::compute && !is_profiled_thread()) return;
  if (moves_mark(event) && open_tasks > 0) return;
  if (moves_mark(event)) mark.move_here();
  event.begin = moves_mark(event) ? mark.time : Profiler::Clock::now();
  event.bytes = Allocator::allocated_by_this_thread();
  open_tasks += hides_ops(event) ? 1 : 0;
  event_ = std::make_unique<Event>(std::move(event));
}

void Span::end() try {
  open_tasks -= hides_ops(*event_) ? 1 : 0;
  finish(std::move(*event_));
} catch (const Error&) {  // a GPU that has failed says so again at its next use
}

void await(const std::shared_future<void>& arrival) {
  const bool waits = arrival.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
  const Span span(waits ? "wait" : "", Work::wait);
  arrival.get();
}

}  // namespace weft
