// Programs for one process, drawn from the op table, give the same values and gradients on global
// tensors. A failure names its seed and its ops.
#include <numeric>

#include "tests/autograd/op_table.h"
#include "tests/support/dice.h"

namespace weft::test {
namespace {

/// One run of a drawn program. The dice for the split are its own, so that the run in one process
/// draws the same program.
class RandomProgram {
 public:
  RandomProgram(std::uint64_t seed, dist::Group group)
      : dice_(seed), split_(~seed), group_(std::move(group)) {
    manual_seed(seed);
    Tensor y;
    for (int ops = 1 + dice_.below(3); ops > 0; --ops) y = with_extras(next_op(y));
    Tensor loss = total_of(y * placed_variable(scalar(0.9)));
    if (dice_.one_in(3)) loss = loss + penalty_on(loss);
    results.add("output", y);
    results.add("loss", loss);
    const Gradients gradients = reduce(backward(loss, {.reduce = !split_.one_in(5)}));
    for (const Leaf& leaf : leaves_)
      gradients_found.add(std::to_string(gradients_found.size()), gradient_of(leaf, gradients));
  }

  std::string ops;
  NamedTensors results;
  NamedTensors gradients_found;

 private:
  struct Leaf {
    Tensor variable;
    bool is_sharded = false;
    std::optional<int> own_dim = {};  ///< if it is this rank's own rows
  };

  Tensor gradient_of(const Leaf& leaf, const Gradients& gradients) const {
    const Tensor own = gradients.contains(leaf.variable)
                           ? dist::whole_gradient(gradients, leaf.variable)
                           : zeros_like(leaf.variable);
    return leaf.own_dim ? dist::from_local(own, group_, *leaf.own_dim) : own;
  }

  /// This rank's part of `whole`, in shares that may be unequal or empty.
  Tensor own_part(const Tensor& whole, int dim) {
    std::vector<std::int64_t> edges(group_.size() + 1);
    Dice shares(split_.below(1 << 30));
    for (std::int64_t i = 0; i < whole.shape()[dim]; ++i) ++edges[1 + shares.below(group_.size())];
    std::partial_sum(edges.begin(), edges.end(), edges.begin());
    return slice(whole, dim, edges[group_.rank()], edges[group_.rank() + 1]);
  }

  int any_dim(const Tensor& x) { return split_.one_in(2) ? 0 : split_.below(x.ndim()); }

  Tensor global(const Tensor& whole) {
    if (whole.ndim() == 0) return whole;
    const int dim = any_dim(whole);
    if (split_.one_in(3)) return dist::distribute(whole, group_, dim);
    if (!split_.one_in(4)) return dist::from_local(own_part(whole, dim), group_, dim);
    std::vector<Tensor> views = split(whole, whole.shape()[dim] / 2 + 1, dim);
    for (Tensor& view : views) view = dist::from_local(own_part(view, dim), group_, dim);
    return cat(views, dim);
  }

  Tensor placed_input(const Tensor& whole) {
    if (!is_floating(whole.dtype()) || dice_.one_in(6))
      return split_.one_in(3) ? whole : global(whole);
    return placed_variable(whole);
  }

  Tensor placed_variable(const Tensor& whole) {
    const int kind = split_.below(7);
    Leaf& leaf = leaves_.emplace_back(Leaf{variable(kind < 2 ? global(whole) : whole)});
    if (kind == 2 && whole.ndim() > 0) {
      leaf.own_dim = any_dim(whole);
      leaf.variable = variable(own_part(whole, *leaf.own_dim));
      return dist::from_local(leaf.variable, group_, *leaf.own_dim);
    }
    if (kind == 3 || kind == 4) dist::replicate({leaf.variable}, group_);
    leaf.is_sharded = kind == 5;
    if (leaf.is_sharded) dist::shard({leaf.variable}, group_);
    const bool is_split = kind >= 2 && whole.ndim() > 0 && split_.one_in(3);
    return is_split ? dist::distribute(leaf.variable, group_, any_dim(whole)) : leaf.variable;
  }

