// Usage: fine_tune RESNET18.safetensors [STEPS] [DATA]
// Fine-tunes an ImageNet-pretrained ResNet-18 on Fashion-MNIST. The weights can be the
// model.safetensors of timm/resnet18.a1_in1k on the Hugging Face Hub.
#include <weft/weft.h>

#include <iostream>

using namespace weft;

int main(int argc, char** argv) try {
  if (argc < 2) throw Error("give the weights: fine_tune RESNET18.safetensors [STEPS] [DATA]");
  const std::int64_t steps = argc > 2 ? std::stoll(argv[2]) : 200;
  const auto [train, test] = datasets::load(argc > 3 ? argv[3] : "fashion-mnist");
  const dist::Group world = dist::init();
  const Device device = world.device();
  // The network expects larger images, in colour, with ImageNet's normalisation.
  const auto rows_of = [&](const datasets::Split& split, const Tensor& rows) {
    const Tensor colour = expand(index_select(split.images, 0, rows).to(device), {-1, 3, -1, -1});
    const Tensor images =
        datasets::normalize(colour, {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}});
    return std::pair{resize(images, 64), index_select(split.labels, 0, rows).to(device)};
  };

  manual_seed(0);
  nn::ResNet model = nn::resnet18();
  model.load_state_dict(io::load_safetensors(argv[1]));
  const nn::Linear& head = model.fc.emplace(model.feature_count(), 10);
  model.conv1.freeze();
  model.bn1->freeze();
  model.stages[0].freeze();
  model.to(device);
  model.replicate(world);

  optim::AdamW optimizer(model.parameters());
  optimizer.add_group(head.parameters(), {.lr_scale = 10});
  const optim::WarmupCosine schedule{.lr = 1e-3, .steps = steps, .warmup_steps = steps / 10};
  for (std::int64_t step = 0; step < steps; ++step) {
    const Tensor rows = dist::distribute(randint(0, train.labels.size(), {32}), world);
    const auto [images, labels] = rows_of(train, rows);
    const Tensor loss = losses::cross_entropy(model(images), labels);
    optimizer.set_lr(schedule(step));
    optimizer.step(backward(loss));
    if (world.rank() == 0 && step % 50 == 0)
      std::cout << "step " << step << "  loss " << loss << std::endl;
  }

  world.leave();  // the rest needs no other rank
  if (world.rank() > 0) return 0;
  model.eval();
  const NoGrad no_grad;
  std::vector<Tensor> right;
  for (const Tensor& rows : split(arange(test.labels.size()), 100)) {
    const auto [images, labels] = rows_of(test, rows);
    right.push_back(equal(argmax(model(images), 1), labels));
  }
  std::cout << "test accuracy " << 100 * mean(cat(right).to(DType::f64)).item<double>() << "%\n";
  io::save_safetensors("fine-tuned.safetensors", model.state_dict());
  std::cout << "The weights are in fine-tuned.safetensors\n";
} catch (const std::exception& error) {
  std::cerr << "fine_tune: " << error.what() << '\n';
  return 1;
}
