// Any model, any loss and any split give the gradient of one process. A failure names its seed.
#include <thread>

#include "tests/support/dice.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

constexpr std::int64_t width = 6;

/// The identity, which holds this rank up on the way forward and on the way back.
Tensor delayed(const Tensor& x, int microseconds) {
  const auto wait = [=] { std::this_thread::sleep_for(std::chrono::microseconds(microseconds)); };
  return custom_op(
      "delay", {x}, [=](const std::vector<Tensor>& in) { return wait(), in[0]; },
      [=](auto&, auto&, const Tensor& g) { return wait(), std::vector{g}; });
}

class Block final : public nn::Module {
 public:
  Block(Dice& dice, bool may_use_batch_norm)
      : main(width, width, {.bias = dice.one_in(2)}),
        dropout_(dice.one_in(3) ? 0.25 : 0),
        has_branch_(dice.one_in(2)) {
    if (dice.one_in(3)) norm_.add(nn::LayerNorm(width));
    if (dice.one_in(3) && may_use_batch_norm) norm_.add(nn::BatchNorm(width));
    if (dice.one_in(3)) norm_.add(nn::Linear(width, width));
    if (dice.one_in(6)) main.freeze();
    if (dice.one_in(4)) main.weight = variable(transpose(main.weight, 0, 1));
    if (dice.one_in(3) && norm_.size() > 0) nn::backward_barrier(norm_);
  }

  Tensor forward(const Tensor& x) override {
    // A rank with none of these rows leaves the branch out, so its tape is not the others'.
    const Tensor chosen = slice(x, 1, 0, 1) > 0.5;
    const bool branches = has_branch_ && sum(chosen.to(DType::i64)).item<int>() > 0;
    Tensor y = dropout(tanh(norm_(main(delayed(x, delay)))), dropout_) * gain_;
    if (branches) y = y + where(chosen, sin(branch_(x)) * slice(table_, 0, 1, 2), 0);
    return x + y;
  }

  nn::Linear main;
  int delay = 0;

 private:
  void declare(nn::Members& members) override {
    members.child("branch", branch_);
    members.child("main", main);
    members.child("norm", norm_);
    members.parameter("gain", gain_);
    members.parameter("table", table_);
  }

  nn::Linear branch_{width, width};
  nn::Sequential norm_;
  Tensor gain_ = variable(weft::full({}, 0.7));
  Tensor table_ = variable(weft::randn({2, width}));
  double dropout_;
  bool has_branch_;
};

class Model final : public nn::Module {
 public:
  /// The dice for the split are its own, so that the whole run has the same model.
  Model(std::uint64_t seed, bool may_use_batch_norm, const dist::Group& group) : split_(~seed) {
    Dice dice(seed);
    for (int count = 1 + dice.below(4); count > 0; --count)
      blocks_.push_back(std::make_unique<Block>(dice, may_use_batch_norm));
    if (dice.one_in(3)) blocks_.back()->main.weight = blocks_.front()->main.weight;
    for (int calls = 1 + dice.below(4); calls > 0; --calls)
      order_.push_back(dice.below(std::ssize(blocks_)));

    for (const auto& block : blocks_) {
      if (split_.one_in(2)) nn::backward_barrier(*block);
      block->delay = Dice(seed + dice.below(99) + group.rank()).one_in(4) ? 1000 : 0;
    }
    for (const auto& block : blocks_) {
      if (split_.one_in(6)) block->shard(group);
    }
  }

  Tensor forward(const Tensor& x) override {
    Tensor y = x;
    for (std::size_t i = 0; i < order_.size(); ++i) {
      Block& block = *blocks_[order_[i]];
      y = (recomputed >> i & 1) != 0 ? recompute(block, y) : block(y);
    }
    return head_(y);
  }

  int recomputed = 0;  // a bit for each call

 private:
  void declare(nn::Members& members) override {
    for (std::size_t i = 0; i < blocks_.size(); ++i) members.child(std::to_string(i), *blocks_[i]);
    members.child("head", head_);
  }

  Dice split_;
  std::vector<std::unique_ptr<Block>> blocks_;
  std::vector<int> order_;
  nn::Linear head_{width, width};
};

Tensor loss_of(int kind, const Tensor& z, const Tensor& target, const dist::Group& group) {
  if (kind == 0) return sum(dist::batch_mean(square(z - target), group));
  if (kind == 1) return losses::barlow_twins(z, z * target, group);
  if (kind == 2)
    return dist::batch_mean(logsumexp(matmul(z, transpose(dist::all_gather(z, group), 0, 1)), 1),
                            group);
  // The ranks' losses differ here, and their means have different denominators.
  return mean(sin(z - dist::batch_mean(z, group)));
}

void check_draw(std::uint64_t seed, int ranks) {
  INFO("seed ", seed);
  Dice dice(seed * 977);
  const dist::Group group =
      dist::init({.bucket_bytes = 8 << dice.below(12), .overlap = !dice.one_in(4)});
  const std::int64_t rows = 5 + dice.below(8);
  std::vector<std::int64_t> shares(ranks);
  for (std::int64_t row = 0; row < rows; ++row)
    ++shares[std::min(dice.below(ranks), dice.below(ranks + 1))];
  std::rotate(shares.begin(), shares.begin() + dice.below(ranks), shares.end());
  const bool in_chunks = dice.one_in(4);
  const int recomputed = dice.one_in(2) ? dice.below(32) : 0;
  const int loss = dice.below(4);
  const bool reduces = !dice.one_in(4);

  const auto step = [&](Model& model, const nn::Portion& own) {
    const bool is_split = own.micro_batch.has_value();
    model.recomputed = is_split ? recomputed : 0;
    const SampleScope samples({.seed = seed, .begin = own.rows.begin, .end = own.rows.end});
    const Tensor& x = own.batch[0];
    const Tensor z = is_split && in_chunks
                         ? nn::in_micro_batches(model, x, own.group, {*own.micro_batch})
                     : model.recomputed >= 24 ? recompute(model, x)
                                              : model(x);
    return optim::clip_by_norm(
        backward(loss_of(loss, z, own.batch[1], own.group), {.reduce = reduces}),
        0.1 + 1e3 * static_cast<double>(seed % 2));
  };
  manual_seed(seed);
  const nn::SplitCheck check = nn::check_split(
      [&](const dist::Group& among) { return Model(seed, !in_chunks, among); }, step,
      {randn({rows, width}), randn({rows, width})}, group,
      {.shares = shares, .shard = dice.one_in(2), .micro_batch = 1 + dice.below(4)});
  INFO(check);
  CHECK(check.gap <= 1e-10);
  group.leave();
}

}  // namespace

TEST_CASE("random models, losses and splits give one process's gradient, under random delays") {
  const std::vector<int> sizes = tests_a_gpu() ? std::vector{2, 3} : std::vector{1, 2, 3, 4, 5};
  on_ranks(sizes, [](const dist::Group& world) {
    const int draws = count_from("WEFT_TEST_DRAWS", tests_a_gpu() ? 20 : 200);
    for (int seed = world.size() - 1; seed < draws; seed += 5) check_draw(seed, world.size());
  });
}

}  // namespace weft::test
