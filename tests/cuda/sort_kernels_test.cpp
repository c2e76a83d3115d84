// What a GPU does by sorting, against the CPU: argsort, scatter-add and kNN.
#include "tests/support/support.h"

namespace weft::test {

TEST_CASE("a sort is stable for every dtype, along any dimension, with NaN and both zeros") {
  manual_seed(0);
  const Tensor special = weft::tensor<double>({0.0, -0.0, NAN, -NAN, INFINITY, -INFINITY, 1e-40,
                                               -1e-40, 1, -1, 1 + 1e-15, 200, -3e18, 3e18});
  const Tensor mixed = index_select(special, 0, randint(0, special.size(), {2'100}));
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::i64, DType::u8}) {
    for (const Shape& shape : {Shape{1, 2'100, 1}, {300, 7, 1}, {3, 100, 7}, {2'100, 1, 1}}) {
      const Tensor x = reshape(mixed, shape).to(dtype);
      for (const bool descending : {false, true}) {
        INFO(dtype, " ", shape, " ", descending);
        CHECK(gap(argsort(x.to(device()), 1, {descending}), argsort(x, 1, {descending})) == 0);
      }
    }
  }
}

TEST_CASE("a scatter-add of many indices adds in their order, as the CPU does") {
  manual_seed(0);
  for (const std::int64_t columns : {1, 3}) {  // an index for each row, or for each element
    const Tensor start = weft::randn({2, 64, 3});
    const Tensor added = weft::randn({2, 1'500, 3});
    const Tensor indices = randint(0, 64, {2, 1'500, columns});
    CHECK(gap(scatter_add(start.to(device()), 1, indices.to(device()), added.to(device())),
              scatter_add(start, 1, indices, added)) == 0);
  }
  const Tensor one_too_far = cat({zeros({1'500}, {DType::i64}), arange(65)});
  CHECK(error_of([&] { values(scatter_add(zeros({64}), 0, one_too_far, ones({1'565}))); }) ==
        has("index 64", "size 64"));
}

TEST_CASE("kNN picks the CPU's neighbours among rows that tie") {
  manual_seed(0);
  // A query's similarity to a row is one of its own elements, which no rounding changes. Few rows
  // are in the first directions, so ties are cut at the k-th neighbour and across blocks.
  const auto rows = [](const Tensor& directions) {
    return index_select(weft::eye(8), 0, directions);
  };
  const Tensor bank = rows((8 * pow(weft::rand({1'100}), 0.3)).to(DType::i64));
  const Tensor labels = randint(0, 3, {1'100});
  const Tensor queries = weft::rand({40, 8}) * (8 - weft::arange(8).to(DType::f32));
  for (const std::int64_t k : {1, 5, 20}) {
    for (const std::int64_t label : {0, 1}) {
      const Tensor truth = weft::full({40}, static_cast<double>(label), {DType::i64});
      const auto score = [&](Device where) {
        return training::knn_accuracy({bank.to(where), labels}, {queries.to(where), truth},
                                      {.k = k, .temperature = 10});
      };
      CAPTURE(k);
      CHECK(score(device()) == score(Device::cpu()));
    }
  }
  const Tensor points = randn({1'100, 16});  // and more queries than one block has
  CHECK(training::knn_accuracy({slice(points, 0, 1'070, 1'100), arange(30) + 1'070},
                               {points, arange(1'100)}, {.k = 1}) == 30.0 / 1'100);
}

}  // namespace weft::test
