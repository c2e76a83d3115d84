// Tensor parallelism: a transformer block whose heads and hidden units are split over the ranks,
// and a check that its gradient is that of one process.
// Usage: weft run -n 2 tensor_parallel
#include <weft/weft.h>

#include <iostream>

using namespace weft;

namespace {

constexpr std::int64_t head_width = 4;
constexpr std::int64_t heads = 12;
constexpr std::int64_t width = heads * head_width;

class Block final : public nn::Module {
 public:
  explicit Block(const dist::Group& ranks)
      : query_(width, width, ranks),
        key_(width, width, ranks),
        value_(width, width, ranks),
        mix_(width, width, ranks),
        up_(width, 4 * width, ranks),
        down_(4 * width, width, ranks) {
    if (heads % ranks.size() != 0) throw Error("the number of ranks must divide the 12 heads");
  }

  /// On [batch, tokens, width]. Each of the two row layers is one all-reduce.
  Tensor forward(const Tensor& x) override {
    const auto own_heads = [](const Tensor& joined) {
      const Shape& shape = joined.shape();
      return transpose(reshape(joined, {shape[0], shape[1], shape[2] / head_width, head_width}), 1,
                       2);
    };
    const Tensor h = norm1_(x);
    const Tensor mixed =
        attention(own_heads(query_(h)), own_heads(key_(h)), own_heads(value_(h)), {.causal = true});
    const Tensor y = x + mix_(flatten(transpose(mixed, 1, 2), 2));
    return y + down_(gelu(up_(norm2_(y))));
  }

 private:
  void declare(nn::Members& members) override {
    members.child("norm1", norm1_);
    members.child("query", query_);
    members.child("key", key_);
    members.child("value", value_);
    members.child("mix", mix_);
    members.child("norm2", norm2_);
    members.child("up", up_);
    members.child("down", down_);
  }

  nn::LayerNorm norm1_{width};
  nn::ColumnLinear query_;
  nn::ColumnLinear key_;
  nn::ColumnLinear value_;
  nn::RowLinear mix_;
  nn::LayerNorm norm2_{width};
  nn::ColumnLinear up_;
  nn::RowLinear down_;
};

}  // namespace

int main() try {
  const dist::Group world = dist::init();
  manual_seed(0);  // every rank takes the same batch
  const Tensor x = randn({8, 10, width}, {.device = world.device()});
  const Tensor target = flip(x, 2);

  Block block(world);
  block.to(world.device());
  block.replicate(world);  // the norms and the row layers' biases
  optim::AdamW optimizer(block.parameters(), {.lr = 1e-2});
  for (int step = 1; step <= 30; ++step) {
    const Tensor loss = mean(square(block(x) - target));
    optimizer.step(optim::clip_by_norm(backward(loss), 1.0));
    if (step % 10 == 0 && world.rank() == 0)
      std::printf("step %d  loss %.3f\n", step, loss.item<double>());
  }
  if (world.size() == 1) return 0;

  const nn::SplitCheck check =
      nn::check_split([](const dist::Group& ranks) { return Block(ranks); },
                      [](Block& model, const nn::Portion& own) {
                        return backward(mean(square(model(own.batch[0]) - own.batch[1])));
                      },
                      {x, target}, world, {.splits_batch = false});
  if (world.rank() == 0) std::cout << check << '\n';
  return check.passed() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
