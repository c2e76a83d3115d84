#include <weft/autograd/ops.h>
#include <weft/training/method.h>

#include <cmath>
#include <numbers>

#include "autograd/random/draws.h"
#include "datasets/views.h"
#include "tensor/fail.h"
#include "training/model/encoders.h"

namespace weft::training {
namespace {

std::int64_t checked_count(const Step& step, std::optional<std::int64_t> count) {
  const std::int64_t all = std::ssize(step.views);
  if (count.value_or(all) < 1 || count.value_or(all) > all)
    fail("Step: has {} views, but {} were requested", all, count.value_or(all));
  return count.value_or(all);
}

}  // namespace

void Step::add_views(const Tensor& images, std::int64_t count) {
  const std::vector<Tensor> added =
      split_sizes(images, std::vector(count, images.shape()[0] / count));
  if (!views.empty() && views.back().shape() == added[0].shape()) {
    passes_.back() = {cat({passes_.back().images, images}), passes_.back().views + count};
  } else {
    passes_.push_back({images, count});
  }
  views.insert(views.end(), added.begin(), added.end());
}

Tensor Step::through(nn::Module& network, std::optional<std::int64_t> count, Source where) const {
  const auto pass = [&network, where](const std::vector<Tensor>& in) {
    return network({in[0], where});
  };
  const std::int64_t wanted = checked_count(*this, count);
  std::vector<Tensor> outputs;
  for (std::int64_t first = 0; first < wanted; first += passes_[outputs.size() - 1].views) {
    const Pass& all = passes_[outputs.size()];
    const std::int64_t taken = std::min(all.views, wanted - first);
    const auto of_these = [&] {
      return through(pass, {slice(all.images, 0, 0, taken * views[0].shape()[0])}, where);
    };
    std::optional<DropoutKey> key = context().dropout;
    if (key) {
      key->samples.first_view = first;
      key->samples.views = taken;
    }
    outputs.push_back(key ? with_dropout_key(*key, of_these) : of_these());
  }
  return outputs.size() == 1 ? outputs[0] : cat(outputs, 0, where);
}

Tensor Step::through(const std::function<Tensor(const std::vector<Tensor>&)>& f,
                     const std::vector<Tensor>& inputs, Source where) const {
  return micro_batches_ ? nn::in_micro_batches(f, inputs, group, *micro_batches_, where)
                        : f(inputs);
}

std::vector<Tensor> Step::by_view(const Operand& x, std::optional<std::int64_t> count) const {
  const std::vector<std::int64_t> sizes(checked_count(*this, count), views[0].shape()[0]);
  return split_sizes(x, sizes);
}

Tensor Step::shuffled_patches(std::int64_t patches) const {
  return datasets::patches_of(samples_, patches, device_epoch_,
                              {.seed = seed, .views = std::ssize(views)});
}

double Step::ramp(double first, double last) const {
  const double done = static_cast<double>(number) / static_cast<double>(steps);
  return first + (last - first) * (1 - std::cos(std::numbers::pi * done)) / 2;
}

Method::Method(Plan& plan, std::vector<datasets::Views> kinds_of_view)
    : views(std::move(kinds_of_view)) {
  Encoder built = make_encoder(plan);
  encoder = std::move(built.network);
  features = built.features;
  const auto* vit = dynamic_cast<nn::ViT*>(&encoder[0]);
  for (const datasets::Views& kind : views) {
    const std::int64_t side = kind.augmentation.size.height;
    if (vit == nullptr || side % vit->options().patch == 0) continue;
    fail<InputError>(
        "patches of side {} do not divide views of side {}; --set local_size to a multiple",
        vit->options().patch, side);
  }
}

void Method::declare(nn::Members& members) {
  members.child("encoder", encoder);
  declare_parts(members);
}

Teacher::Teacher(Plan& plan, const nn::Sequential& student_encoder,
                 const nn::Sequential& student_head, double momentum, double final_momentum)
    : encoder(student_encoder.clone()),
      head(student_head.clone()),
      momentum_(plan.fraction("momentum", momentum)),
      final_momentum_(
          plan.fraction("final_momentum", final_momentum == momentum ? momentum_ : final_momentum)),
      of_encoder_(encoder, student_encoder, {.buffers = false}),
      of_head_(head, student_head, {.buffers = false}) {
  eval();
  for (Module* norm : batch_norms_in(*this)) norm->train();
}

std::vector<Tensor> Teacher::embed(const Step& step, std::int64_t count, Source where) {
  const NoGrad no_grad;
  return step.by_view(head({step.through(encoder, count, where), where}), count);
}

void Teacher::follow(const Step& step) {
  of_encoder_.update(step.ramp(momentum_, final_momentum_));
  of_head_.update(step.ramp(momentum_, final_momentum_));
}

void Teacher::declare(nn::Members& members) {
  members.child("encoder", encoder);
  members.child("head", head);
}

}  // namespace weft::training
