#include "tests/support/support.h"

namespace weft::test {
namespace {

using training::Loss;
using training::Plan;
using training::Step;

Tensor grey_noise_images() {
  manual_seed(0);
  return (256 * rand({24, 1, 8, 8})).to(DType::u8);
}

training::Settings brief(const std::string& method, std::map<std::string, double> options = {}) {
  training::Settings settings = training::defaults_for(method);
  settings.steps = 2;
  settings.batch = 8;
  settings.dtype = DType::f64;
  settings.options = std::move(options);
  return settings;
}

/// A program's own method, with dropout in its head. Its student's `one` stays 1.
class Follower : public training::Method {
 public:
  explicit Follower(Plan& plan)
      : Method(plan, plan.views()),
        head_{nn::Dropout(0.3), nn::Linear(features, 4), nn::LayerNorm(4)},
        teacher_(plan, encoder, head_, 0.9),
        centre_(variable(weft::zeros({1}), {.trainable = false})) {
    head_[2].freeze();
    assign(teacher_.head.named_parameters().at("2.weight"), weft::zeros({4}));
  }

  Loss loss(const Step& step) override {
    const auto z = step.by_view(head_(step.through(encoder)));
    return {losses::vicreg(z[0], z[1], step.group), z[0]};
  }

  void after_step(const Step& step) override {
    teacher_.follow(step);
    const Tensor all_ones = weft::ones({step.views[0].shape()[0], 1}, like(centre_));
    assign(centre_, losses::moved_centre(centre_, {all_ones}, step.group));
  }

 private:
  void declare_parts(nn::Members& members) override {
    members.child("head", head_);
    members.child("teacher", teacher_);
    members.buffer("centre", centre_);
  }

  nn::Sequential head_;
  training::Teacher teacher_;
  Tensor centre_;
};

/// Its state is the mean of this rank's rows alone.
class Careless : public training::Method {
 public:
  explicit Careless(Plan& plan)
      : Method(plan, plan.views()), centre_(variable(weft::zeros({}), {.trainable = false})) {}

  Loss loss(const Step& step) override {
    return {dist::batch_mean(mean(step.through(encoder), 1), step.group)};
  }
  void after_step(const Step& step) override { assign(centre_, sum(step.views[0])); }

 private:
  void declare_parts(nn::Members& members) override { members.buffer("centre", centre_); }

  Tensor centre_;
};

/// It draws a weight for its loss, and keeps the last one. It uses `captured` if that is set.
class Drawing : public training::Method {
 public:
  static inline const dist::Group* captured = nullptr;

  explicit Drawing(Plan& plan)
      : Method(plan, plan.views()), drawn_(variable(weft::zeros({}), {.trainable = false})) {}

  Loss loss(const Step& step) override {
    const Tensor weight = rand({}, like(drawn_));
    assign(drawn_, weight);
    return {weight * dist::batch_mean(mean(step.through(encoder), 1),
                                      captured != nullptr ? *captured : step.group)};
  }

 private:
  void declare_parts(nn::Members& members) override { members.buffer("drawn", drawn_); }

