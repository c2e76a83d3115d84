// Logistic regression and fine-tuning.
#include "tests/support/support.h"

namespace weft::test {
namespace {

using training::Labelled;

/// Overlapping clusters far from the origin, with so many rows of each class in turn.
Labelled clusters(const std::vector<std::int64_t>& counts, double separation = 1) {
  std::vector<std::int64_t> labels;
  for (std::size_t label = 0; label < counts.size(); ++label)
    labels.resize(labels.size() + counts[label], static_cast<std::int64_t>(label));
  const Tensor classes = tensor<std::int64_t>(labels);
  const Tensor centres = separation * one_hot(classes, 4).to(DType::f32);
  return {20 + 3 * (centres + randn({classes.size(), 4})), classes};
}

/// The small encoder with a random head, in f64.
training::Pretrained small_model() {
  manual_seed(3);
  training::Pretrained model;
  model.encoder = nn::small_encoder(1, 8);
  model.head.emplace(256, 2);
  model.preprocessing.shape = {0, 1, 8, 8};
  model.to(DType::f64);
  model.to(device());
  model.eval();
  return model;
}

/// Dark images of class 0 and bright ones of class 1, in colour.
datasets::Part dark_and_bright(const std::vector<std::int64_t>& labels) {
  manual_seed(4);
  const Tensor classes = weft::tensor(labels);
  const Tensor levels = reshape(abs(classes.to(DType::f32)), {-1, 1, 1, 1});
  const Tensor pixels = 150 * levels + 100 * weft::rand({classes.size(), 3, 10, 10});
  return {datasets::Images(pixels.to(DType::u8)), classes};
}

}  // namespace

TEST_CASE("logistic regression ends where the gradient of its documented objective is zero") {
  manual_seed(1);
  const auto [features, labels] = clusters({30, 6, 1});
  constexpr double penalty = 0.05;
  const training::LinearClassifier found =
      training::logistic_regression({features, labels}, {.penalty = penalty});
  CHECK(found.penalty == penalty);
  CHECK(found.has_converged);

  const Tensor x = features.to(DType::f64);
  const Tensor weight = detach(found.layer.weight).to(DType::f64);
  const Tensor shares = index_select(37.0 / 3 / tensor<double>({30, 6, 1}), 0, labels);
  const Tensor errors = unsqueeze(shares, 1) *
                        (softmax(linear(x, weight, detach(found.layer.bias).to(DType::f64)), 1) -
                         one_hot(labels, 3).to(DType::f64));
  const Tensor variance = sum(var(x, {0}, {.correction = 0}));
  CHECK(gap(matmul(transpose(errors, 0, 1), x - mean(x, {0})), -penalty * variance * weight) <
        1e-3);
  CHECK(max(abs(sum(errors, {0}))).item<double>() < 1e-3);
}

TEST_CASE("a rare class is predicted as readily as a common one") {
  manual_seed(2);
  training::LinearClassifier found = training::logistic_regression(clusters({400, 20}, 1.5));
  const Labelled test = clusters({300, 300}, 1.5);
  const training::Confusion scores =
      training::confusion_of(test.labels, argmax(found.layer(test.features), 1));
  // The best rule gets 86% of each class.
  CHECK(scores.classes[0].accuracy() > 0.75);
  CHECK(scores.classes[1].accuracy() > 0.75);
}

TEST_CASE("cross-validation chooses a strong penalty for noise, and a weak one for clear classes") {
  manual_seed(3);
  const Labelled clear = clusters({10, 10}, 8);
  CHECK(training::logistic_regression(clear).penalty < 0.01);
  CHECK(training::logistic_regression({randn({20, 30}), clear.labels}).penalty >= 0.3);
}

TEST_CASE("one row for each class is enough, and identical rows give even odds") {
  manual_seed(4);
  const Labelled rows = clusters({1, 1, 1});
  training::LinearClassifier found = training::logistic_regression(rows);
  CHECK(values(argmax(found.layer(rows.features), 1)) == Values{0, 1, 2});

  const Tensor same = full({3, 4}, 0.3);
  found = training::logistic_regression({same, tensor<std::int64_t>({0, 0, 1})});
  CHECK(gap(softmax(found.layer(same), 1), full({3, 2}, 0.5)) < 1e-4);
}

TEST_CASE("logistic regression refuses what it cannot fit") {
  const auto error = [](const Tensor& features, const std::vector<std::int64_t>& labels,
                        double penalty = 1) {
    return error_of([&] {
      training::logistic_regression({features, tensor<std::int64_t>(labels)}, {.penalty = penalty});
    });
  };
  CHECK(error(eye(3), {0, 1}) == has("[3, 3]", "[2]"));
  CHECK(error(eye(3), {0, 0, 0}) == has("two or more classes"));
  CHECK(error(eye(3), {0, 2, 2}) == has("a row of each"));
  CHECK(error(eye(3), {0, 1, -1}) == has("numbered from 0"));
  CHECK(error(eye(3) / 0, {0, 1, 1}) == has("not all finite"));
  CHECK(error(eye(3), {0, 1, 1}, 0) == has("--penalty is 0"));
}

TEST_CASE("ranks with unequal or no rows fit the classifier of one process") {
  on_ranks({3}, [](const dist::Group& world) {
    manual_seed(5);
    const Labelled all = clusters({12, 4, 1}, 2);
    const std::vector<std::int64_t> shares{13, 0, 4};
    const training::LinearClassifier split = training::logistic_regression(
        {rows_of(all.features, shares, world), rows_of(all.labels, shares, world)}, {}, world);
    const training::LinearClassifier whole = training::logistic_regression(all);
    CHECK(split.penalty == whole.penalty);
    CHECK(gap(split.layer.state_dict(), whole.layer.state_dict()) < 1e-4);
  });
}

TEST_CASE("each block's learning rate is a fraction of the next one's") {
  manual_seed(6);
  training::Pretrained model = small_model();
  model.encoder = {};
  model.encoder.add(nn::ViT({.width = 8, .depth = 2, .heads = 2},
                            {.classes = 0, .channels = 1, .size = 8, .patch = 4}));
  model.head.emplace(8, 2);
  model.to(DType::f64);
  model.to(device());
  const NamedTensors before = model.state_dict();
  training::fine_tune(model, dark_and_bright({0, 1, 1}),
                      {.epochs = 1, .lr = 0.01, .layer_decay = 0.5, .weight_decay = 0});
  // Adam's first step moves each weight by its learning rate.
  const NamedTensors after = model.state_dict();
  for (const auto& [name, lr] :
       std::map<std::string, double>{{"head.weight", 0.01},
                                     {"encoder.0.norm.weight", 0.01},
                                     {"encoder.0.blocks.1.mlp.fc1.weight", 0.005},
                                     {"encoder.0.blocks.0.norm1.weight", 0.0025},
                                     {"encoder.0.blocks.0.attn.proj.weight", 0.0025},
                                     {"encoder.0.patch_embed.proj.weight", 0.00125},
                                     {"encoder.0.pos_embed", 0.00125}}) {
    CAPTURE(name);
    CHECK(gap(values(max(abs(after.at(name) - before.at(name)))), {lr}) < 1e-3);
  }
}

TEST_CASE("fine-tuning learns a rare class, skips unlabelled images and keeps batch statistics") {
  training::Pretrained model = small_model();
  const NamedTensors statistics = small_model().named_buffers();
  const datasets::Part data = dark_and_bright({0, 0, 0, 0, 0, 0, 0, 1, -1, -1});
  training::fine_tune(model, data, {.epochs = 40, .lr = 0.003, .layer_decay = 1});
  const Tensor grey = tensor<double>({0.2, 0.8}, {2, 1, 1, 1}) * ones({2, 1, 8, 8}, f64);
  CHECK(values(argmax((*model.head)(model.encoder(grey)), 1)) == Values{0, 1});
  CHECK(gap(model.named_buffers(), statistics) == 0);
}

TEST_CASE("in fine-tuning, each class has the same share of the loss") {
  // With a head of zeros the classes' pulls on its bias cancel, however many images each has.
  training::Pretrained model = small_model();
  for (const Tensor& parameter : model.head->parameters()) assign(parameter, zeros_like(parameter));
  training::fine_tune(model, dark_and_bright({0, 0, 0, 0, 1}), {.epochs = 1, .lr = 0.1});
  CHECK(max(abs(model.head->bias)).item<double>() < 1e-6);
  CHECK(max(abs(model.head->weight)).item<double>() > 0.09);
}

TEST_CASE("fine-tuning that diverges is an error, and leaves the model as it was") {
  training::Pretrained model = small_model();
  CHECK(error_of<training::Diverged>([&] {
          training::fine_tune(model, dark_and_bright({0, 1}), {.epochs = 3, .lr = 1e200});
        }) == has("diverged", "--lr"));
  CHECK(gap(model.state_dict(), small_model().state_dict()) == 0);
}

TEST_CASE("fine-tuning on ranks with unequal or empty shares gives one process's weights") {
  on_ranks({3}, [](const dist::Group& world) {
    const datasets::Part data = dark_and_bright({0, 0, 0, 1, 0, -1, 1, 0});
    for (const std::int64_t batch : {2, 7}) {
      const training::FineTuneOptions options{
          .epochs = 2, .batch = batch, .lr = 1e-3, .flip = true};
      training::Pretrained whole = small_model();
      training::Pretrained split = small_model();
      training::fine_tune(whole, data, options);
      training::fine_tune(split, data, options, world);
      CHECK(gap(split.state_dict(), whole.state_dict()) < 1e-10);
      CHECK(gap(split.state_dict(), small_model().state_dict()) > 1e-4);
    }
  });
}

}  // namespace weft::test
