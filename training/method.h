// A self-supervised method: its views, its heads and state, its loss, and its update after a step.
#pragma once

#include <weft/nn/micro_batches.h>
#include <weft/optim/moving_average.h>
#include <weft/training/plan.h>

namespace weft::training {

/// One step's batch. Tensors hold its rows view after view: [views · rows, ...]. The rows are this
/// rank's, or for a `GlobalMethod` all of them, as global tensors.
class WEFT_API Step {
 public:
  dist::Group group;
  std::uint64_t seed = 0;
  std::int64_t number = 0;  ///< from 0
  std::int64_t steps = 1;   ///< of the whole run
  std::int64_t epoch = 0;   ///< from 0
  /// The augmented images, a tensor for each view.
  std::vector<Tensor> views;
  /// If the recipe `needs_teacher`, that teacher's features: [rows, `Plan::teacher_width`]. The row
  /// of an image that the teacher could not read is 0.
  Tensor targets;

  /// head(encoder(view)) for each view, or for the first `count`: `through`, and then `project`.
  std::vector<Tensor> embed(nn::Module& encoder, nn::Module& head,
                            std::optional<std::int64_t> count = {},
                            Source where = Source::current()) const;
  /// The head's outputs for a tensor of each of the first views. They share a pass, and so batch
  /// statistics, unless the option `separate_views` is set.
  std::vector<Tensor> project(nn::Module& head, const std::vector<Tensor>& inputs,
                              Source where = Source::current()) const;
  /// The same step with only `count` of its views, from number `first` on.
  Step only(std::int64_t first, std::int64_t count) const;

  /// The network's outputs for all the views, or for the first `count`. Views of one size share a
  /// pass likewise, which is split into micro-batches (GradCache) if the settings ask for that.
  Tensor through(nn::Module& network, std::optional<std::int64_t> count = {},
                 Source where = Source::current()) const;
  /// `f(inputs)`, in micro-batches likewise. The inputs have a row for each of every view's. `f`
  /// then runs again after `loss` has returned, so it must capture only `this` and values.
  Tensor through(const std::function<Tensor(const std::vector<Tensor>&)>& f,
                 const std::vector<Tensor>& inputs, Source where = Source::current()) const;
  /// Splits `x`, which holds all the views or the first `count`, into a tensor for each view.
  std::vector<Tensor> by_view(const Operand& x, std::optional<std::int64_t> count = {}) const;

  /// `datasets::shuffled_patches` for these views.
  Tensor shuffled_patches(std::int64_t patches) const;
  /// A cosine schedule, which goes from `first` to `last` over the run.
  double ramp(double first, double last) const;

 private:
  friend class Trainer;

  /// Consecutive views of one size, which share a forward pass.
  struct Pass {
    Tensor images;
    std::int64_t views;
  };
  void add_views(const Tensor& images, std::int64_t count);

  Tensor in_scope(const std::function<Tensor()>& pass) const;

  std::vector<Pass> passes_;
  bool separates_views_ = false;
  std::optional<std::int64_t> first_view_;  // set by `only`
  std::optional<nn::MicroBatchOptions> micro_batches_;
  Tensor samples_;
  Tensor host_samples_;
  Tensor device_epoch_;
};

/// What `Method::loss` returns.
struct Loss {
  /// The loss of the global batch, which is the same on every rank.
  Tensor value;
  /// One view's [rows, width], which the trainer watches for collapse. It may be undefined.
  Tensor embeddings = {};
};

/// Parameters that the optimizer treats unlike the rest.
struct ParameterGroup {
  std::vector<Tensor> parameters;
  /// A factor on the learning rate.
  double lr_scale = 1;
  /// Whether they have weight decay. By default, those of two or more dimensions have.
  std::optional<bool> decays = {};
  /// Keeps their learning rate at its peak, from the second step on.
  bool constant_lr = false;
  /// Before this step their learning rate is 0, while the optimizer's state still moves.
  std::int64_t first_step = 0;
};

/// Derive an SSL method from this, and pass the class to `add_method`. The trainer moves,
/// replicates or shards all that it declares, and trains the parameters that are not frozen.
class WEFT_API Method : public nn::Module {
 public:
  /// Builds the encoder that the settings name. Its random weights, and a derived class's, come
  /// from their seed.
  Method(Plan& plan, std::vector<datasets::Views> kinds_of_view);

