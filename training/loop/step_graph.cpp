#include "training/loop/step_graph.h"

#include <fmt/format.h>

#include <cstdlib>
#include <set>

#include "autograd/engine/variable.h"
#include "optim/step_watcher.h"

namespace weft::detail {
namespace {

void say_why_not(std::string_view reason) {
  fmt::print(stderr, "weft: the step is not captured as a CUDA graph, since {}\n", reason);
}

Variable& state_of(const Tensor& variable) { return *TensorImpl::of(variable).record->variable; }

/// Whether something would miss the ops of a step that is replayed.
bool is_observed() {
  return context().checks_anomalies || context().active.observer != nullptr ||
         optim::step_watcher != nullptr;
}

/// The steps that are not replayed still need the memory that the allocator has cached.
bool has_room_for_a_pool(Device device) {
  void* const block =
      backend(device).allocate(std::max<std::int64_t>(memory_use(device).cached, 1));
  if (block != nullptr) backend(device).release(block);
  return block != nullptr;
}

}  // namespace

std::shared_ptr<StepGraph> StepGraph::make(const training::Settings& settings,
                                           const training::Method& method, Device device,
                                           const dist::Group& group, Conditions conditions) {
  const char* asked = std::getenv("WEFT_CUDA_GRAPHS");
  if (asked == nullptr || std::string_view(asked) != "1" || device.is_cpu()) return nullptr;
  // The others upload labels, or pass the step's number or a schedule of it to their kernels.
  const std::set<std::string_view> repeating{"barlow", "simsiam", "vicreg"};
  if (group.size() > 1 || settings.parallel != "replicate") {
    say_why_not("it is split over ranks, or sharded");
  } else if (!conditions.keeps_images) {
    say_why_not("its images come from a loader");
  } else if (!conditions.has_fixed_groups) {
    say_why_not("its weight decay, or a part's learning rate, has a schedule of its own");
  } else if (!repeating.contains(settings.method)) {
    say_why_not(fmt::format("the method '{}' is not known to repeat its work", settings.method));
  } else {
    std::vector<Tensor> variables = method.parameters();
    for (const auto& [name, buffer] : method.named_buffers()) variables.push_back(buffer);
    return std::make_shared<StepGraph>(std::move(variables), device);
  }
  return nullptr;
}

StepGraph::StepGraph(std::vector<Tensor> variables, Device device)
    : device_(device), pool_(std::make_unique<Allocator>(backend(device), /*is_host=*/false)) {
  for (Tensor& variable : variables) watched_.push_back({std::move(variable)});
}

StepGraph::~StepGraph() {
  forget();
  // After an error the optimizer may still hold a few scalars, which must find their pool.
  if (pool_->use().in_use > 0) std::ignore = pool_.release();
}

void StepGraph::forget() {
  replay_ = nullptr;
  result_ = {};
  warm_steps_ = 0;
  pool_->release_cached();
}

Tensor StepGraph::take(const std::function<Tensor()>& step, bool is_usual) {
  if (replay_ && !is_still_valid()) forget();
  // The first steps make the optimizer's state and the libraries' plans, and copy what is shared.
  constexpr int warm_up = 2;
  if (!is_usual || is_refused_ || is_observed() || warm_steps_ < warm_up) {
    warm_steps_ = std::min(warm_steps_ + 1, warm_up);
    return step();
  }
  if (!replay_ && !has_room_for_a_pool(device_)) {
    is_refused_ = true;
    say_why_not("the GPU has no room for a second copy of the activations");
    return step();
  }
  if (!replay_) {
    capture(step);
    return result_;
  }
  for (const Watched& one : watched_) {
    if (one.is_written_by_step) note_write(one.variable);
  }
  replay_();
  return result_;
}

void StepGraph::capture(const std::function<Tensor()>& step) {
  for (Watched& one : watched_) {
    const Variable& state = state_of(one.variable);
    one = {one.variable, array_of(one.variable).data(), state.writes, state.trainable};
  }
  used_tf32_ = tf32();
  CapturedGraph graph;
  with_pool(device_, *pool_, [&] { graph = backend(device_).capture([&] { result_ = step(); }); });
  for (Watched& one : watched_)
    one.is_written_by_step = state_of(one.variable).writes != one.writes;
  replay_ = std::move(graph.replay);
  is_refused_ = !replay_;
  if (!is_refused_) return;
  say_why_not(graph.why_not);
  pool_->release_cached();
}

/// A replay writes in place, so it would also change any tensor that shares a variable's memory.
bool StepGraph::is_still_valid() const {
  return tf32() == used_tf32_ && std::ranges::all_of(watched_, [](const Watched& one) {
           const Array& value = array_of(one.variable);
           const Variable& state = state_of(one.variable);
           return value.data() == one.address && state.trainable == one.is_trainable &&
                  (one.is_written_by_step ? !value.is_shared() : state.writes == one.writes);
         });
}

}  // namespace weft::detail
