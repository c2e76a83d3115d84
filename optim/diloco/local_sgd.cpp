#include <weft/optim/local_sgd.h>

#include "optim/diloco/rounds.h"
#include "tensor/fail.h"

namespace weft::optim {
namespace {

NamedTensors variables_of(const nn::Module& model) {
  NamedTensors all = model.named_parameters();
  for (const auto& [name, buffer] : model.named_buffers()) all.add(name, buffer);
  return all;
}

NamedTensors numbered(const std::vector<Tensor>& variables) {
  NamedTensors all;
  for (const Tensor& variable : variables) all.add(std::to_string(all.size()), variable);
  return all;
}

const OuterOptimizer& checked(const OuterOptimizer& outer) {
  if (!outer) fail("DiLoCo: the outer optimizer is empty; to average, use LocalSGD");
  return outer;
}

}  // namespace

OuterOptimizer nesterov(double lr, double momentum) {
  return [=](const std::vector<Tensor>& anchors) {
    return std::make_unique<SGD>(
        anchors, SGDOptions{.lr = lr, .momentum = momentum, .nesterov = momentum != 0});
  };
}

LocalSGD::LocalSGD(const NamedTensors& variables, Optimizer& inner, const dist::Workers& workers,
                   const RoundOptions& options, const OuterOptimizer& outer)
    : rounds_(std::make_unique<detail::Rounds>(variables, inner, workers, options, outer)) {}

LocalSGD::LocalSGD(const nn::Module& model, Optimizer& inner, const dist::Workers& workers,
                   const RoundOptions& options)
    : LocalSGD(variables_of(model), inner, workers, options, {}) {}

LocalSGD::LocalSGD(const std::vector<Tensor>& variables, Optimizer& inner,
                   const dist::Workers& workers, const RoundOptions& options)
    : LocalSGD(numbered(variables), inner, workers, options, {}) {}

LocalSGD::LocalSGD(LocalSGD&&) noexcept = default;
LocalSGD& LocalSGD::operator=(LocalSGD&&) noexcept = default;
LocalSGD::~LocalSGD() = default;

std::vector<Round> LocalSGD::step(const Gradients& gradients, double samples, Source where) {
  rounds_->check_step(samples);
  rounds_->inner().step(gradients, where);
  return advance(samples);
}

std::vector<Round> LocalSGD::advance(double samples) { return rounds_->advance(samples); }

void LocalSGD::leave_out() { rounds_->leave_out(); }

std::int64_t LocalSGD::steps_done() const { return rounds_->steps_done(); }

std::int64_t LocalSGD::steps_alone() const { return rounds_->steps_alone(); }

Tensor LocalSGD::anchor(const Tensor& variable) const {
  return rounds_->outer_model().of(variable);
}

NamedTensors LocalSGD::state_dict() const { return rounds_->state_dict(); }

void LocalSGD::load_state_dict(const NamedTensors& state) { rounds_->load_state_dict(state); }

Optimizer& LocalSGD::outer_optimizer() { return *rounds_->outer_model().outer(); }

DiLoCo::DiLoCo(const nn::Module& model, Optimizer& inner, const dist::Workers& workers,
               const RoundOptions& options, const OuterOptimizer& outer)
    : LocalSGD(variables_of(model), inner, workers, options, checked(outer)) {}

DiLoCo::DiLoCo(const std::vector<Tensor>& variables, Optimizer& inner, const dist::Workers& workers,
               const RoundOptions& options, const OuterOptimizer& outer)
    : LocalSGD(numbered(variables), inner, workers, options, checked(outer)) {}

}  // namespace weft::optim
