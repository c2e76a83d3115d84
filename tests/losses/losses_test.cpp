// PyTorch's and lightly's values for these are rows of the op table.
#include <cmath>

#include "tests/support/support.h"

namespace weft::test {

TEST_CASE("cross-entropy of equal logits is the log of the number of classes, however large") {
  const Tensor loss = losses::cross_entropy(full({2, 5}, 1e30), tensor<std::int64_t>({0, 4}));
  CHECK(gap(values(loss), {std::log(5)}) < 1e-6);
}

TEST_CASE("Barlow Twins weighs correlations between different features by lambda") {
  const Tensor same = tensor<double>({1, 1, -1, -1}, {2, 2});  // every correlation is 1
  CHECK(losses::barlow_twins(same, same, {}, {.lambda = 0.25, .eps = 0}).item<double>() == 0.5);
  CHECK(losses::barlow_twins(same, -same, {}, {.lambda = 0.25, .eps = 0}).item<double>() == 8.5);
}

TEST_CASE("losses name the argument that is invalid") {
  const Tensor x = ones({2, 3});
  CHECK(error_of([&] {
          values(losses::cross_entropy(x, tensor<std::int64_t>({3, 0})));
        }) == has("cross_entropy", "index 3", "size 3"));
  CHECK(error_of([&] { losses::cross_entropy(x, arange(3)); }) ==
        has("cross_entropy", "[2, 3]", "[3]"));
  CHECK(error_of([&] { losses::cross_entropy(x, ones({2})); }) ==
        has("cross_entropy", "i64", "f32"));
  CHECK(error_of([&] {
          losses::barlow_twins(x, ones({2, 4}), {});
        }) == has("barlow_twins", "[2, 4]"));
}

}  // namespace weft::test
