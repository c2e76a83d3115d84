// The public names of training/classify.h.
#include "every_name.h"

using namespace weft;

namespace every_name {

void use_classify(const dist::Group& world) {
  using namespace training;
  const Tensor pixels = randint(0, 256, {2, 3, 8, 8}).to(DType::u8);
  Pretrained model;
  model.encoder = nn::small_encoder(3, 8);
  model.features = 256;
  model.model = "small";
  model.norm = "batch";
  model.preprocessing.shape = pixels.shape();

  LinearClassifier found =
      logistic_regression({embed(model.encoder, pixels, {}), arange(2)},
                          LogisticOptions{.penalty = 0.1, .progress = [](double) {}}, world);
  expect(found.penalty == 0.1 && found.has_converged);
  model.head = std::move(found.layer);
  model.classes = {"a", "b"};
  const FineTuneOptions tuning{.epochs = 1,
                               .batch = 2,
                               .lr = 1e-4,
                               .layer_decay = 0.8,
                               .weight_decay = 0,
                               .flip = true,
                               .seed = 1};
  fine_tune(model, {datasets::Images(pixels), arange(2)}, tuning, world);

  save_pretrained("tuned.safetensors", model);
  for (std::int64_t label = 0; const std::string& name : model.classes) {
    std::filesystem::create_directories("classes/" + name);
    datasets::save_png("classes/" + name + "/0.png", select(pixels, 0, label++));
  }
  const FitScores scores = fit_classifier(FitOptions{.weights = "tuned.safetensors",
                                                     .data = "classes",
                                                     .out = "classifier",
                                                     .pretrained = {},
                                                     .labels = {},
                                                     .penalty = 0.1,
                                                     .fine_tune = true,
                                                     .tuning = tuning,
                                                     .overwrite = false,
                                                     .device = Device::cpu()},
                                          world);
  use(FitScores{
      .scored_on = scores.scored_on, .linear = scores.linear, .fine_tuned = scores.fine_tuned});
  write_predictions(PredictOptions{.weights = "classifier",
                                   .data = "classes",
                                   .out = "predictions.csv",
                                   .pretrained = {},
                                   .device = Device::cpu()},
                    world);
  expect(std::filesystem::exists("predictions.csv"));
}

}  // namespace every_name
