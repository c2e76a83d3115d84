// The public names of datasets/ and training/.
#include "every_name.h"

using namespace weft;

namespace every_name {
namespace {

Tensor some_images() { return randint(0, 256, {8, 1, 8, 8}).to(DType::u8); }

void use_augmentation(const Tensor& pixels) {
  using namespace datasets;
  const Range factor{.low = 0.6, .high = 1.4};
  const Augmentation all{
      .crop_area = {0.5, 1},
      .crop_aspect = factor,
      .flip_probability = 0.5,
      .gamma = factor,
      .brightness = factor,
      .erase_probability = 0.5,
      .erase_area = {0.05, 0.25},
      .erase_aspect = factor,
      .statistics = PixelStatistics{.mean = {0.5}, .deviation = {0.25}},
      .size = 4,
      .jitter = Jitter{.probability = 1,
                       .brightness = factor,
                       .contrast = factor,
                       .saturation = factor,
                       .hue = {-0.1, 0.1}},
      .grey_probability = 0.5,
      .blur = Blur{.probability = 1, .sigma = factor, .size = 3},
      .solarize_probability = 0.5,
      .vertical_flip_probability = 0.5,
      .quarter_turns = true,
  };
  const ViewOptions which{.seed = 1, .epoch = 2, .views = 2, .first_view = 0};
  expect(augment(pixels, arange(3), all, which).shape() == Shape{6, 1, 4, 4});
  const Views kind{.augmentation = crop_and_flip({0.5, 1}), .count = 1};
  expect(multi_crop(pixels, arange(3), {kind}, which).at(0).shape() == Shape{3, 1, 8, 8});
  expect(shuffled_patches(arange(3), 4, which).shape() == Shape{6, 4});
  expect(photo_augmentation().statistics.mean == imagenet_statistics().mean);
  expect_finite({normalize(pixels, pixel_statistics(pixels)), shuffled(8, 1, 0)});
}

void use_loaders(const datasets::Images& images, const dist::Group& world) {
  using namespace datasets;
  const LoaderOptions options{.batch = 4,
                              .size = 4,
                              .views = {Views()},
                              .seed = 1,
                              .first_step = 2,
                              .rows = world.share(4),
                              .dtype = DType::f32,
                              .device = Device::cpu(),
                              .threads = 1,
                              .prefetch = 1};
  Loader first(images, options, world);
  first = Loader(images, options);
  Loader loader(std::move(first));
  const Batch batch = loader.next();
  expect(loader.steps_per_epoch() == 2 && batch.step == 2 && batch.epoch == 1);
  expect(batch.views.size() == 1 && batch.samples.size() == 4 && batch.skipped.empty());

  const LoaderOptions global{
      .batch = 4, .size = 4, .views = options.views, .global = true, .bicubic = true};
  expect(Loader(images, global, world).next().samples.size() == 4);

  const Tensor mask =
      block_masks(2, 4,
                  BlockMaskOptions{
                      .seed = 1, .step = 2, .images = 1, .ratio = {0.2, 0.4}, .smallest_block = 1});
  expect(select_masked(zeros({2, 16, 1}), mask).size() == sum(mask).item<std::int64_t>());
  const MultiBlockMasks blocks = multi_block_masks(2, 8,
                                                   MultiBlockOptions{.seed = 1,
                                                                     .step = 2,
                                                                     .targets = 2,
                                                                     .target_area = {0.1, 0.2},
                                                                     .target_aspect = {1, 1},
                                                                     .context_area = {1, 1},
                                                                     .smallest_context = 2});
  expect(blocks.context.ndim() == 2 && blocks.targets.ndim() == 3);

  std::int64_t rows = 0;
  const Resizing resizing{.crop_fraction = 0.8,
                          .interpolation = Interpolation::bicubic,
                          .squash = false,
                          .round_down = true};
  centre_crops(
      images, CropOptions{.size = 4, .channels = 1, .batch = 4, .threads = 1, .resizing = resizing},
      [&](const Crops& crops) {
        rows += crops.samples.size();
        expect_finite({crops.pixels});
        for (const Unreadable& image : crops.skipped) use(image.index, image.cause);
      });
  expect(rows == 8);
}

class Follower : public training::Teacher {
 public:
  using Teacher::Teacher;