  /// A row of the table. The last result scales one of its inputs a little, element by element.
  Tensor next_op(const Tensor& last) {
    const auto& [name, function] = *std::next(table.begin(), dice_.below(std::ssize(table)));
    const bool is_empty = dice_.one_in(25);
    ops += name + (is_empty ? " (empty); " : "; ");
    std::vector<Tensor> inputs = inputs_of(name, is_empty ? "empty" : "plain");
    for (Tensor& input : inputs) input = placed_input(input);
    Tensor& scaled = inputs[dice_.below(std::ssize(inputs))];
    if (last.defined() && last.size() > 0 && is_floating(scaled.dtype())) {
      const Tensor copies = cat(std::vector(scaled.size() / last.size() + 1, flatten(last)));
      const Tensor fitted = reshape(slice(copies, 0, 0, scaled.size()), scaled.shape());
      scaled = scaled * (1 + 0.02 * sin(fitted) + 0.02 * rand_like(scaled));
    }
    return split_.one_in(8) ? recompute([&function = function, inputs] { return function(inputs); })
                            : function(inputs);
  }

  /// Random ops, branches on values, and a rule of the program's own.
  Tensor with_extras(const Tensor& y) {
    const int kind = dice_.below(14);
    ops += std::to_string(kind) + "; ";
    if (kind == 0) return dropout(y, 0.3);
    if (kind == 1 && y.ndim() > 0) return stochastic_depth(y, 0.3);
    if (kind == 2) return y + randn_like(y);
    if (kind == 3) return y * randn(y.shape(), f64);
    if (kind == 4) return sum(y).item<double>() > 0.123 ? tanh(y) : 2 * y;
    if (kind == 5 && y.size() > 0) return values(y).back() > 0.123 ? -y : sin(y);
    if (kind == 6 && y.ndim() > 0) return index_select(y, 0, randperm(y.shape()[0], device()));
    if (kind != 7) return y;
    return custom_op(
        "centre", {y}, [](In x) { return x[0] - mean(x[0]) / 2; },
        [](In, const Tensor&, const Tensor& g) { return std::vector{g - mean(g) / 2}; });
  }

  Tensor total_of(const Tensor& y) {
    const Tensor rows = y.ndim() == 0 ? expand(y, {3}) : y;
    return sum(sin(rows + global(randn(rows.shape(), f64))));
  }

  Tensor penalty_on(const Tensor& loss) {
    ops += "second derivative";
    // In one process too, since the program must be the same.
    std::erase_if(differentiated_ = leaves_, [](const Leaf& leaf) { return leaf.is_sharded; });
    VjpOptions options{.differentiable = true};
    for (const Leaf& leaf : differentiated_) options.with_respect_to.push_back(leaf.variable);
    Tensor penalty = scalar(0);
    if (differentiated_.empty()) return penalty;
    const Gradients first = vjp(loss, scalar(1), options);
    for (const Leaf& leaf : differentiated_) penalty = penalty + total_of(gradient_of(leaf, first));
    return penalty;
  }

  Dice dice_;
  Dice split_;
  dist::Group group_;
  std::vector<Leaf> leaves_;
  std::vector<Leaf> differentiated_;
};

void check_draw(std::uint64_t seed, const dist::Group& world) {
  const RandomProgram whole(seed, {});
  INFO("seed ", seed, ": ", whole.ops);
  const RandomProgram split(seed, world);
  CHECK(gap(split.results, whole.results) <= 1e-10);
  // Gradients that are all 0 in mathematics are only rounding, which needs a scale from elsewhere.
  NamedTensors found = split.gradients_found;
  NamedTensors expected = whole.gradients_found;
  for (NamedTensors* all : {&found, &expected}) all->add("scale", scalar(1e-3));
  CHECK(gap(found, expected) <= 1e-10);
}

}  // namespace

TEST_CASE(
    "random programs for one process give the same on global tensors, however they are split") {
  const std::vector<int> sizes = tests_a_gpu() ? std::vector{2, 3} : std::vector{1, 2, 3, 4, 5};
  on_ranks(sizes, [](const dist::Group& world) {
    const int draws = count_from("WEFT_TEST_DRAWS", tests_a_gpu() ? 100 : 1000);
    for (int seed = world.size() - 1; seed < draws; seed += 5) check_draw(seed, world);
  });
}

}  // namespace weft::test