  Tensor drawn_;
};

double next_draw(training::Trainer& trainer) {
  trainer.step();
  return trainer.method().state_dict().at("drawn").item<double>();
}

void add_own_methods() {
  static const bool are_added = [] {
    training::add_method(training::recipe_for<Follower>({.method = "follower"}));
    training::add_method(training::recipe_for<Careless>({.method = "careless"}));
    training::add_method(training::recipe_for<Drawing>({.method = "drawing"}));
    return true;
  }();
  REQUIRE(are_added);
}

NamedTensors after_a_step(const training::Settings& settings, NamedTensors* before = nullptr) {
  training::Trainer trainer(grey_noise_images(), settings);
  if (before != nullptr) *before = trainer.method().state_dict();
  trainer.step();
  return trainer.method().state_dict();
}

}  // namespace

TEST_CASE("a teacher and a centre move once in a step of four micro-batches") {
  add_own_methods();
  training::Settings settings = brief("follower");
  settings.norm = "group";
  settings.micro_batch = 2;
  const NamedTensors state = after_a_step(settings);
  CHECK(gap(state.at("teacher.head.2.weight"), full({4}, 0.1, f64)) < 1e-15);
  CHECK(gap(values(state.at("centre")), {0.1}) < 1e-15);
}

TEST_CASE("prove passes a program's own method, and catches state that differs by rank" *
          cpu_only()) {
  on_ranks({3}, [](const dist::Group& world) {
    add_own_methods();
    CHECK(training::prove({"follower"}, world));
    CHECK_FALSE(training::prove({"careless"}, world));
  });
}

TEST_CASE("prove passes a method that draws, and refuses one that captures a group" * cpu_only()) {
  on_ranks({3}, [](const dist::Group& world) {
    add_own_methods();
    CHECK(training::prove({"drawing"}, world));
    Drawing::captured = &world;
    CHECK(error_of([&] { training::prove({"drawing"}, world); }) == has("step.group"));
  });
}

TEST_CASE("a method's draws follow the run's seed, and not the program's, also after a resume") {
  add_own_methods();
  const Tensor images = grey_noise_images();
  training::Settings settings = brief("drawing");
  training::Trainer unbroken(images, settings);
  const double first = next_draw(unbroken);
  io::Checkpoint checkpoint = unbroken.checkpoint();
  const double second = next_draw(unbroken);
  CHECK(first != second);

  manual_seed(5);
  const auto of_program = rand({}, f64).item<double>();
  manual_seed(5);
  training::Trainer again(images, settings);
  CHECK(next_draw(again) == first);
  CHECK(rand({}, f64).item<double>() == of_program);
  again.resume(checkpoint);
  CHECK(next_draw(again) == second);

  // In weft 0.4 the method drew from the program's sequence, and such a run goes on with that.
  const auto number = [](std::int64_t value) { return tensor<std::int64_t>({value}, {}); };
  checkpoint.parts["trainer"] = {
      {"skips_in_a_row", number(0)}, {"random_seed", number(5)}, {"random_drawn", number(0)}};
  again.resume(checkpoint);
  CHECK(next_draw(again) == of_program);

  settings.seed = 1;
  training::Trainer other(images, settings);
  CHECK(next_draw(other) != first);
}

TEST_CASE("teachers follow their students, and queues and centres take in the batch") {
  NamedTensors before;
  for (const std::string method : {"byol", "moco", "dino"}) {
    const NamedTensors after =
        after_a_step(brief(method, {{"momentum", 0.75}, {"hidden", 8}}), &before);
    const Tensor student = after.at("encoder.0.weight");
    CHECK(gap(student, before.at("encoder.0.weight")) > 1e-4);
    CHECK(gap(after.at("teacher.encoder.0.weight"),
              0.75 * before.at("encoder.0.weight") + 0.25 * student) < 1e-14);
    if (method == "dino") CHECK(max(abs(after.at("centre"))).item<double>() > 1e-4);
    if (method != "moco") continue;
    CHECK(gap(slice(after.at("queue"), 0, 0, -8),
              slice(before.at("queue"), 0, 8, before.at("queue").shape()[0])) == 0);
    CHECK(gap(norm(after.at("queue"), 1), ones({after.at("queue").shape()[0]}, f64)) < 1e-6);
  }
}

TEST_CASE("prototypes stay frozen for their epochs") {
  NamedTensors before;
  for (const double epochs : {0, 1}) {
    const NamedTensors after =
        after_a_step(brief("swav", {{"frozen_epochs", epochs}, {"hidden", 8}}), &before);
    CHECK((gap(after.at("prototypes.weight"), before.at("prototypes.weight")) < 1e-6) ==
          (epochs == 1));
  }
}

TEST_CASE("every method takes steps in bf16, and local crops reach a ViT at their own size" *
          cpu_only()) {
  std::vector<std::string> methods = training::method_names();
  methods.resize(16);  // weft's own that need no teacher
  for (const std::string& method : methods) {
    training::Settings settings = brief(method);
    settings.dtype = DType::bf16;
    training::Trainer trainer(grey_noise_images(), settings);
    trainer.run(2, [&](const training::StepReport& report) { CHECK_FALSE(report.skipped); });
  }
  training::Settings settings =
      brief("dino", {{"local_views", 3}, {"local_size", 4}, {"stochastic_depth", 0.5}});
  settings.model = "vit_mini";
  const NamedTensors whole = after_a_step(settings);
  settings.micro_batch = 3;
  CHECK(gap(after_a_step(settings), whole) < 1e-9);
}

TEST_CASE("view_scale shrinks the views, but not below 16 pixels, and a ViT refuses it") {
  const auto height = [](const std::string& model, std::int64_t side) {
    Plan plan({.model = model, .options = {{"view_scale", 0.75}}}, {1, 3, side, side});
    return plan.views()[0].augmentation.size.height;
  };
  CHECK(height("convnet", 96) == 72);
  CHECK(height("resnet18", 20) == 16);
  CHECK(height("convnet", 8) == 8);
  Plan crops({.model = "convnet", .options = {{"view_scale", 0.5}, {"local_views", 2}}},
             {1, 3, 64, 64});
  CHECK(crops.multi_crop().back().augmentation.size.height == 32);
  CHECK(error_of<InputError>([&] { height("vit_mini", 32); }) == has("view_scale", "convnet"));
}

TEST_CASE("the embeddings' spread and effective rank are those of their directions") {
  class Fixed : public training::Method {
   public:
    explicit Fixed(Plan& plan) : Method(plan, plan.views()) {}
    Loss loss(const Step& step) override {
      const Tensor axes = eye(4, f64);  // eight rows: ±3 along two axes and ±1 along two more
      return {mean(step.through(encoder)), cat({axes, -axes}) * tensor<double>({3, 3, 1, 1})};
    }

   private:
    void declare_parts(nn::Members& /*members*/) override {}
  };
  training::Settings settings = brief("barlow");
  settings.method = "fixed";
  training::add_method(training::recipe_for<Fixed>(settings));
  settings.steps = 3;
  training::Trainer trainer(grey_noise_images(), settings);
  CHECK(trainer.step().embeddings);
  CHECK_FALSE(trainer.step().embeddings);
  const training::EmbeddingHealth health = trainer.step().embeddings.value();
  CHECK(gap(Values{health.spread, health.effective_rank}, {1, 4}) < 1e-14);
}

TEST_CASE("a head that is not declared is an error, and a teacher uses no dropout") {
  class Forgetful : public training::Method {
   public:
    explicit Forgetful(Plan& plan)
        : Method(plan, plan.views()), head_(placed(plan.projector(features))) {}
    Loss loss(const Step& step) override { return {mean(head_(step.through(encoder)))}; }

   private:
    void declare_parts(nn::Members& /*members*/) override {}
    nn::Sequential head_;
  };
  const training::Settings settings{.method = "forgetful", .batch = 8};
  training::add_method(training::recipe_for<Forgetful>(settings));
  CHECK(error_of([&] { after_a_step(settings); }) == has("'forgetful'", "declare_parts"));

  Plan plan({.options = {{"momentum", 0.5}}}, {1, 1, 8, 8});
  training::Teacher teacher(plan, nn::Sequential{nn::Dropout()}, nn::Sequential{nn::BatchNorm(3)},
                            0.9, 0.9);
  teacher.to(device());
  const Tensor x = randn({20, 3});
  CHECK(gap(teacher(x), nn::standardize(x, {})) < 1e-6);
  CHECK(plan.options().at("final_momentum") == 0.5);
  CHECK(plan.views({{.brightness = {0.5, 0.9}}})[0].augmentation.brightness.low == 0.5);
  CHECK(error_of([&] { plan.views(); }) == has("'brightness'", "two defaults"));
}

TEST_CASE("invalid options and names are refused, with the remedy") {
  const auto refused = [](const training::Settings& settings) {
    return error_of<InputError>(
        [&] { const training::Trainer trainer(grey_noise_images(), settings); });
  };
  CHECK(refused(brief("simclr", {{"temprature", 1}})) ==
        has("temprature", "did you mean 'temperature'"));
  CHECK(refused(brief("simclr", {{"temperature", 0}})) == has("temperature=0", "above 0"));
  CHECK(refused(brief("moco", {{"queue", 2.5}})) == has("queue=2.5", "whole number"));
  CHECK(refused(brief("swav", {{"local_views", 1}, {"local_size", 4}})) ==
        has("local_size", "ResNet"));
  CHECK(refused(brief("mae", {{"mask", 1}})) == has("mask", "leave some"));
  CHECK(refused(brief("mae", {{"patch", 3}})) == has("side 3", "8 by 8"));
  CHECK(refused(brief("dino", {{"start_temperature", 0.02}})) == has("without temperature_epochs"));
  CHECK(refused(brief("simclr", {{"head_bias", 2}})) == has("head_bias=2", "0 or 1"));
  CHECK(refused(brief("simclr", {{"final_lr", 1}})) == has("final_lr=1", "above --lr"));
  CHECK(refused(brief("ibot", {{"head_norm", 1}})) == has("patches", "no norm"));
  CHECK(refused(brief("ijepa", {{"smallest_context", 60}})) == has("no context of 60"));
  CHECK(refused({.method = "mae", .batch = 8}) == has("ViT", "vit_mini"));
  CHECK(refused({.method = "other", .batch = 8}) == has("'other'", "vicreg"));
  CHECK(refused({.batch = 8, .optimizer = "adam"}) == has("--optimizer 'adam'", "lars"));
  CHECK(refused({.batch = 8, .dtype = DType::i64}) == has("--dtype 'i64'", "f32"));
  CHECK(refused({.steps = 0, .batch = 8}) == has("--steps is 0", "from 1"));
  CHECK(refused({.batch = 8, .parallel = "diloco", .sync_every = -1}) == has("--sync-every is -1"));
  CHECK(refused({.batch = 8, .shares = {3}}) == has("[3]", "batch of 8"));
  CHECK(error_of([] { training::add_method(training::recipe_for<Careless>({})); }) ==
        has("'barlow'", "taken"));
}

TEST_CASE("ranks count each test row once, so one right in five is a fifth") {
  on_ranks({2, 3}, [](const dist::Group& world) {
    const std::vector<std::int64_t> shares =
        world.size() == 2 ? std::vector<std::int64_t>{3, 2} : std::vector<std::int64_t>{1, 0, 4};
    const Tensor points = rows_of(eye(5), shares, world);
    const training::Labelled train{points, rows_of(arange(5), shares, world)};
    const training::Labelled test{points, zeros({points.shape()[0]}, {.dtype = DType::i64})};
    CHECK(training::knn_accuracy(train, test, {}, world) == 0.2);
    CHECK(training::linear_probe_accuracy(train, test, {}, world) == 0.2);
    CHECK(training::few_label_accuracy(train, test, {}, world) == 0.2);
  });
}

TEST_CASE("the few-shot probe sees only the given number of rows of each class" * cpu_only()) {
  // Each row is a point of its own, so the probe can know no more rows than it has seen.
  const training::Labelled all{eye(40), (arange(40) >= 20).to(DType::i64)};
  CHECK(training::few_label_accuracy(all, all, {.per_class = 20}) == 1);
  CHECK(training::few_label_accuracy(all, all, {.per_class = 4}) == (8 + 16) / 40.0);
}

}  // namespace weft::test