 protected:
  void declare(nn::Members& members) override { Teacher::declare(members); }
};

class OwnMethod : public training::Method {
 public:
  explicit OwnMethod(training::Plan& plan)
      : Method(plan, plan.views()),
        head_(plan.projector(features, training::HeadLayout{.hidden = 4, .width = 4, .layers = 2})),
        teacher_(plan, encoder, head_, 0.9, 1) {}

  training::Loss loss(const training::Step& step) override {
    expect(step.views.size() == 2 && step.number < step.steps && step.ramp(1, 1) == 1);
    use(step.seed, step.epoch, views, teacher_.encoder, teacher_.head, teacher_.is_saved);
    expect(step.project(head_, step.only(1, 1).by_view(step.only(1, 1).through(encoder))).size() ==
           1);
    expect_finite(
        {step.shuffled_patches(4), forward(step.views[0]), teacher_.forward(step.views[0])});
    const std::vector<Tensor> z =
        step.by_view(step.through([this](const std::vector<Tensor>& in) { return head_(in[0]); },
                                  {step.through(encoder, 2)}));
    return {.value = losses::negative_cosine(z[0], teacher_.embed(step, 2)[1], step.group),
            .embeddings = z[0]};
  }
  void after_step(const training::Step& step) override {
    Method::after_step(step);
    teacher_.follow(step);
  }
  std::vector<Tensor> kept_by_each_worker() const override { return Method::kept_by_each_worker(); }
  std::vector<training::ParameterGroup> parameter_groups() const override {
    return {training::ParameterGroup{.parameters = head_.parameters(),
                                     .lr_scale = 2,
                                     .decays = false,
                                     .constant_lr = false,
                                     .first_step = 0}};
  }
  std::vector<std::vector<Tensor>> clipping_groups() const override {
    return Method::clipping_groups();
  }

 protected:
  void declare_parts(nn::Members& members) override {
    members.child("head", head_);
    members.child("teacher", teacher_);
  }

