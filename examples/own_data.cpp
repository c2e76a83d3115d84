// A custom data set, the loader, and a training loop that resumes from its checkpoints.
// Usage: own_data CHECKPOINT_FOLDER STEPS
#include <weft/weft.h>

#include <cstdio>

using namespace weft;

namespace {

/// Stripes of several widths, which run down in even images and across in odd ones. A real data set
/// would return a file's path, or its bytes from an archive.
datasets::Images::Item stripes(std::int64_t index) {
  const std::int64_t side = 24 + index % 17;
  std::vector<std::uint8_t> pixels(side * side);
  for (std::int64_t i = 0; i < side * side; ++i)
    pixels[i] = (index % 2 == 0 ? i % side : i / side) / (2 + index % 3) % 2 * 255;
  return tensor(pixels, {1, side, side});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw InputError("usage: own_data CHECKPOINT_FOLDER STEPS");
  const dist::Group world = dist::init();
  nn::Sequential model = nn::small_encoder(3, 24);
  model.add(nn::Linear(256, 2));
  model.to(world.device());
  model.replicate(world);
  optim::SGD optimizer(model.parameters(), {.lr = 0.003, .momentum = 0.9});

  std::int64_t step = 0;
  if (const auto saved = io::load_last_checkpoint(argv[1], world)) {
    model.load_state_dict(saved->parts.at("model"));
    optimizer.load_state_dict(saved->parts.at("optimizer"));
    step = saved->step;
  }

  const datasets::Images images(1000, stripes);
  datasets::Loader loader(images,
                          {.batch = 50,
                           .size = 24,
                           .views = {{datasets::crop_and_flip({0.5, 1}), 1}},
                           .first_step = step,
                           .global = true},
                          world);
  const Tensor labels = flatten(expand(arange(2), {500, 2}));

  for (; step < std::stoll(argv[2]); ++step) {
    const datasets::Batch batch = loader.next();
    const Tensor targets = index_select(labels, 0, batch.samples).to(world.device());
    const Tensor loss = losses::cross_entropy(model(batch.views[0]), targets);
    optimizer.step(backward(loss));
    if (world.rank() == 0) std::printf("step %ld  loss %.3f\n", step + 1, loss.item<double>());
  }

  const io::Checkpoint now{step,
                           {{"model", model.state_dict()}, {"optimizer", optimizer.state_dict()}}};
  io::save_checkpoint(argv[1], now, {.group = world});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
