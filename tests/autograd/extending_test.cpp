// A user's own op, the anomaly check, and tapes on several threads.
#include <thread>

#include "tests/support/support.h"

namespace weft::test {
namespace {

using In = const std::vector<Tensor>&;

Tensor cube_times(const Tensor& x, const Tensor& y) {
  return custom_op(
      "cube_times", {x, y}, [](In in) { return in[0] * in[0] * in[0] * in[1]; },
      [](In in, const Tensor& out, const Tensor& g) {
        return std::vector{g * 3 * square(in[0]) * in[1], g * out / in[1]};
      });
}

std::string this_line(Source where = Source::current()) {
  return "extending_test.cpp:" + std::to_string(where.line());
}

}  // namespace

TEST_CASE("a custom op has its own rule, to any order") {
  const Tensor x = variable(scalar(2));
  const Tensor y = variable(scalar(5));
  const Gradients first = vjp(cube_times(x, y), scalar(1), {.differentiable = true});
  CHECK(first[x].item<double>() == 60);
  CHECK(first[y].item<double>() == 8);
  const Gradients second = backward(first[x] + first[y]);
  CHECK(second[x].item<double>() == 60 + 12);
  CHECK(second[y].item<double>() == 12);
  CHECK(backward(cube_times(x, x))[x].item<double>() == 32);

  {
    const MixedPrecision precision;
    const Tensor narrow = variable(ones({}));
    CHECK(backward(cube_times(narrow.to(DType::bf16), full({}, 5)))[narrow].item<double>() == 15);
  }

  const auto straight_through = [](In, const Tensor&, const Tensor& g) { return std::vector{g}; };
  CHECK(backward(custom_op(
            "round", {x}, [](In in) { return round(in[0]); }, straight_through))[x]
            .item<double>() == 1);
}

TEST_CASE("a custom op that would lose or misshape a gradient is refused by name") {
  const Tensor x = variable(ones({2}));
  const auto same = [](In in) { return in[0]; };
  const auto error_for = [&](const std::vector<Tensor>& shares) {
    return error_of([&] {
      backward(sum(custom_op(std::string("mi") + "ne", {x}, same,
                             [&](In, const Tensor&, const Tensor&) { return shares; })));
    });
  };
  CHECK(error_for({}) == has("mine", "0 gradients for 1 inputs"));
  CHECK(error_for({Tensor()}) == has("mine", "no gradient for input 0"));
  CHECK(error_for({ones({3})}) == has("mine", "[3]", "[2]"));
  CHECK(error_for({ones({2}, f64)}) == has("mine", "f64", "f32"));
  CHECK(error_of([&] { custom_op("mine", {x}, same, nullptr); }) == has("mine", "no gradient"));
  CHECK(error_of([&] {
          custom_op(
              "mine", {ones({2})}, [&](In in) { return in[0] * x; }, nullptr);
        }) == has("mine", "not among its inputs"));
}

TEST_CASE("the anomaly check names the op and the line of the first NaN") {
  const Tensor x = variable(tensor<double>({0, 1}));
  const Tensor spoiled = x / 0;
  nn::LayerNorm norm = placed(nn::LayerNorm(2, {.eps = 0}));
  {
    const AnomalyCheck check;
    CHECK(backward(sum(exp(x)))[x].size() == 2);
    // clang-format off
    CHECK(error_of([&] { exp(log(x - 1)); }) == has("log at", this_line(), "made a NaN"));
    CHECK(error_of([&] { norm(ones({2})); }) == has("layer_norm at", this_line()));
    CHECK(error_of([&] { losses::mse(1 / x, 1 / x); }) == has("subtract at", this_line()));
    CHECK(error_of([&] { tanh(spoiled); }) == has("tanh at", this_line(), "was given a NaN"));
    CHECK(error_of([&] { Tensor y = 1 / x; y *= 0; }) == has("multiply at", this_line()));
    const auto [loss, line] = std::pair{sum(0 * sqrt(x)), this_line()};
    // clang-format on
    CHECK(error_of([loss = loss] { backward(loss); }) ==
          has("in backward", "rule of sqrt at", line));
  }
  CHECK(std::isnan(values(backward(sum(0 * sqrt(x)))[x])[0]));
}

TEST_CASE("threads run tapes of their own over one variable, each in its own scopes") {
  if (!has_bf16()) return;
  const Tensor w = variable(ones({4, 4}));
  std::array<Values, 4> found;
  std::array<DType, 4> dtypes{};
  {
    std::vector<std::jthread> all;
    all.reserve(found.size());
    for (std::size_t i = 0; i < found.size(); ++i) {
      all.emplace_back([&, i] {
        const MixedPrecision precision(i % 2 == 1);
        for (int turn = 0; turn < 20; ++turn) {
          const Tensor y = recompute([&](const Tensor& x) { return matmul(x, w); },
                                     full({1, 4}, static_cast<double>(i)));
          dtypes[i] = y.dtype();
          found[i] = values(backward(sum(y))[w]);
        }
      });
    }
  }
  for (std::size_t i = 0; i < found.size(); ++i) {
    CHECK(found[i] == Values(16, static_cast<double>(i)));
    CHECK(dtypes[i] == (i % 2 == 1 ? DType::bf16 : DType::f32));
  }
}

TEST_CASE("a custom op reads and writes memory without a copy" * cpu_only()) {
  const Tensor x = variable(tensor<double>({1, 2, 3}));
  const double* written = nullptr;
  const auto scaled = [&](const Tensor& given) {
    const InputMemory<double> in(given);
    OutputMemory<double> out(given.shape());
    for (std::int64_t i = 0; i < in.size(); ++i) out[i] = in[i] * static_cast<double>(i);
    written = out.data();
    return out.finish();
  };
  const auto forward = [&](const std::vector<Tensor>& in) {
    CHECK(InputMemory<double>(in[0]).data() == InputMemory<double>(x).data());
    return scaled(in[0]);
  };
  const Tensor y = custom_op(
      "scaled", {x}, forward,
      [&](const auto&, const Tensor&, const Tensor& g) { return std::vector{scaled(g)}; });
  CHECK(InputMemory<double>(y).data() == written);
  const Tensor slope = vjp(square(y), x, {.differentiable = true})[x];
  CHECK(values(slope) == Values{0, 8, 72});
  CHECK(error_of([&] { backward(sum(slope)); }) == has("scaled", "reads the elements"));

  const InputMemory<double> before(x);
  assign(x, zeros_like(x));
  CHECK(before[2] == 3);
  CHECK(InputMemory<std::int64_t>(slice(arange(6), 0, 0, 6, 2))[1] == 2);
  CHECK(error_of([&] { InputMemory<float>{x}; }) == has("f64", "f32"));
  CHECK(error_of([] { cuda_stream(Device::cpu()); }) == has("needs a GPU"));
}

TEST_CASE("a custom op has several outputs and saved intermediates, and its rule runs once") {
  using Tensors = std::vector<Tensor>;
  int runs = 0;
  const auto polar = [&](const Tensors& x, bool by_saved) {
    return custom_op(
        "polar", x,
        [](const Tensors& in) {
          const Tensor squares = square(in[0]) + square(in[1]);
          return CustomResults{{sqrt(squares), in[0] > 0, atan2(in[1], in[0])}, {squares}};
        },
        [&runs, by_saved](const CustomBackward& b) {
          ++runs;
          CHECK_FALSE(b.gradients[1].defined());
          const Tensor outward = b.gradients[0] / b.outputs[0];
          const Tensor around = b.gradients[2] / (by_saved ? b.saved[0] : square(b.outputs[0]));
          return Tensors{outward * b.inputs[0] - around * b.inputs[1],
                         outward * b.inputs[1] + around * b.inputs[0]};
        });
  };
  const Tensors x{variable(tensor<double>({3, -1})), variable(tensor<double>({4, 2}))};
  const Tensors y = polar(x, true);
  CHECK(values(y[1]) == Values{1, 0});
  CHECK(gap(backward(sum(y[0] * cos(y[2])))[x[0]], ones({2}, f64)) < 1e-14);
  CHECK(runs == 1);
  CHECK(check_gradients([&](const Tensors& in) { return polar(in, true)[2]; }, x).gap < 1e-6);
  CHECK(gap(jvp([&](const Tensors& in) { return polar(in, true)[0]; }, x, x).tangent, y[0]) <
        1e-14);

  const auto slope = [&](bool by_saved) {
    return [=](const Tensors& in) {
      const Tensors both = polar(in, by_saved);
      return vjp(both[0] * both[2], in[1], {.differentiable = true})[in[0]];
    };
  };
  CHECK(check_gradients(slope(false), x).gap < 1e-6);
  CHECK(error_of([&] { check_gradients(slope(true), x); }) == has("polar", "saved intermediate"));
  const auto captures = [&](const Tensors& in) { return CustomResults{{in[0], in[0] * x[1]}}; };
  CHECK(error_of([&] { custom_op("leaky", {x[0]}, captures, nullptr); }) ==
        has("not among its inputs"));
}

}  // namespace weft::test
