// Usage: forward WEIGHTS SIZE IMAGES.npy RESULTS.npy
// weft's half of check.py: the model's features or logits for images from 0 to 1.
#include <weft/weft.h>

#include <iostream>

int main(int argc, char** argv) try {
  using namespace weft;
  if (argc != 5) throw Error("usage: forward WEIGHTS SIZE IMAGES.npy RESULTS.npy");
  training::Pretrained model = training::load_pretrained(argv[1], {.size = std::stoll(argv[2])});
  const NoGrad no_grad;
  io::save_npy(argv[4], model(io::load_npy(argv[3])));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
