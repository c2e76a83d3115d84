// Each row of the op table against PyTorch's results in f64 and f32, on contiguous, strided,
// broadcast and empty inputs; against finite differences to the second order; and on bf16 and
// integers. On every device.
#include <random>

#include "tests/autograd/op_table.h"

namespace weft::test {
namespace {

const NamedTensors& fixtures() {
  static const NamedTensors all = fixture("ops");
  return all;
}

std::vector<Tensor> inputs_of(const NamedTensors& expected) {
  std::vector<Tensor> inputs;
  while (expected.contains("input" + std::to_string(inputs.size()))) {
    inputs.push_back(expected.at("input" + std::to_string(inputs.size())));
  }
  return inputs;
}

Tensor contiguous(const Tensor& x) { return x; }

/// The same values with the dimensions reversed in memory, an offset, and junk between them all.
Tensor strided(const Tensor& x) {
  std::vector<int> reversed;
  for (int dim = x.ndim() - 1; dim >= 0; --dim) reversed.push_back(dim);
  const Tensor flipped = permute(x, reversed);
  const Tensor column = reshape(flipped, {x.size(), 1});
  const Tensor pairs = cat({full(column.shape(), -999, like(x)), column}, 1);
  return permute(reshape(slice(pairs, 1, 1, 2), flipped.shape()), reversed);
}

/// For values that are equal along the last dimension: a view with stride 0 there.
Tensor broadcast(const Tensor& x) {
  return x.ndim() == 0 ? x : broadcast_to(slice(x, -1, 0, 1), x.shape());
}

void compare(const Function& function, const NamedTensors& expected,
             Tensor (*layout)(const Tensor&), DType dtype, double tolerance) {
  std::vector<Tensor> inputs;
  VjpOptions options;
  for (const Tensor& input : inputs_of(expected)) {
    const bool is_real = is_floating(input.dtype());
    inputs.push_back(layout(is_real ? variable(input.to(dtype)) : input));
    if (is_real) options.with_respect_to.push_back(inputs.back());
  }
  const Tensor output = function(inputs);
  CHECK(output.dtype() == dtype);
  CHECK(output.device() == device());
  CHECK(gap(output, expected.at("output")) < tolerance);

  const Tensor seed = expected.at("seed").to(dtype);
  const Gradients gradients = vjp(output, layout == strided ? strided(seed) : seed, options);
  NamedTensors found;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].is_tracked()) continue;
    CHECK(gradients[inputs[i]].dtype() == dtype);
    found.add(std::to_string(i), gradients[inputs[i]]);
  }
  CHECK(gap(found, under(expected, "gradient")) < tolerance);
}

/// All the first derivatives of `function` along `seed`, as one function. The cube makes the
/// gradient at the output depend on the inputs too.
Function derivative_of(const Function& function, const Tensor& seed) {
  return [=](In inputs) {
    const Tensor y = function(inputs);
    const Gradients gradients = vjp(y * y * y, seed, {.differentiable = true});
    std::vector<Tensor> parts;
    for (const Tensor& input : inputs) {
      if (input.is_tracked()) parts.push_back(flatten(gradients[input]));
    }
    return cat(parts);
  };
}

}  // namespace

TEST_CASE("the op table and the fixtures have the same rows") {
  std::set<std::string> in_fixtures;
  for (const auto& [name, value] : fixtures()) in_fixtures.insert(name.substr(0, name.find('/')));
  for (const std::string& name : in_fixtures) CHECK_MESSAGE(table.contains(name), name);
  CHECK(in_fixtures.size() == table.size());
}

TEST_CASE("every op gives PyTorch's values and gradients") {
  for (const auto& row : table) {
    for (const auto& layout : {std::tuple{"plain", "contiguous", &contiguous},
                               {"plain", "strided", &strided},
                               {"broadcast", "broadcast", &broadcast},
                               {"empty", "empty", &contiguous}}) {
      INFO(row.first, ", on ", std::string(std::get<1>(layout)), " inputs");
      const NamedTensors expected = under(fixtures(), row.first + "/" + std::get<0>(layout) + "/");
      compare(row.second, expected, std::get<2>(layout), DType::f64, 1e-11);
      compare(row.second, expected, std::get<2>(layout), DType::f32, 2e-5);
    }
  }
}

