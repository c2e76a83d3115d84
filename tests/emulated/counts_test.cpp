// The launches and the bytes of training steps at their real size.
#include <sstream>

#include "tensor/cuda/cuda_config.h"
#include "tests/emulated/inspect.h"
#include "tests/tools/command.h"

namespace weft::test {

TEST_CASE("a launch counts each of its arrays once") {
  const Tensor x = ones({1 << 16});  // of a size that the allocator does not round up
  const Tensor y = ones({1 << 16});
  const auto bytes_of = [](const auto& op) {
    const std::int64_t before = emulated::counts().bytes;
    op();
    return emulated::counts().bytes - before;
  };
  CHECK(bytes_of([&] { return x + y; }) == 3 * 4 << 16);
  CHECK(bytes_of([&] { return x * x; }) == 2 * 4 << 16);
  CHECK(bytes_of([&] {
          return matmul(reshape(x, {256, 256}), reshape(y, {256, 256}));
        }) == 3 * 4 << 16);
}

TEST_CASE("steps of ResNet-50 and ViT-S/16 keep to their launches and bytes" *
          doctest::skip(!WEFT_HAS_CUDNN)) {
  struct Limit {
    std::string step;
    int launches;
    double gigabytes;
  };
  for (const Limit& limit : {Limit{"resnet50:adamw", 629, 90.5},
                             {"resnet50:lars", 631, 90.9},
                             {"vit_small:adamw", 497, 61.6}}) {
    const Outcome outcome = shell(
        TemporaryFolder(), "'" WEFT_COMMAND_FOLDER "/../tests/emulated/step-counts' " + limit.step);
    INFO(outcome.out, outcome.errors);
    CHECK(outcome.errors.empty());
    std::istringstream line(outcome.out);
    std::string word;
    int launches = 0;
    double gigabytes = 0;
    line >> word >> launches >> word >> gigabytes;
    REQUIRE_FALSE(line.fail());
    CHECK(launches <= limit.launches);
    CHECK(gigabytes <= limit.gigabytes);
  }
}

}  // namespace weft::test