  /// The step's objective. Every rank calls it, and the trainer runs backward.
  virtual Loss loss(const Step& step) = 0;
  /// Runs once after each step of the optimizer, without gradients, however the batch was split.
  virtual void after_step(const Step& /*step*/) {}

  /// Buffers that DiLoCo's workers must not average, such as a queue of samples.
  virtual std::vector<Tensor> kept_by_each_worker() const { return {}; }
  /// The trainer asks for these once.
  virtual std::vector<ParameterGroup> parameter_groups() const { return {}; }
  /// Unless empty, `Settings::clip` applies to each of these on its own, and to no other parameter.
  virtual std::vector<std::vector<Tensor>> clipping_groups() const { return {}; }

  Tensor forward(const Tensor& x) final { return encoder({x, caller()}); }

  /// The trainer gives them the images' statistics.
  std::vector<datasets::Views> views;
  /// The backbone. It is saved and scored at the end, unless a `Teacher`'s is.
  nn::Sequential encoder;
  /// The number of the encoder's outputs for an image.
  std::int64_t features = 0;

 protected:
  /// Lists the heads, and state such as a teacher, a queue or a centre.
  virtual void declare_parts(nn::Members& members) = 0;

 private:
  void declare(nn::Members& members) final;
};

/// A method that is written as for one process. Its step's views are global tensors, with the whole
/// batch's shapes, so it needs no group, and any loss or state that it computes is right.
class WEFT_API GlobalMethod : public Method {
 public:
  using Method::Method;
};

/// An EMA teacher: frozen copies of an encoder and its head, which follow them as a moving average.
/// They use no dropout, and their batch norms use the statistics of their own batches.
class WEFT_API Teacher : public nn::Module {
 public:
  /// The options `momentum` and `final_momentum` are where the average's momentum starts and ends.
  /// If the two arguments are equal, the second option defaults to the first.
  Teacher(Plan& plan, const nn::Sequential& student_encoder, const nn::Sequential& student_head,
          double momentum, double final_momentum = 1);

  /// The head's outputs for the first `count` views, without gradients.
  std::vector<Tensor> embed(const Step& step, std::int64_t count = 2,
                            Source where = Source::current());
  /// Updates the moving average. Call it in `after_step`.
  void follow(const Step& step);

  Tensor forward(const Tensor& x) override { return head({encoder({x, caller()}), caller()}); }

  nn::Sequential encoder;
  nn::Sequential head;
  /// The option `save_teacher`: this encoder is the run's result. Declare it as "teacher" then.
  bool is_saved;

 protected:
  void declare(nn::Members& members) override;

 private:
  double momentum_;
  double final_momentum_;
  bool is_linear_;  // the momentum's schedule, which is otherwise a cosine
  bool leads_;      // whether an update takes the next step's momentum
  optim::MovingAverage of_encoder_;
  optim::MovingAverage of_head_;
};

/// An entry in the registry of methods: a factory, and default settings that hold its name.
struct Recipe {
  Settings defaults;
  std::function<std::unique_ptr<Method>(Plan&)> build;
  /// Whether the method distils `Settings::teacher`. If not, a teacher is an error.
  bool needs_teacher = false;
};

/// The recipe of a class which is constructed from a `Plan&`.
template <std::derived_from<Method> Own>
Recipe recipe_for(Settings defaults) {
  return {std::move(defaults), [](Plan& plan) { return std::make_unique<Own>(plan); }};
}

/// Registers a method in this process, for use in `Settings`. A name that is taken is an error.
WEFT_API void add_method(Recipe recipe);
/// The built-in methods, and then those that were added.
WEFT_API std::vector<std::string> method_names();
/// Settings with which the method learns on small images in minutes.
WEFT_API Settings defaults_for(const std::string& method);

}  // namespace weft::training