TEST_CASE("every op in bf16 matches f64 on the same inputs, up to a few roundings") {
  if (!has_bf16()) return;
  for (const auto& row : table) {
    for (const std::string variant : {"plain", "empty"}) {
      INFO(row.first, ", on ", variant, " inputs");
      const NamedTensors given = under(fixtures(), row.first + "/" + variant + "/");
      const auto results_in = [&](DType dtype, Tensor (*layout)(const Tensor&)) {
        std::vector<Tensor> inputs = inputs_of(given);
        for (Tensor& x : inputs)
          x = is_floating(x.dtype()) ? variable(x.to(DType::bf16).to(dtype)) : x;
        std::vector<Tensor> views(inputs.size());
        std::transform(inputs.begin(), inputs.end(), views.begin(), layout);
        const Tensor output = row.second(views);
        CHECK(output.dtype() == (loss_rows.contains(row.first) ? computed(dtype) : dtype));
        const Gradients gradients =
            vjp(output, given.at("seed").to(DType::bf16).to(output.dtype()));
        std::erase_if(inputs, [](const Tensor& x) { return !x.is_tracked(); });
        for (Tensor& x : inputs) x = flatten(gradients[x]);
        CHECK(inputs[0].dtype() == dtype);
        return std::pair{output, cat(inputs)};
      };
      const auto [output, gradient] = results_in(DType::f64, contiguous);
      for (const auto layout : {contiguous, strided}) {
        const auto narrow = results_in(DType::bf16, layout);
        constexpr double rounding = 0x1p-8;
        CHECK(gap(narrow.first, output) < 4 * rounding);
        CHECK(gap(narrow.second, gradient) < 8 * rounding);
      }
    }
  }
}

TEST_CASE("every op agrees with finite differences, to the second order") {
  for (const auto& row : table) {
    INFO(row.first);
    const NamedTensors expected = under(fixtures(), row.first + "/plain/");
    const std::vector<Tensor> inputs = inputs_of(expected);
    CHECK(check_gradients(row.second, inputs).gap < 1e-6);
    CHECK(check_gradients(derivative_of(row.second, expected.at("seed")), inputs).gap < 1e-6);
  }
}

TEST_CASE("ops on integers match the same ops on whole numbers in f64") {
  for (const std::string& name : integer_rows) {
    for (const DType dtype : {DType::i64, DType::u8}) {
      INFO(name, " in ", dtype);
      std::vector<Tensor> whole;
      std::vector<Tensor> integers;
      for (const Tensor& input : inputs_of(under(fixtures(), name + "/plain/"))) {
        const bool is_real = is_floating(input.dtype());
        whole.push_back(is_real ? round(3 * (dtype == DType::u8 ? abs(input) : input)) : input);
        integers.push_back(strided(is_real ? whole.back().to(dtype) : input));
      }
      const Tensor result = table.at(name)(integers);
      CHECK_FALSE(is_floating(result.dtype()));
      CHECK(gap(result, table.at(name)(whole).to(DType::i64).to(result.dtype())) == 0);  // u8 wraps
    }
  }
}

TEST_CASE("seeded random programs agree with finite differences, to the second order") {
  // Each takes two [3, 3] and gives one. They are smooth, and keep their results of a modest size.
  using Step = Tensor (*)(const Tensor&, const Tensor&);
  const std::vector<Step> steps{
      [](const Tensor& a, const Tensor& b) { return sin(a) * b; },
      [](const Tensor& a, const Tensor& b) { return a - gelu(b); },
      [](const Tensor& a, const Tensor& b) { return a / (1 + square(b)); },
      [](const Tensor& a, const Tensor& b) { return tanh(matmul(a, transpose(b, 0, 1))); },
      [](const Tensor& a, const Tensor& b) {
        return softmax(a, 0) + mean(b, 1, {.keepdims = true});
      },
      [](const Tensor& a, const Tensor& b) { return erf(cumsum(a, 1) + flip(b, 0)); },
      [](const Tensor& a, const Tensor& b) {
        return slice(cat({a, b}, 1), 1, 2, 5);
      },
      [](const Tensor& a, const Tensor& b) { return tril(a) + diag_embed(logsumexp(b, 0)); },
      [](const Tensor& a, const Tensor& b) { return attention(a, b, a, {.causal = true}); },
      [](const Tensor& a, const Tensor& b) { return pow(1 + sigmoid(a), cos(b)); },
      [](const Tensor& a, const Tensor& b) {
        return resize(cat({a, b}), 3) * sigmoid(var(a));
      },
      [](const Tensor& a, const Tensor& b) { return silu(roll(a, 1, 0)) + select(b, 0, 1); },
  };
  for (unsigned seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    const Function program = [&](In inputs) {
      std::minstd_rand choice(seed + 1);
      std::vector<Tensor> all = inputs;
      all.push_back(all[0] * all[1]);
      for (int line = 0; line < 8; ++line) {
        const Step step = steps[choice() % steps.size()];
        all.push_back(step(all.back(), all[choice() % all.size()]));
      }
      return all.back() + all[2];
    };
    manual_seed(seed);
    const std::vector<Tensor> inputs{randn({3, 3}, f64), randn({3, 3}, f64)};
    CHECK(check_gradients(program, inputs).gap < 1e-6);
    CHECK(check_gradients(derivative_of(program, randn({3, 3}, f64)), inputs).gap < 1e-6);
  }
}

}  // namespace weft::test
