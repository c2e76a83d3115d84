// Usage, as several ranks: overlap FOLDER
// Writes timelines of a model of 24 blocks: with its reduction after backward, and beside it.
#include <weft/weft.h>

using namespace weft;

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const dist::Group world = dist::init();
  nn::Sequential model;
  for (int i = 0; i < 24; ++i)
    model.add(nn::backward_barrier(nn::Sequential{nn::Linear(512, 512), nn::GELU()}));
  model.replicate(world);
  manual_seed(world.rank());
  const Tensor x = randn({1024, 512});
  for (int round = 0; round < 6; ++round) {
    for (const bool overlaps : {false, true}) {
      const Tensor loss = sum(dist::batch_mean(model(x), world));
      dist::Timeline timeline(world);
      const Gradients gradients = backward(loss, {.reduce = overlaps});
      if (!overlaps) dist::barrier(world);
      std::ignore = optim::global_norm(gradients);
      timeline.save(std::filesystem::path(argv[1]) /
                    ((overlaps ? "beside" : "after") + std::to_string(round) + ".json"));
    }
  }
}