 private:
  nn::Sequential head_;
  Follower teacher_;
};

training::Settings every_setting() {
  return training::Settings{
      .method = "own",
      .model = "small",
      .epochs = 1,
      .steps = 3,
      .batch = 4,
      .lr = 1e-3,
      .seed = 1,
      .dtype = DType::f32,
      .device = Device::cpu(),
      .parallel = "replicate",
      .micro_batch = {},
      .norm = "batch",
      .batch_norm = "global",
      .optimizer = "adamw",
      .weight_decay = 0.1,
      .warmup = 0.05,
      .clip = 1,
      .options = {{"width", 3}},
      .shares = {4},
      .size = 8,
      .views = "plain",
      .mean = {0.5},
      .deviation = {0.25},
      .init = "",
      .vertical_flips = true,
      .quarter_turns = true,
      .sync_every = 50,
      .fragments = 1,
      .sync_delay = 0,
      .blend = {},
      .sync_bf16 = false,
      .anchor_on_host = false,
      .outer_lr = 1,
      .outer_momentum = 0.5,
      .worker_ranks = {},
      .worker_parallel = "replicate",
      .teacher = "",
      .teacher_model = "",
      .teacher_size = {},
      .teacher_features = "",
  };
}

void use_plan() {
  training::Plan plan(every_setting(), {8, 1, 8, 8});
  expect(plan.settings().batch == 4 && plan.images()[0] == 8 && plan.teacher_width() == 0);
  expect(plan.number("a", 0) == 0 && plan.positive("b", 2) == 2 && plan.fraction("c", 0.5) == 0.5);
  expect(plan.count("d", 2, 1) == 2 && plan.options().contains("d"));
  expect(!plan.views(datasets::Views()).empty() && !plan.multi_crop(2).empty());
  nn::Sequential head = plan.mlp(4, {.hidden = 4, .width = 2, .layers = 1});
  plan.add_norm(head, 2);
  plan.projector(4, training::HeadLayout{.bias = true,
                                         .output_bias = true,
                                         .norm = true,
                                         .gelu = true,
                                         .output_norm = true,
                                         .output_affine = false,
                                         .weight_std = 0.1});
  plan.set_default("e", 1);
  expect(plan.flag("e") && !plan.given("f") && plan.option_names().contains("f"));
  expect(plan.predictor(4).size() == 4);
  static_assert(std::derived_from<training::GlobalMethod, training::Method>);
  expect(head.size() == 2 && plan.width() == 3);
}

void use_report(const training::StepReport& report) {
  expect(report.step >= 1 && report.epoch >= 1 && report.grad_norm > 0 && !report.skipped);
  const training::StepTimes& times = report.times;
  use(report.loss, report.lr, report.unreadable, times.views, times.forward, times.backward,
      times.update);
  if (const std::optional<training::EmbeddingHealth> health = report.embeddings)
    expect(health->spread > 0 && health->effective_rank >= 1);
}

void use_scores(const dist::Group& world) {
  using namespace training;
  const Labelled rows{.features = eye(2), .labels = arange(2)};
  const LinearProbeOptions probe{.epochs = 1, .batch = 2, .lr = 0.1, .weight_decay = 0, .seed = 1};
  expect(knn_accuracy(rows, rows, KnnOptions{.k = 1, .temperature = 0.07}, world) == 1);
  expect(linear_probe_accuracy(rows, rows, probe, world) == 1);
  expect(few_label_accuracy(rows, rows, FewLabelOptions{.per_class = 1, .probe = probe}, world) ==
         1);
  const Confusion confusion = confusion_of(
      rows.labels, linear_probe_predictions(rows, rows, probe, world), {"cat", "dog"}, world);
  const ClassScore& cat = confusion.classes.front();
  expect(confusion.accuracy() == 1 && confusion.balanced_accuracy() == 1 && cat.accuracy() == 1);
  use(confusion.images(), cat.name, cat.images, cat.correct, cat.mistakes);
  const Match match = nearest_rows(eye(2), eye(2), 1, world).back().front();
  expect(match.row == 1 && match.similarity == 1);
  use(duplicate_groups(eye(2), 0.9, world));
}

}  // namespace

void use_datasets(const dist::Group& world) {
  using namespace datasets;
  const Tensor pixels = some_images();
  use_augmentation(pixels);

  std::filesystem::create_directory("photos");
  save_png("photos/a.png", select(pixels, 0, 0));
  expect(holds(read_image("photos/a.png", 1), select(pixels, 0, 0).to_vector<double>()));
  for (const Wanted wanted : {Wanted::labelled, Wanted::training_images, Wanted::all_images}) {
    const Collection found = discover("photos", wanted);
    const Part& part = found.train;
    expect(part.images.size() == 1 && !part.labels.defined());
    use(found.test, found.classes, found.notes);
  }

  const Images array(pixels);
  const Images files(std::vector<std::string>{"photos/a.png"});
  const Images own(
      8, [&](std::int64_t index) -> Images::Item { return array.item(index); }, 1);
  expect(Images().size() == 0 && array.pixels().defined() && files.name(0) == "photos/a.png");
  expect(own.channels() == 1 && own.select({0, 2}).size() == 2);
  use_loaders(own, world);
  expect(files.with_range({0, 4095}).range() == Range{0, 4095} && files.dtype() == DType::u8);
}

void link_datasets() {
  const datasets::Dataset data =
      datasets::load("fashion-mnist", datasets::LoadOptions{.images_only = false});
  const datasets::Split& train = data.train;
  use(train.images, train.labels, data.test, datasets::read_idx("train-images-idx3-ubyte"));
}

void use_training(const dist::Group& world) try {
  using namespace training;
  use_plan();
  use_scores(world);

  const Recipe recipe = recipe_for<OwnMethod>(every_setting());
  use(recipe.defaults, recipe.build, recipe.needs_teacher, Step().targets);
  add_method(recipe);
  expect(method_names().back() == "own");

  const Tensor pixels = some_images();
  Trainer trainer(pixels, defaults_for("own"), world);
  use_report(trainer.step());
  Trainer resumed(datasets::Images(pixels), defaults_for("own"), world);
  resumed.resume(trainer.checkpoint());
  expect(resumed.steps() == 3 && resumed.steps_done() == 1);
  resumed.run(resumed.steps_alone(), use_report);
  expect(resumed.is_done() && resumed.rounds().empty() && resumed.settings().method == "own");
  nn::Sequential encoder = resumed.encoder();
  expect(embed(encoder, pixels, resumed.statistics()).shape() ==
         Shape{8, resumed.method().features});
} catch (const training::Diverged&) {
  expect(false);
}

void link_runs(const dist::Group& world) try {
  using namespace training;
  use(Trainer(dist::Workers(world), datasets::Images(some_images()), {.parallel = "diloco"}));
  const RunOptions options{.settings = every_setting(),
                           .data = "photos",
                           .out = "run",
                           .overwrite = false,
                           .evaluate = true,
                           .baselines = true,
                           .hold_out = 0,
                           .knn_every = 0,
                           .timeline = "step.json",
                           .resume = false,
                           .checkpoint_every = 0,
                           .keep_checkpoints = 3,
                           .report = true,
                           .labels = datasets::LabelOptions{.file = "labels.csv",
                                                            .label_column = "label",
                                                            .split_column = "split",
                                                            .test_split = "val"},
                           .extend = false,
                           .automatic = {"model", "epochs", "batch"},
                           .value_range = {0, 4095},
                           .keep_best = false};
  check_run(options);
  train(options, world);
  use(preview(options), options_of_run("run"));
  evaluate(
      "run",
      EvaluationOptions{.data = "photos", .baselines = true, .device = Device::cpu(), .labels = {}},
      world);
  const Score score =
      evaluate_weights(
          {"run", "other"},
          EvaluationOptions{.hold_out = 9, .pretrained = {}, .json = true, .report = "scores.html"},
          world)
          .front();
  use(score.key, score.name, score.knn, score.linear, score.few_label, score.confusion,
      score.classifier);
  const SimilarSet set = find_similar(SimilarOptions{.weights = "run",
                                                     .data = "photos",
                                                     .to = {"cat.jpg"},
                                                     .count = 5,
                                                     .threshold = 0.5,
                                                     .out = "similar.csv",
                                                     .pretrained = {},
                                                     .device = Device::cpu()},
                                      world)
                             .front();
  const SimilarImage& image = set.images.front();
  use(set.query, image.path, image.similarity);
  const EmbedOptions embedding{.weights = "run",
                               .data = "photos",
                               .out = "photos.npy",
                               .model = "small",
                               .size = 8,
                               .mean = {0.5},
                               .deviation = {0.25},
                               .device = Device::cpu(),
                               .value_range = {0, 4095},
                               .crop_fraction = 1};
  check_embeddings(embedding);
  write_embeddings(embedding, world);
  const std::filesystem::path weights = io::local_model_path("run");
  Pretrained loaded = load_pretrained(weights, PretrainedOptions{.model = "small",
                                                                 .size = 8,
                                                                 .mean = {0.5},
                                                                 .deviation = {0.25},
                                                                 .value_range = {0, 4095},
                                                                 .crop_fraction = 1});
  const Preprocessing& input = loaded.preprocessing;
  use(input.shape, input.statistics, input.value_range, input.rounds_to_bytes, input.resizing);
  use(loaded.encoder, loaded.features, loaded.head, loaded.classes, loaded.norm, loaded.layout);
  save_pretrained("model.safetensors", loaded);
  export_model(
      ExportOptions{.weights = "run", .out = "run.onnx", .pretrained = {}, .features = true});
  save_onnx("run.onnx", loaded);
  io::save_onnx("own.onnx", loaded.encoder, zeros({1, 3, 8, 8}),
                io::OnnxOptions{.input = "images",
                                .output = "features",
                                .mean = {0.5},
                                .deviation = {0.25},
                                .classes = {},
                                .metadata = {{"key", "value"}}});
  expect(world.size() == proof_ranks && prove({"own"}, world, Device::cpu()));
} catch (const training::Stopped&) {
  expect(false);
}

}  // namespace every_name
