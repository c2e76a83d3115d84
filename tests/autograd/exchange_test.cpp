// Tensors to and from text, spans and Eigen.
#include <weft/autograd/eigen.h>

#include "tests/support/support.h"

namespace weft::test {

TEST_CASE("tensors print as NumPy's do") {
  const NamedTensors all = fixture("printed");
  REQUIRE(all.size() > 0);
  for (const auto& entry : under(all, "value/")) {
    INFO(entry.first);
    const std::vector<std::uint8_t> text = all.at("text/" + entry.first).to_vector<std::uint8_t>();
    CHECK(to_string(entry.second) == std::string(text.begin(), text.end()));
  }
}

TEST_CASE("a tensor's data is copied from a span and to one") {
  std::array<float, 4> block{1, 2, 3, 4};
  const Tensor x = from_span(std::span(block), {2, 2}).to(device());
  block[0] = 9;
  transpose(x, 0, 1).to(DType::i64).copy_to(std::span(block));
  CHECK(block == std::array<float, 4>{1, 3, 2, 4});
  CHECK(error_of([&] { x.copy_to(std::span(block).first(3)); }) ==
        has("copy_to", "[2, 2]", "got 3"));
  CHECK(error_of([&] { from_span(std::span(block), {5}); }) == has("[5]", "got 4"));
}

TEST_CASE("Eigen's matrices keep their rows and columns") {
  const Eigen::Matrix<double, 2, 3> matrix{{1, 2, 3}, {4, 5, 6}};
  CHECK(gap(from_eigen(matrix), tensor<double>({1, 2, 3, 4, 5, 6}, {2, 3})) == 0);
  CHECK(gap(from_eigen(matrix.col(1)), tensor<double>({2, 5})) == 0);
  CHECK(to_eigen<float>(transpose(from_eigen(matrix).to(device()), 0, 1))(2, 0) == 3);
  CHECK(error_of([] { to_eigen<float>(zeros({1, 2, 3})); }) == has("to_eigen", "[1, 2, 3]"));
}

}  // namespace weft::test
