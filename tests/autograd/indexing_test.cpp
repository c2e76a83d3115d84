// What the op table cannot show of indexing, integer and random ops: values that are rebound,
// repeated and bad indices, and distributions.
#include "tensor/runtime/allocator.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

Tensor integers(const std::vector<std::int64_t>& all) { return tensor<std::int64_t>(all); }

/// Also for an error that a GPU reports late.
std::string refusal_of(const std::function<Tensor()>& op) {
  return error_of([&] { values(op()); });
}

}  // namespace

TEST_CASE("+= and set_slice give a tensor a new value, and leave its copies and its tape alone") {
  Tensor x = zeros({4});
  const Tensor copy = x;
  const Tensor view = slice(x, 0, 1, 3);
  x += 1;
  const Tensor before = slice(x, 0, 0, 2);
  set_slice(x, scalar(7).to(DType::f32), 0, 0, 4, 3);
  CHECK(values(x) == Values{7, 1, 1, 7});
  CHECK(values(cat({copy, view, before})) == Values{0, 0, 0, 0, 0, 0, 1, 1});

  const Tensor w = variable(zeros({2}, f64));
  Tensor y = exp(w);  // whose rule reads y
  set_slice(y, scalar(5), 0, 0, 1);
  CHECK(values(backward(sum(y * y))[w]) == Values{0, 2});

  Tensor repeated = broadcast_to(zeros({1}), {3});
  set_slice(repeated, ones({1}), 0, 0, 1);
  CHECK(values(repeated) == Values{1, 0, 0});
  Tensor shifted = arange(4) + 0;
  set_slice(shifted, slice(shifted, 0, 0, 3), 0, 1, 4);
  CHECK(values(shifted) == Values{0, 0, 1, 2});
}

