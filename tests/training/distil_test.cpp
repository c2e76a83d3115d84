#include "tests/support/pictures.h"

namespace weft::test {
namespace {

/// A teacher of 8 × 8 colour images with a normalisation of its own, in a temporary file.
struct TinyTeacher : TemporaryFolder {
  TinyTeacher() {
    manual_seed(7);
    model.encoder = nn::small_encoder(3, 8, nn::Norm::group);
    model.model = "small";
    model.norm = "group";
    model.preprocessing = {{0, 3, 8, 8}, {{0.2, 0.5, 0.7}, {0.1, 0.4, 0.3}}};
    training::save_pretrained(*this / "teacher.safetensors", model);
    model.to(device());
  }

  training::Settings settings(const std::string& features) const {
    training::Settings settings = training::defaults_for("distil");
    settings.model = "small";
    settings.steps = 3;
    settings.batch = 6;
    settings.size = 8;
    settings.dtype = DType::f64;
    settings.device = device();
    settings.teacher = *this / "teacher.safetensors";
    settings.teacher_features = features;
    return settings;
  }

  training::Pretrained model;
};

Tensor noise_images(std::int64_t count, std::int64_t channels = 3) {
  manual_seed(0);
  return (256 * rand({count, channels, 8, 8})).to(DType::u8).to(Device::cpu());
}

/// As from files, of which the one at `damaged` cannot be read.
datasets::Images one_by_one(const Tensor& pixels, std::int64_t damaged = -1) {
  const auto item = [=](std::int64_t index) -> datasets::Images::Item {
    if (index == damaged) throw InputError("it is damaged");
    return select(pixels, 0, index);
  };
  return {pixels.shape()[0], item, pixels.shape()[1]};
}

/// Its view is the image itself, and it remembers its last step.
struct Onlooker : training::Method {
  explicit Onlooker(training::Plan& plan) : Method(plan, {{unchanged(), 1}}) {}

  static datasets::Augmentation unchanged() {
    datasets::Augmentation view = datasets::crop_and_flip({1, 1});
    view.crop_aspect = {1, 1};
    view.flip_probability = 0;
    return view;
  }

  training::Loss loss(const training::Step& step) override {
    view = step.views[0];
    targets = step.targets;
    return {mean(step.through(encoder))};
  }

  void declare_parts(nn::Members& /*members*/) override {}

  Tensor view;
  Tensor targets;
};

Values losses_and_norms(training::Trainer& trainer) {
  Values numbers;
  trainer.run(trainer.steps() - trainer.steps_done(), [&](const training::StepReport& report) {
    numbers.insert(numbers.end(), {report.loss, report.grad_norm});
  });
  return numbers;
}

}  // namespace

TEST_CASE("a step's targets are the teacher's features of its images, in colour or grey") {
  TinyTeacher teacher;
  training::Recipe recipe = training::recipe_for<Onlooker>({.method = "onlooker"});
  recipe.needs_teacher = true;
  training::add_method(recipe);
  for (const std::int64_t channels : {3, 1}) {
    // The images fill more than one block, and a batch meets the damaged one's replacement.
    const Tensor pixels = noise_images(tests_a_gpu() ? 12 : 260, channels);
    for (const datasets::Images& images : {datasets::Images(pixels), one_by_one(pixels, 3)}) {
      for (const std::string features : {"once", "every-step"}) {
        CAPTURE(channels);
        CAPTURE(features);
        training::Settings settings = teacher.settings(features);
        settings.method = "onlooker";
        settings.batch = images.size() / 2;
        settings.mean = {0.5};
        settings.deviation = {0.25};
        training::Trainer trainer(images, settings);
        const auto& seen = dynamic_cast<const Onlooker&>(trainer.method());
        for (int step = 0; step < 2; ++step) {
          trainer.step();
          const Tensor colour = expand(seen.view * 0.25 + 0.5, {settings.batch, 3, 8, 8});
          CHECK(gap(seen.targets, teacher.model(colour.to(DType::f32))) < 1e-4);
        }
      }
    }
  }
}

TEST_CASE("any split of a distillation takes one process's steps") {
  on_ranks({3}, [](const dist::Group& world) {
    const TinyTeacher teacher;
    // Two ranks compute a block of features, and the third has none.
    const datasets::Images images = one_by_one(noise_images(tests_a_gpu() ? 12 : 260), 3);
    for (const std::string features : {"once", "every-step"}) {
      CAPTURE(features);
      training::Settings settings = teacher.settings(features);
      settings.norm = "group";
      settings.optimizer = "sgd";
      settings.teacher_size = 12;
      training::Trainer whole(images, settings);
      const Values expected = losses_and_norms(whole);

      settings.shares = {0, 5, 1};
      settings.micro_batch = 2;
      settings.parallel = features == "once" ? "shard" : "replicate";
      training::Trainer split(images, settings, world);
      CHECK(gap(losses_and_norms(split), expected) < 1e-10);
      CHECK(gap(split.method().state_dict(), whole.method().state_dict()) < 1e-10);
    }
  });
}

TEST_CASE("a student learns to predict its teacher, also in bf16" * cpu_only()) {
  const TinyTeacher teacher;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    training::Settings settings = teacher.settings(dtype == DType::f32 ? "once" : "every-step");
    settings.dtype = dtype;
    settings.steps = 30;
    settings.batch = 12;
    std::vector<Tensor> scenes(12);
    for (int i = 0; i < 12; ++i) scenes[i] = scene(i, 8, 8);
    settings.options = {{"crop_min", 1}, {"flip", 0}};
    training::Trainer trainer(stack(scenes), settings);
    const Values numbers = losses_and_norms(trainer);
    CHECK(numbers.front() > 0.8);  // the cosine of unrelated directions is near 0
    CHECK(numbers[numbers.size() - 2] < 0.2);
  }
}

TEST_CASE("a distillation resumes to the bit, and its checkpoint holds no teacher") {
  const TinyTeacher teacher;
  const Tensor images = noise_images(12);
  training::Trainer unbroken(images, teacher.settings("once"));
  unbroken.step();
  const io::Checkpoint checkpoint = unbroken.checkpoint();
  for (const auto& [name, value] : checkpoint.parts.at("method"))
    CHECK((name.starts_with("encoder.") || name == "head.0.weight"));
  training::Trainer resumed(images, teacher.settings("once"));
  resumed.resume(checkpoint);
  CHECK(losses_and_norms(resumed) == losses_and_norms(unbroken));
}

TEST_CASE("a teacher's features are computed once only if an image is seen again" * cpu_only()) {
  const TinyTeacher teacher;
  for (const std::int64_t steps : {2, 3}) {
    training::Settings settings = teacher.settings("");
    settings.steps = steps;
    const training::Trainer trainer(noise_images(12), settings);
    CHECK(trainer.settings().teacher_features == (steps == 2 ? "every-step" : "once"));
  }
}

}  // namespace weft::test
