// Usage: kernels IMAGES cpu|cuda
// Memory-bound kernels on f32 [IMAGES, 64, 32, 32], for bandwidth.py to time.
#include <map>

#include "bench/serve.h"

int main(int argc, char** argv) {
  using namespace weft;
  return bench::serve(argc, argv, [&](Device device) -> bench::Block {
    const std::int64_t images = argc > 1 ? std::stoll(argv[1]) : 1;
    const auto channels_last = [&] {
      return permute(randn({images, 32, 32, 64}, {.device = device}), {0, 3, 1, 2});
    };
    const Tensor x = channels_last();
    const Tensor y = channels_last();
    const Tensor w = variable(channels_last());
    const Tensor rows = randn({images * 64, 1024}, like(x));
    const Tensor scale = randn({64, 1, 1}, like(x));
    const auto norm = std::make_shared<nn::BatchNorm>(64);
    norm->to(device);
    const auto optimizer = std::make_shared<optim::AdamW>(std::vector{w});

    const std::map<std::string, std::function<Tensor()>> workloads{
        {"relu", [=] { return relu(x); }},
        {"add", [=] { return x + y; }},
        {"scale", [=] { return x * scale; }},
        {"sum", [=] { return sum(x); }},
        {"softmax", [=] { return softmax(rows, 1); }},
        {"norm", [=] { return norm->with_relu(x); }},
        {"norm_backward", [=] { return vjp(norm->with_relu(w), y)[w]; }},
        {"adamw",
         [=] {
           optimizer->step(vjp(w, y));
           return Tensor(w);
         }},
    };
    return [=](const std::string& name, int count) {
      for (int i = 0; i < count; ++i) std::ignore = workloads.at(name)();
      return zeros({}, like(x)).item<double>();
    };
  });
}
