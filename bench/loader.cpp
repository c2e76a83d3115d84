// weft's side of loading.py: epochs of two 224 × 224 views of the images in BENCH_PHOTOS.
#include "bench/serve.h"

using namespace weft;

int main(int argc, char** argv) {
  return bench::serve(argc, argv, [](Device device) -> bench::Block {
    const char* folder = std::getenv("BENCH_PHOTOS");
    const datasets::Images images =
        datasets::discover(folder != nullptr ? folder : "").train.images;
    return [=](const std::string& name, int epochs) {
      datasets::Augmentation view =
          name == "photo" ? datasets::photo_augmentation() : datasets::crop_and_flip({0.2, 1});
      view.statistics = datasets::imagenet_statistics();
      datasets::Loader loader(images, {.batch = 32, .views = {{view, 2}}, .device = device});
      for (std::int64_t step = 1; step < epochs * loader.steps_per_epoch(); ++step) loader.next();
      return mean(loader.next().views[0]).item<double>();
    };
  });
}