TEST_CASE("set_slice copies nothing else if the tensor has no other copy") {
  Tensor x = zeros({1000, 100});
  const Tensor row = ones({100});
  const std::int64_t before = Allocator::allocated_by_this_thread();
  for (int i = 0; i < 1000; i += 2) set_slice(x, row, 0, i, i + 1);
  CHECK(Allocator::allocated_by_this_thread() == before);
  CHECK(sum(x).item<double>() == 50'000);
}

TEST_CASE(
    "+= and set_slice on a variable are errors that name assign, and a temporary takes no =") {
  Tensor w = variable(ones({2}));
  CHECK(error_of([&] { w += 1; }) == has("+=", "assign("));
  CHECK(error_of([&] { w /= w; }) == has("/=", "assign("));
  CHECK(error_of([&] { set_slice(w, zeros({}), 0, 0, 1); }) == has("set_slice", "assign("));
  CHECK(w.is_variable());
  CHECK(values(w) == Values{1, 1});
  CHECK_FALSE(std::is_assignable_v<Tensor, Tensor>);
}

TEST_CASE("where an index repeats, the last value stays, among many indices too") {
  for (const std::int64_t count : {9, 3000}) {
    const Tensor given = variable(arange(count).to(DType::f32));
    const Tensor y = scatter(full({4}, -1), 0, remainder(arange(count), 3), given);
    const auto last = static_cast<double>(count - 1);
    CHECK(values(y) == Values{last - 2, last - 1, last, -1});
    CHECK(values(flatten(nonzero(backward(sum(y))[given]))) == Values{last - 2, last - 1, last});
    const Tensor most = scatter_reduce(full({4}, -1), 0, remainder(arange(count), 3),
                                       flip(given, 0), ScatterReduction::amax);
    CHECK(values(most) == Values{last, last - 1, last - 2, -1});
  }
}

TEST_CASE("a scattered product has exact derivatives where factors are 0") {
  const auto product = [](const std::vector<Tensor>& x) {
    return scatter_reduce(x[0], 0, integers({0, 0, 1, 1, 2, 2}), x[1], ScatterReduction::prod);
  };
  const std::vector inputs{tensor<double>({2, 3, 0}), tensor<double>({0, 5, 0, 0, 0, 0})};
  const auto derivative = [&](const std::vector<Tensor>& x) {
    const Gradients g = vjp(product(x), ones({3}, f64), {.differentiable = true});
    return cat({g[x[0]], g[x[1]]});
  };
  CHECK(check_gradients(product, inputs).gap < 1e-6);
  CHECK(check_gradients(derivative, inputs).gap < 1e-6);
}

TEST_CASE("index_put and index take masks, and unique counts each value") {
  const Tensor x = reshape(arange(6), {2, 3});
  CHECK(values(index_put(x, {x > 3}, integers({-1}))) == Values{0, 1, 2, 3, -1, -1});
  CHECK(values(index(x, {{}, integers({1, 0, 1}) > 0})) == Values{0, 2, 3, 5});
  CHECK(nonzero(scalar(2)).shape() == Shape{1, 0});
  const Unique found = unique(tensor<float>({2, NAN, -1, 2, 2}));
  CHECK(gap(values(found.values), {-1, 2, NAN}) == 0);
  CHECK(values(found.inverse) == Values{1, 2, 0, 1, 1});
  CHECK(values(found.counts) == Values{1, 3, 1});
  for (const std::int64_t far : {std::int64_t{3}, INT64_MAX}) {  // counted, and sorted
    const Unique labels = unique(integers({far, -2, far, 0}));
    CHECK(labels.values.to_vector<std::int64_t>() == std::vector<std::int64_t>{-2, 0, far});
    CHECK(values(cat({labels.inverse, labels.counts})) == Values{2, 0, 2, 1, 1, 1, 2});
  }
}

TEST_CASE("integers divide as in Python and as in C++, and shifts never overflow") {
  const Tensor a = integers({7, -7, 7, -7, 6});
  const Tensor b = integers({2, 2, -2, -2, -3});
  CHECK(values(floor_divide(a, b)) == Values{3, -4, -4, 3, -2});
  CHECK(values(remainder(a, b)) == Values{1, 1, -1, -1, 0});
  CHECK(values(trunc_divide(a, b)) == Values{3, -3, -3, 3, -2});
  CHECK(values(fmod(a, b)) == Values{1, -1, 1, -1, 0});
  CHECK(values(remainder(a.to(DType::f32), b.to(DType::f32))) == Values{1, 1, -1, -1, 0});
  CHECK(floor_divide(integers({INT64_MIN}), -1).item<std::int64_t>() == INT64_MIN);
  CHECK(remainder(integers({INT64_MAX}), 10).item<int>() == 7);
  CHECK(floor_divide(tensor<std::uint8_t>({255}), 255).item<int>() == 1);
  CHECK(refusal_of([&] { return remainder(a, 0); }) == has("division by zero"));
  CHECK(refusal_of([&] { return floor_divide(a, b + 3); }) == has("division by zero"));

  CHECK(values(bitwise_left_shift(integers({1, 1, 1}), integers({4, 64, -1}))) == Values{16, 0, 0});
  CHECK(values(bitwise_right_shift(integers({-8, -8, 8}), integers({1, 99, 99}))) ==
        Values{-4, -1, 0});
  CHECK(values(~tensor<std::uint8_t>({1, 255}) & 0xF0) == Values{0xF0, 0});
  CHECK(error_of([] { bitwise_left_shift(ones({1}), 1); }) == has("needs integers, got f32"));
}

TEST_CASE("a bad index, equation or window is an error that names the cause") {
  const Tensor x = zeros({2, 3});
  CHECK(refusal_of([&] {
          return index(x, {integers({0}), integers({3})});
        }) == has("index 3", "size 3"));
  CHECK(refusal_of([&] { return index(x, {integers({-1})}); }) == has("index -1"));
  CHECK(error_of([&] { index(x, {ones({3}) > 0}); }) == has("mask of shape [3] does not fit"));
  CHECK(error_of([&] { index(x, {{}, {}, arange(1)}); }) == has("more indices"));
  CHECK(error_of([&] {
          index_put(x, {arange(2)}, ones({2, 2, 3}));
        }) == has("must broadcast to [2, 3]"));
  CHECK(error_of([&] { scatter(x, 1, arange(2), 1); }) == has("scatter: needs"));
  CHECK(error_of([&] { slice(x, 1, 0, 3, -1); }) == has("flip()"));
  CHECK(error_of([&] { slice_scatter(x, x, 1, 0, 1); }) == has("slice's shape [2, 1]"));
  CHECK(error_of([&] { repeat(x, {2}); }) == has("a count for each dimension"));
  CHECK(error_of([&] { unfold(x, 1, 4, 1); }) == has("does not fit"));
  CHECK(error_of([&] { fold(zeros({1, 4, 5}), 3, 2); }) == has("2 · 2 patches"));
  CHECK(error_of([&] { einsum("ij,jk", {x, x}); }) == has("j has the sizes 3 and 2"));
  CHECK(error_of([&] { einsum("ij,jk", {x}); }) == has("2 terms", "1 operands"));
  CHECK(error_of([&] { einsum("ijk", {x}); }) == has("'ijk' does not fit"));
  CHECK(error_of([&] { einsum("ij->k", {x}); }) == has("label k"));
  CHECK(error_of([&] { einsum("i1", {x}); }) == has("only letters"));
  CHECK(error_of([&] { einsum("ii", {x}); }) == has("two sizes"));
  CHECK(error_of([&] { conv1d(zeros({1, 2, 3}), zeros({1, 2, 4})); }) == has("conv1d", "must fit"));
  CHECK(error_of([&] { conv3d(zeros({1, 2, 3, 3}), zeros({1, 2, 1, 1})); }) == has("depth"));
  CHECK(error_of([&] {
          conv_transpose2d(zeros({1, 1, 2, 2}), zeros({1, 1, 2, 2}), {.output_padding = 1});
        }) == has("output_padding"));
  CHECK(error_of([&] {
          grid_sample(zeros({1, 1, 2, 2}), zeros({1, 2, 2, 3}));
        }) == has("[images, rows, columns, 2]"));
  CHECK(error_of([&] { attention(x, x, x, {.causal_offset = 1}); }) == has("causal = true"));
  CHECK(error_of([&] { rotary(x); }) == has("even width"));
}

TEST_CASE("transposed convolutions in f32 match f64 at sizes that reach the fast kernels") {
  manual_seed(0);
  for (const auto& [kernel, stride, extra] :
       {std::array{4, 2, 0}, {3, 2, 1}, {3, 1, 0}, {1, 3, 2}}) {
    const Tensor x = randn({3, 32, 9, 8}, f64);
    const Tensor weight = randn({32, 48, kernel, kernel}, f64);
    const TransposedConvolutionOptions<Size2d> options{stride, kernel / 3, extra};
    CHECK(gap(conv_transpose2d(x.to(DType::f32), weight.to(DType::f32), options),
              conv_transpose2d(x, weight, options)) < 2e-5);
  }
}

TEST_CASE("grid_sample reads no pixel for a point's neighbours outside the image") {
  const Tensor image = tensor<float>({NAN, 1, 2, 3}, {1, 1, 2, 2});
  const Tensor grid = tensor<float>({1, 1, -9, -9, NAN, 0}, {1, 1, 3, 2});
  for (const auto mode : {Interpolation::bilinear, Interpolation::nearest})
    CHECK(gap(values(grid_sample(image, grid, {.mode = mode, .align_corners = true})),
              {3, 0, NAN}) == 0);
}

TEST_CASE("multinomial draws in proportion to the weights, and never one of 0") {
  manual_seed(0);
  const Tensor weights = tensor<float>({0, 1, 3, 0, 6, 0});
  const Tensor expected = weights / 10;
  const auto shares = [](const Tensor& draws) {
    return mean(one_hot(flatten(draws), 6).to(DType::f32), 0);
  };
  const Tensor rows = broadcast_to(weights, {20'000, 6});
  const Tensor pairs = multinomial(rows, 2);
  for (const Tensor& draws : {multinomial(weights, 20'000, {.replacement = true}),
                              multinomial(rows, 1), select(pairs, 1, 0)}) {
    CHECK(max(abs(shares(draws) - expected)).item<double>() < 0.015);  // over 4 standard deviations
    CHECK(sum(masked_select(shares(draws), equal(weights, 0))).item<double>() == 0);
  }
  CHECK_FALSE(any(equal(select(pairs, 1, 0), select(pairs, 1, 1))).item<bool>());
  const double second_is_one = 0.3 * 0.1 / 0.7 + 0.6 * 0.1 / 0.4;
  CHECK(std::abs(values(shares(select(pairs, 1, 1)))[1] - second_is_one) < 0.015);

  CHECK(refusal_of([&] { return multinomial(weights, 4); }) ==
        has("positive weight for each draw"));
  CHECK(error_of([&] { multinomial(weights, 7); }) == has("cannot draw 7 without"));
  for (const Tensor& bad : {weights - 1, weights * 0, weights / weights})
    CHECK(refusal_of([&] { return multinomial(bad, 1); }) == has("finite and not negative"));
}

TEST_CASE("bernoulli and randint_like follow their argument") {
  manual_seed(0);
  const Tensor draws = bernoulli(broadcast_to(tensor<float>({0, 0.25, 1}), {20'000, 3}));
  const Values shares = values(mean(draws.to(DType::f64), 0));
  CHECK((shares[0] == 0 && std::abs(shares[1] - 0.25) < 0.015 && shares[2] == 1));
  CHECK(values(unique(randint_like(draws, -1, 2)).values) == Values{-1, 0, 1});
  CHECK(refusal_of([] { return bernoulli(full({1}, 2)); }) == has("from 0 to 1"));
}

TEST_CASE("a saved random state goes on as the sequence did") {
  manual_seed(UINT64_MAX - 4);
  rand({3});
  const TemporaryFolder here;
  io::save_safetensors(here / "state", {{"random", get_rng_state()}});
  const Values next = values(randn({4}));
  manual_seed(1);
  set_rng_state(io::load_safetensors(here / "state").at("random"));
  CHECK(values(randn({4})) == next);
  CHECK(error_of([] { set_rng_state(arange(3)); }) == has("version 0"));
  CHECK(error_of([] { set_rng_state(zeros({3})); }) == has("get_rng_state"));
}

TEST_CASE("attention's dropout is that of its weights") {
  const Tensor q = randn({2, 2, 5, 4}, f64);
  manual_seed(3);
  const Tensor found = attention(q, 2 * q, q, {.dropout = 0.4});
  manual_seed(3);
  CHECK(gap(found, matmul(dropout(softmax(matmul(q, transpose(q, -1, -2)), -1), 0.4), q)) < 1e-12);
}

}  // namespace weft::test
