// Lesson 5: what the tape saves, activation checkpointing, and sharding with backward barriers.
#include "lesson.h"

using Tensors = std::vector<Tensor>;

Tensor mebibytes(std::int64_t bytes) { return round(number(bytes) / (1 << 20)); }

Tensor four_layers(const Tensor& x) { return tanh(tanh(tanh(tanh(x)))); }

void what_is_saved(const dist::Group& world) {
  const Tensor x = variable(ones({512, 512}));  // 1 MiB
  for (const bool recomputes : {false, true}) {
    const std::int64_t before = memory_use().in_use;
    Tensor y = x;
    for (int i = 0; i < 4; ++i) y = recomputes ? recompute(four_layers, y) : four_layers(y);
    show(recomputes ? "16 layers, recomputed in fours: MiB held" : "16 layers: MiB held",
         mebibytes(memory_use().in_use - before), world);
    show("  the gradient's first element", slice(flatten(backward(sum(y))[x]), 0, 0, 1), world);
  }
}

/// Each returns layer(x), and the gradient of its sum.
Tensors with_recompute(nn::Module& layer, const Tensor& x) {
  const Tensor y = recompute(layer, x);
  return {y, backward(sum(y))[x]};
}

/// FAULTY: it drops the tape, and later simply runs the layer again.
Tensors naively(nn::Module& layer, const Tensor& x) {
  const Tensor y = detach(layer(x));
  return {y, backward(sum(layer(x)))[x]};
}

void running_twice(bool is_naive, const dist::Group& world) {
  const auto run = is_naive ? naively : with_recompute;
  manual_seed(1);
  nn::Dropout dropout(0.5);
  const Tensors results = run(dropout, variable(ones({8})));
  show(is_naive ? "FAULTY: dropout of ones" : "dropout of ones", results[0], world);
  show("  the gradient of its sum", results[1], world);

  nn::BatchNorm norm(1);
  run(norm, variable(tensor<float>({9, 11}, {2, 1})));
  show("  batch norm's running mean", norm.running_mean, world);
}

void barriers(bool has_barriers, const dist::Group& world) {
  nn::Sequential model;
  for (int i = 0; i < 8; ++i) {
    nn::Linear& layer = model.add(nn::Linear(512, 512, {.bias = false}));  // 1 MiB
    if (has_barriers) nn::backward_barrier(layer);
  }
  model.shard(world);
  const std::int64_t before = memory_use().in_use;
  reset_peak_memory();
  std::ignore = backward(sum(model(ones({1, 512}))));
  show(has_barriers ? "8 barriers: MiB more at the peak"
                    : "FAULTY: no barrier: MiB more at the peak",
       mebibytes(memory_use().peak - before), world);
}

void picture(const dist::Group& world) {
  inspect::Recorder recorder;
  const Tensor x = variable(ones({512, 512}));
  recorder.name(x, "x");
  std::ignore =
      backward(sum(recompute([](const Tensor& h) { return tanh(tanh(h)); }, tanh(x + 1))));
  if (world.rank() == 0) draw(recorder.finish(), "5_memory");
}

int main() {
  const dist::Group world = two_ranks({.overlap = false});
  what_is_saved(world);
  running_twice(false, world);
  running_twice(true, world);
  barriers(true, world);
  barriers(false, world);
  picture(world);
}
