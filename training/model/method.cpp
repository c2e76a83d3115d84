#include <weft/autograd/ops.h>
#include <weft/training/method.h>

#include <cmath>

#include "autograd/distributed/global.h"
#include "autograd/random/draws.h"
#include "datasets/views.h"
#include "tensor/fail.h"
#include "training/model/encoders.h"
#include "training/model/optimization.h"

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
  if (separates_views_) {
    for (const Tensor& view : added) passes_.push_back({view, 1});
  } else if (!views.empty() && views.back().shape() == added[0].shape()) {
    passes_.back() = {cat({passes_.back().images, images}), passes_.back().views + count};
  } else {
    passes_.push_back({images, count});
  }
  views.insert(views.end(), added.begin(), added.end());
}

Step Step::only(std::int64_t first, std::int64_t count) const {
  if (first < 0 || count < 1 || first + count > std::ssize(views))
    fail("Step: has {} views, but {} from number {} on were requested", views.size(), count, first);
  Step part = *this;
  part.views.assign(views.begin() + first, views.begin() + first + count);
  part.first_view_ = first_view_.value_or(0) + first;
  part.passes_.clear();
  const std::int64_t rows = views[0].shape()[0];
  for (std::int64_t before = 0; const auto& [images, all] : passes_) {
    const std::int64_t begin = std::max<std::int64_t>(first - before, 0);
    const std::int64_t end = std::min(first + count - before, all);
    if (end - begin == all) {
      part.passes_.push_back({images, all});
    } else if (begin < end) {
      part.passes_.push_back({slice(images, 0, begin * rows, end * rows), end - begin});
    }
    before += all;
  }
  return part;
}

/// Tells the random layers in `pass` which views their rows are.
Tensor Step::in_scope(const std::function<Tensor()>& pass) const {
  std::optional<DropoutKey> key = context().dropout;
  if (!key || !first_view_) return pass();
  key->samples.first_view = *first_view_;
  key->samples.views = std::ssize(views);
  return with_dropout_key(*key, pass);
}

Tensor Step::through(nn::Module& network, std::optional<std::int64_t> count, Source where) const {
  const auto run = [&network, where](const std::vector<Tensor>& in) {
    return network({in[0], where});
  };
  const Step wanted = only(0, checked_count(*this, count));
  std::vector<Tensor> outputs;
  for (std::int64_t first = 0; const Pass& pass : wanted.passes_) {
    outputs.push_back(wanted.only(first, pass.views).through(run, {pass.images}, where));
    first += pass.views;
  }
  return outputs.size() == 1 ? outputs[0] : cat(outputs, 0, where);
}

Tensor Step::through(const std::function<Tensor(const std::vector<Tensor>&)>& f,
                     const std::vector<Tensor>& inputs, Source where) const {
  return in_scope([&] {
    return micro_batches_ ? nn::in_micro_batches(f, inputs, group, *micro_batches_, where)
                          : f(inputs);
  });
}

std::vector<Tensor> Step::embed(nn::Module& encoder, nn::Module& head,
                                std::optional<std::int64_t> count, Source where) const {
  const Operand features(through(encoder, count, where), where);
  if (separates_views_) return project(head, by_view(features, count), where);
  const Step wanted = only(0, checked_count(*this, count));
  return wanted.by_view({wanted.in_scope([&] { return head(features); }), where});
}

std::vector<Tensor> Step::project(nn::Module& head, const std::vector<Tensor>& inputs,
                                  Source where) const {
  const Step wanted = only(0, std::ssize(inputs));
  if (!separates_views_)
    return wanted.by_view({wanted.in_scope([&] {
                             return head({cat(inputs, 0, where), where});
                           }),
                           where});
  std::vector<Tensor> outputs(inputs.size());
  for (std::int64_t view = 0; view < std::ssize(inputs); ++view)
    outputs[view] = only(view, 1).in_scope([&] { return head({inputs[view], where}); });
  return outputs;
}

std::vector<Tensor> Step::by_view(const Operand& x, std::optional<std::int64_t> count) const {
  const std::vector<std::int64_t> sizes(checked_count(*this, count), views[0].shape()[0]);
  return split_sizes(x, sizes);
}

Tensor Step::shuffled_patches(std::int64_t patches) const {
  const Tensor own = datasets::patches_of(
      samples_, patches, device_epoch_,
      {.seed = seed, .views = std::ssize(views), .first_view = first_view_.value_or(0)});
  return is_global(views[0]) ? make_global(own, layout_of(views[0]).repeated(std::ssize(views)))
                             : own;
}

double Step::ramp(double first, double last) const {
  return cosine_between(first, last, static_cast<double>(number) / static_cast<double>(steps));
}

Method::Method(Plan& plan, std::vector<datasets::Views> kinds_of_view)
    : views(std::move(kinds_of_view)) {
  plan.flag("separate_views");  // the trainer applies it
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
      is_saved(plan.flag("save_teacher")),
      momentum_(plan.fraction("momentum", momentum)),
      final_momentum_(
          plan.fraction("final_momentum", final_momentum == momentum ? momentum_ : final_momentum)),
      is_linear_(plan.flag("linear_momentum")),
      leads_(plan.flag("momentum_lead")),
      of_encoder_(encoder, student_encoder, {.buffers = false}),
      of_head_(head, student_head, {.buffers = false}) {
  eval();
  for (Module* norm : batch_norms_in(*this)) norm->train();
}

std::vector<Tensor> Teacher::embed(const Step& step, std::int64_t count, Source where) {
  const NoGrad no_grad;
  return step.embed(encoder, head, count, where);
}

void Teacher::follow(const Step& step) {
  const double done =
      static_cast<double>(step.number + (leads_ ? 1 : 0)) / static_cast<double>(step.steps);
  const double momentum = is_linear_ ? std::lerp(momentum_, final_momentum_, done)
                                     : cosine_between(momentum_, final_momentum_, done);
  of_encoder_.update(momentum);
  of_head_.update(momentum);
}

void Teacher::declare(nn::Members& members) {
  members.child("encoder", encoder);
  members.child("head", head);
}

}  // namespace weft::training
