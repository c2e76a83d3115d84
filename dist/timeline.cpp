#include <weft/dist/collectives.h>
#include <weft/dist/timeline.h>

#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "dist/group_impl.h"
#include "tensor/fail.h"

namespace weft::dist {
namespace {

using OrderedJson = nlohmann::ordered_json;

/// A rank is a process to the viewer, and a track is a thread.
OrderedJson chrome_trace_events(const std::vector<Profiler::Event>& events, int rank,
                                Clock::time_point start) {
  const auto label = [&](const char* what, Track track, const std::string& name) {
    return OrderedJson{
        {"ph", "M"}, {"name", what}, {"pid", rank}, {"tid", track}, {"args", {{"name", name}}}};
  };
  OrderedJson all =
      OrderedJson::array({label("process_name", Track::compute, fmt::format("rank {}", rank)),
                          label("thread_name", Track::compute, "compute"),
                          label("thread_name", Track::communication, "communication")});
  using Microseconds = std::chrono::duration<double, std::micro>;
  for (const Profiler::Event& event : events) {
    const bool counts = event.track == Track::counter;
    OrderedJson entry{{"ph", counts ? "C" : "X"},
                      {"name", event.name},
                      {"pid", rank},
                      {"tid", event.track},
                      {"ts", Microseconds(event.begin - start).count()}};
    if (counts) {
      entry["args"] = {{"bytes", event.bytes}};
    } else {
      entry["dur"] = Microseconds(event.end - event.begin).count();
      if (event.work == Work::op || event.work == Work::rule)
        entry["cat"] = event.work == Work::op ? "forward" : "backward";
      entry["args"] = {{"allocated", event.bytes}};
    }
    all.push_back(std::move(entry));
    if (event.bytes_in_use == 0) continue;
    all.push_back({{"ph", "C"},
                   {"name", "memory"},
                   {"pid", rank},
                   {"tid", Track::counter},
                   {"ts", Microseconds(event.end - start).count()},
                   {"args", {{"bytes", event.bytes_in_use}}}});
  }
  return all;
}

/// The self time and memory of the events of one name, which excludes the events nested in them.
struct Cost {
  std::string name;
  std::int64_t calls = 0;
  Clock::duration time = {};
  std::int64_t allocated = 0;
  std::int64_t peak_in_use = 0;
};

std::vector<Cost> costs_of(const std::vector<Profiler::Event>& events) {
  std::map<std::string, Cost> by_name;
  std::vector<const Profiler::Event*> outermost;
  for (const Profiler::Event& event : events) {
    if (event.track != Track::compute) continue;
    const std::string name = event.name + (event.work == Work::rule    ? ", backward"
                                           : event.work == Work::phase ? ", between ops"
                                                                       : "");
    Cost& cost = by_name.try_emplace(name, Cost{name}).first->second;
    ++cost.calls;
    cost.time += event.end - event.begin;
    cost.allocated += event.bytes;
    cost.peak_in_use = std::max(cost.peak_in_use, event.bytes_in_use);
    for (; !outermost.empty() && outermost.back()->begin >= event.begin; outermost.pop_back()) {
      cost.time -= outermost.back()->end - outermost.back()->begin;
      cost.allocated -= outermost.back()->bytes;
    }
    outermost.push_back(&event);
  }
  std::vector<Cost> costs;
  costs.reserve(by_name.size());
  for (const auto& [name, cost] : by_name) costs.push_back(cost);
  std::ranges::stable_sort(costs, std::greater(), &Cost::time);
  return costs;
}

}  // namespace

Timeline::Timeline(Group group, Source where)
    : Timeline(std::move(group), TimelineOptions{}, where) {}

Timeline::Timeline(Group group, TimelineOptions options, Source where) : group_(std::move(group)) {
  barrier(group_, where);  // its end is time 0 on every rank, whatever their clocks say
  start_ = Clock::now();
  Profiler::start(options.wait_for_gpu);
}

Timeline::~Timeline() {
  if (!saved_table_) Profiler::stop();
}

std::string Timeline::table() const {
  if (saved_table_) return *saved_table_;
  using Milliseconds = std::chrono::duration<double, std::milli>;
  constexpr double mebibyte = 1 << 20;
  const std::vector<Cost> costs = costs_of(Profiler::events());
  Milliseconds total{};
  for (const Cost& cost : costs) total += cost.time;
  std::string text = fmt::format("{:32} {:>6} {:>9} {:>6} {:>14} {:>11}\n", "Op", "Calls", "ms",
                                 "Share", "MiB allocated", "MiB in use");
  for (const Cost& cost : costs) {
    text += fmt::format("{:32} {:6} {:9.3f} {:5.1f}% {:14.2f} {:11.2f}\n", cost.name, cost.calls,
                        Milliseconds(cost.time).count(), 100 * cost.time / total,
                        cost.allocated / mebibyte, cost.peak_in_use / mebibyte);
  }
  return text + fmt::format("{:39} {:9.3f}\n", "In all", total.count());
}

void Timeline::save(const std::filesystem::path& path, Source where) {
  if (saved_table_) fail("Timeline: it has been saved already; make another");
  std::string own_table = table();
  barrier(group_, where);  // which follows all that is in flight
  Profiler::stop();
  saved_table_ = std::move(own_table);
  OrderedJson events = chrome_trace_events(Profiler::events(), group_.rank(), start_);
  if (group_.size() > 1) {
    std::string own;
    OrderedJson::to_cbor(events, own);
    const auto all = GroupImpl::of(group_)->communicator().all_gather_bytes(
        {"save a timeline", to_string(where)}, own);
    if (group_.rank() > 0) return;
    for (const std::string& theirs : std::span(all).subspan(1)) {
      for (OrderedJson& event : OrderedJson::from_cbor(theirs)) events.push_back(std::move(event));
    }
  }
  const OrderedJson trace{
      {"format_version", 1}, {"displayTimeUnit", "ms"}, {"traceEvents", std::move(events)}};
  if (!(std::ofstream(path) << trace.dump(-1, ' ', false, OrderedJson::error_handler_t::replace)
                            << '\n')
           .flush())
    fail("Timeline: cannot write {}: {}", path.string(), std::strerror(errno));
}

}  // namespace weft::dist
