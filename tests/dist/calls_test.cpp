// Every way to call a module gathers its shards and checks its replicas.
#include "dist/group_impl.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

/// Two inputs, two results, and no `forward`.
class TwoTowers : public nn::Module {
 public:
  std::pair<Tensor, std::vector<Tensor>> embed(const Tensor& a, const Tensor& b) {
    return call([&] { return std::pair{left(a) * scale, std::vector{right(b), b}}; });
  }

  nn::Linear left{4, 4};
  nn::Linear right{4, 4};
  Tensor scale = variable(weft::ones({4}));

 protected:
  void declare(nn::Members& members) override {
    members.child("left", left);
    members.child("right", right);
    members.parameter("scale", scale);
  }
};

std::uint64_t collectives_in(const dist::Group& group, const std::function<void()>& work) {
  const std::uint64_t before = dist::GroupImpl::of(group)->calls();
  work();
  return dist::GroupImpl::of(group)->calls() - before;
}

}  // namespace

TEST_CASE("a layer that is replaced after replicate is refused by every method that reaches it") {
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor x = randn({1, 3, 4});
    const auto refusal = [](const char* name) { return has(name, "each rank's own"); };
    nn::TransformerBlock block = placed(nn::TransformerBlock(4, 2));
    block.replicate(world);
    block.attn.proj = placed(nn::Linear(4, 4));
    CHECK(error_of([&] { block.with_mask(x, eye(3) > 0); }) == refusal("'attn.proj.weight'"));
    CHECK(error_of([&] { block.attn.attend(x, x); }) == refusal("'proj.weight'"));

    const Tensor images = randn({2, 3, 8, 8});
    nn::ViT vit = placed(nn::ViT({.width = 4, .depth = 1, .heads = 1}, {.size = 8, .patch = 4}));
    vit.replicate(world);
    vit.norm = placed(nn::LayerNorm(4));
    CHECK(error_of([&] { vit.tokens(images); }) == refusal("'norm.weight'"));
    nn::ResNet resnet = placed(nn::ResNet({.blocks = {1}, .width = 2}));
    resnet.replicate(world);
    resnet.conv1 = placed(nn::Conv2d(3, 2, 1));
    CHECK(error_of([&] { resnet.features(images); }) == refusal("'conv1.weight'"));

    TwoTowers towers = placed(TwoTowers());
    towers.replicate(world);
    towers.right = placed(nn::Linear(4, 4));
    CHECK(error_of([&] { towers.embed(x, x); }) == refusal("'right.weight'"));
    CHECK(error_of([&] { towers.call([] {}); }) == refusal("'right.weight'"));
  });
}

TEST_CASE("a sharded block gathers once forward and once backward, whichever method is called") {
  on_ranks({2}, [](const dist::Group& world) {
    manual_seed(1);
    const Tensor whole = randn({3, 3, 4}, f64);
    const Tensor own = rows_of(whole, {2, 1}, world);
    const Tensor mask = tril(ones({3, 3})) > 0;
    nn::TransformerBlock alone = placed(nn::TransformerBlock(4, 2));
    alone.to(DType::f64);
    nn::TransformerBlock block = alone.clone();
    block.shard(world);
    const auto loss = [&](const Tensor& y) { return sum(dist::batch_mean(square(y), world)); };

    CHECK(collectives_in(world, [&] { block.with_mask(own, mask); }) == 1);
    CHECK(collectives_in(world, [&] { block.attn.attend(own, own, mask); }) == 1);
    backward(loss(block(own)));  // the first pass also compares the replicas
    const std::uint64_t plain = collectives_in(world, [&] { backward(loss(block(own))); });
    CHECK(collectives_in(world, [&] { backward(loss(block.with_mask(own, mask))); }) == plain);

    const Gradients expected = backward(sum(mean(square(alone.with_mask(whole, mask)), 0)));
    const auto masked = [&] { return block.with_mask(own, mask); };
    // The last runs the method within a call at first, and outside one when it is recomputed.
    for (const Tensor& y : {masked(), block.call([&] { return recompute(masked); })}) {
      const Gradients found = backward(loss(y));
      for (const auto& [name, weight] : block.named_parameters()) {
        CHECK(gap(dist::whole_gradient(found, weight),
                  expected[alone.named_parameters().at(name)]) < 1e-12);
      }
    }
  });
}

TEST_CASE(
    "a program's own method gathers once, and each of its results leads to the backward gather") {
  on_ranks({2}, [](const dist::Group& world) {
    TwoTowers towers = placed(TwoTowers());
    towers.shard(world);
    const Tensor x = variable(randn({2, 4}));
    CHECK(collectives_in(world, [&] { towers.embed(x, x); }) == 1);
    // Only rank 0's loss depends on a weight, yet both must gather for backward.
    const auto [first, others] = towers.embed(x, x);
    const Gradients gradients =
        backward(averaged(sum(world.rank() == 0 ? first : others[1]), world));
    CHECK(gap(dist::whole_gradient(gradients, towers.left.bias), ones({4})) == 0);
    CHECK(error_of([&] { towers(x); }) == has("no forward(const Tensor&)"));
  });
}

}  // namespace weft::test
