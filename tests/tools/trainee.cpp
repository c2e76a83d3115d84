// A small training program for the tests of `weft run --verify`. Its arguments choose its
// variations and its faults. The batch of 32 rows has unequal shares on three ranks.
#include <weft/weft.h>

#include <fstream>
#include <iostream>
#include <random>
#include <set>

using namespace weft;

namespace {

std::set<std::string> chosen;
bool is(const char* word) { return chosen.contains(word); }

class Model final : public nn::Module {
 public:
  explicit Model(const dist::Group& world) {
    if (is("partition")) {
      body = {nn::ColumnLinear(8, 64, world), nn::ReLU(), nn::RowLinear(64, 16, world)};
    } else {  // the gradient of a bias before batch norm is zero, but for rounding
      body = {nn::Linear(8, 64),  nn::BatchNorm(64), nn::ReLU(),
              nn::Linear(64, 16), nn::BatchNorm(16), nn::ReLU()};
    }
  }

  nn::Sequential body;
  nn::Linear head{16, 4};
  Tensor centre = variable(zeros({8}), {.trainable = false});

 private:
  void declare(nn::Members& members) override {
    members.child("body", body);
    members.child("head", head);
    members.buffer("centre", centre);
  }
};

Tensor loss_of(const Tensor& errors, const dist::Group& world) {
  if (is("times-ranks")) return world.size() * dist::batch_mean(errors, world);
  if (is("slightly")) return (1 + 2e-4 * world.size()) * dist::batch_mean(errors, world);
  if (is("mean-of-means")) return dist::all_reduce(mean(errors), world, dist::Reduction::mean);
  return dist::batch_mean(errors, world);
}

int steps_on(const dist::Group& all) {
  if (all.size() > 1 && is("fewer")) return 1;
  if (all.size() > 1 && is("more")) return 10;
  return is("short") ? 2 : 10;
}

void train(const dist::Group& all) {
  std::optional<dist::Workers> workers;
  if (is("diloco")) workers.emplace(all);
  const dist::Group world = workers ? workers->group() : is("alone") ? dist::Group() : all;
  const DType dtype = is("f64") ? DType::f64 : DType::f32;

  const char* seed = std::getenv("SEED");
  manual_seed(is("clock") ? std::random_device()() : std::stoull(seed != nullptr ? seed : "0"));
  Model model(world);
  model.to(dtype);
  is("shard") ? model.shard(world) : model.replicate(world);
  const Tensor scale = variable(ones({1}, {dtype}));
  dist::replicate({scale}, world);

  optim::AdamW optimizer(model.body.parameters(),
                         {.lr = is("lr") ? 0.01 * world.size() : 0.01,
                          .weight_decay = is("decay") ? 0.1 * world.size() : 0.1});
  optimizer.add_group({scale});
  optim::SGD of_head(model.head.parameters(), {.lr = 0.1, .momentum = 0.9});
  std::optional<optim::DiLoCo> diloco;
  if (workers) diloco.emplace(model, optimizer, *workers, optim::RoundOptions{.sync_every = 2});

  const int steps = steps_on(all);
  for (int step = 0; step < steps; ++step) {
    if (step > 0 && is("late-clock")) manual_seed(std::random_device()());
    if (step == 1 && is("crash") && all.rank() == 1) throw Error("a fault of rank 1");
    const auto [begin, end] = is("partition") ? dist::Share{0, 32} : world.share(32);
    Tensor x = slice(randn({32, 8}, {dtype}), 0, begin, end);
    const Tensor y = slice(randn({32, 4}, {dtype}), 0, begin, end);
    if (is("last-rank") && all.rank() == 2) x = flip(x, 0);

    const MixedPrecision precision(is("bf16"));
    const Tensor errors = mean(square(model.head(model.body(x)) - y), 1);
    Tensor loss = loss_of(errors, world) + sum(square(scale));
    if (is("zero")) loss = 0 * loss;
    if (is("scale")) loss = loss + world.size() * sum(scale);
    if (is("head")) loss = loss + world.size() * sum(model.head.bias);
    const Gradients gradients =
        is("clip") ? optim::clip_by_norm(backward(loss), 0.1) : backward(loss);
    if (diloco) {
      diloco->step(gradients);
    } else {
      optimizer.step(gradients);
    }
    if (!is("late-head") || step > 5) of_head.step(gradients);
    const Tensor batch_centre = is("drift")
                                    ? dist::all_reduce(mean(x, 0), world, dist::Reduction::mean)
                                    : dist::batch_mean(x, world);
    assign(model.centre, 0.9 * model.centre + 0.1 * batch_centre);
  }
  std::ofstream("saved") << "the weights";
}

}  // namespace

int main(int argc, char** argv) try {
  chosen = {argv + 1, argv + argc};
  train(dist::init());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
