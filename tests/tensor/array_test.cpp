#include <cmath>

#include "autograd/engine/tape.h"
#include "tests/support/support.h"

namespace weft::test {

TEST_CASE("a shape takes any integer type, and refuses what cannot be addressed") {
  const std::size_t rows = 2;
  CHECK(Shape{rows, 3, std::int16_t{4}}.elements() == 24);
  CHECK(Shape(std::vector<unsigned>{5, 6})[-1] == 6);
  CHECK(Shape{}.elements() == 1);
  CHECK(error_of([] { zeros({2, -3}); }) == has("negative", "[2, -3]"));
  CHECK(error_of([] { zeros({1L << 40, 1L << 40}); }) == has("too many elements"));
  CHECK(error_of([] { zeros({0, 1L << 40, 1L << 40}); }) == has("too many elements"));
  CHECK(error_of([] { zeros({1, 1, 1, 1, 1, 1, 1, 1, 1}); }) == has("at most 8"));
  CHECK(error_of([] { Shape{2, 3}[2]; }) == has("[2, 3] has no dimension 2"));
  CHECK(error_of([] { tensor<double>({1, 2, 3}, {2, 2}); }) == has("[2, 2] needs 4", "got 3"));
}

TEST_CASE("every dtype holds its values, through views and indexing") {
  for (const DType dtype : {DType::f32, DType::f64, DType::i64, DType::u8, DType::boolean}) {
    CAPTURE(dtype);
    const Tensor x = tensor<double>({1, 0, 1, 1, 0, 0}, {2, 3}).to(dtype);
    CHECK(x.dtype() == dtype);
    CHECK(values(transpose(x, 0, 1)) == Values{1, 1, 0, 0, 1, 0});
    CHECK(values(index_select(x, 1, tensor<std::int64_t>({2, 0}))) == Values{1, 1, 0, 1});
    CHECK(values(cat({x, slice(x, 0, 0, 1)})) == Values{1, 0, 1, 1, 0, 0, 1, 0, 1});
    CHECK(sum(x).item<int>() == 3);
  }
  const std::int64_t beyond_f64 = (1L << 60) + 1;
  CHECK((tensor<std::int64_t>({beyond_f64}) + 2).item<std::int64_t>() == beyond_f64 + 2);
  CHECK(sum(full({1000}, 200, {.dtype = DType::u8})).item<std::int64_t>() == 200'000);
  CHECK(tensor<bool>({true, false}).to_vector<bool>() == std::vector<bool>{true, false});
}

TEST_CASE("conversion to an integer is defined for every value") {
  const Tensor x = tensor<double>({-1.9, 1.9, 300, NAN, INFINITY, -1e30});
  CHECK(values(x.to(DType::u8)) == Values{0, 1, 255, 0, 255, 0});
  CHECK(x.to_vector<std::int64_t>() ==
        std::vector<std::int64_t>{-1, 1, 300, 0, INT64_MAX, INT64_MIN});
  CHECK(values(tensor<double>({0, 0.5, -2}).to(DType::boolean)) == Values{0, 1, 1});
}

TEST_CASE("views share memory") {
  const Tensor x = zeros({4, 6});
  const auto offset = [&](const Tensor& view) {
    return array_of(view).data<float>() - array_of(x).data<float>();
  };
  CHECK(offset(transpose(x, 0, 1)) == 0);
  CHECK(offset(broadcast_to(x, {9, 4, 6})) == 0);
  CHECK(offset(slice(x, 1, 2, 5)) == 2);
  CHECK(offset(reshape(slice(x, 1, 2, 6), {2, 2, 2, 2})) == 2);
  CHECK(offset(reshape(transpose(x, 0, 1), {3, 2, 1, 4})) == 0);
}

TEST_CASE("every reshape of every permuted, sliced or broadcast view keeps the order") {
  const Tensor whole = reshape(arange(72), {3, 6, 4});
  const std::vector<Shape> targets{{24},   {4, 6},       {6, 4},         {2, 12},
                                   {8, 3}, {2, 2, 1, 6}, {1, 3, 2, 2, 2}};
  for (const Tensor& block : {slice(slice(whole, 0, 1, 3), 1, 2, 5), slice(whole, 0, 1, 2),
                              broadcast_to(slice(slice(whole, 0, 0, 1), 1, 0, 3), {2, 3, 4})}) {
    std::vector<int> order{0, 1, 2};
    do {
      const Tensor view = permute(block, order);
      for (const Shape& shape : targets) CHECK(values(reshape(view, shape)) == values(view));
    } while (std::next_permutation(order.begin(), order.end()));
  }
}

TEST_CASE("the allocator reuses blocks, and running out is an error" *
          doctest::skip(std::getenv("WEFT_MEMORY_CACHE") != nullptr)) {
  release_cached_memory(device());
  const MemoryUse start = memory_use(device());
  for (int i = 0; i < 10; ++i) {
    const Tensor x = zeros({100'000 + i});
    CHECK(memory_use(device()).in_use - start.in_use >= 400'000);
    CHECK(reinterpret_cast<std::uintptr_t>(array_of(x).data()) % 64 == 0);
  }
  CHECK(memory_use(device()).allocations == start.allocations + 1);
  CHECK(memory_use(device()).in_use == start.in_use);
  CHECK(memory_use(device()).cached >= 400'000);
  release_cached_memory(device());
  CHECK(memory_use(device()).cached == 0);
  CHECK(error_of([] { zeros({1L << 50}); }) == has("out of memory", "4503599627370496 bytes"));
  if (tests_a_gpu()) CHECK(error_of([] { zeros({1L << 40}); }) == has("out of memory"));
  CHECK(sum(ones({3})).item<double>() == 3);
}

TEST_CASE("a device that cannot be used is an error, never a silent fallback" * cpu_only()) {
  CHECK(error_of([] { zeros({1}).to(Device::cuda()); }) == has("cuda:0", "use the cpu"));
  CHECK(cuda_device_count() == 0);
  CHECK(dist::Group().device() == Device::cpu());
}

}  // namespace weft::test
