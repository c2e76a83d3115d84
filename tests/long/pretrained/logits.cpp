// Usage: logits MODEL FOLDER
// weft's half of check.py. It runs the model on the folder's images.npy, and writes logits.npy and
// saved.safetensors. If the folder has a given.safetensors, the model starts from that.
#include <weft/weft.h>

#include <iostream>

using namespace weft;

namespace {

void run(nn::Module&& model, const std::filesystem::path& folder) {
  const Tensor images = io::load_npy(folder / "images.npy");
  const NoGrad no_grad;
  if (exists(folder / "given.safetensors")) {
    model.load_state_dict(io::load_safetensors(folder / "given.safetensors"));
  } else {
    nn::recompute_statistics(model, [&] { std::ignore = model(images); });
  }
  model.eval();
  io::save_npy(folder / "logits.npy", model(images));
  io::save_safetensors(folder / "saved.safetensors", model.state_dict());
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string name = argc == 3 ? argv[1] : "";
  const std::map<std::string, nn::ResNet (*)(nn::ResNetOptions)> resnets{
      {"resnet18", nn::resnet18}, {"resnet34", nn::resnet34}, {"resnet50", nn::resnet50}};
  if (name == "vit_base") {
    run(nn::vit_base({.eps = 1e-12}), argv[2]);
  } else if (resnets.contains(name)) {
    run(resnets.at(name)({}), argv[2]);
  } else {
    throw Error("usage: logits resnet18|resnet34|resnet50|vit_base FOLDER");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
