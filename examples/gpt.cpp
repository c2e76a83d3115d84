// Usage: gpt TEXT_FILE [STEPS]
// A small GPT that trains on the bytes of a text, on any number of ranks, and then generates more.
#include <weft/weft.h>

#include <fstream>
#include <iostream>

using namespace weft;

namespace {

constexpr std::int64_t symbols = 256;
constexpr std::int64_t context = 64;
constexpr std::int64_t width = 96;

class Gpt final : public nn::Module {
 public:
  Gpt() {
    for (int i = 0; i < 3; ++i) blocks_.add(nn::TransformerBlock(width, 4, {.causal = true}));
    head_.weight = tokens_.weight;                              // tied
    for (const auto& [name, parameter] : named_parameters()) {  // GPT-2's initialisation
      if (parameter.ndim() == 2) assign(parameter, 0.02 * randn(parameter.shape()));
      if (name.ends_with("bias")) assign(parameter, zeros_like(parameter));
    }
  }

  /// From [batch, length] to the logits of each next byte, [batch, length, symbols].
  Tensor forward(const Tensor& text) override {
    return head_(norm_(blocks_(tokens_(text) + places_(arange(text.shape()[1], text.device())))));
  }

 private:
  void declare(nn::Members& members) override {
    members.child("tokens", tokens_);
    members.child("places", places_);
    members.child("blocks", blocks_);
    members.child("norm", norm_);
    members.child("head", head_);
  }

  nn::Embedding tokens_{symbols, width};
  nn::Embedding places_{context, width};
  nn::Sequential blocks_;
  nn::LayerNorm norm_{width};
  nn::Linear head_{width, symbols, {.bias = false}};
};

}  // namespace

int main(int argc, char** argv) try {
  std::ifstream file(argc > 1 ? argv[1] : "", std::ios::binary);
  const std::vector<std::uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
  if (bytes.size() <= context)
    throw Error("give a readable text of more than 64 bytes: gpt TEXT_FILE [STEPS]");
  const std::int64_t steps = argc > 2 ? std::stoll(argv[2]) : 1000;
  const dist::Group world = dist::init();
  const Device device = world.device();
  const Tensor text = tensor(bytes).to(device).to(DType::i64);

  manual_seed(0);
  Gpt model;
  model.to(device);
  model.replicate(world);
  optim::AdamW optimizer(model.parameters(), {.beta2 = 0.95, .weight_decay = 0.1});
  const optim::WarmupCosine schedule{.lr = 3e-3, .steps = steps, .warmup_steps = steps / 10};
  for (std::int64_t step = 0; step < steps; ++step) {
    const Tensor starts = randint(0, text.size() - context, {16, 1}, device);
    const Tensor places = flatten(dist::distribute(starts, world) + arange(context, device));
    const Tensor logits = model(reshape(index_select(text, 0, places), {-1, context}));
    const Tensor loss =
        losses::cross_entropy(reshape(logits, {-1, symbols}), index_select(text, 0, places + 1));
    optimizer.set_lr(schedule(step));
    optimizer.step(optim::clip_by_norm(backward(loss), 1.0));
    if (world.rank() == 0 && (step % 100 == 0 || step + 1 == steps))
      std::cout << "step " << step << "  loss " << loss << std::endl;
  }

  world.leave();  // the rest needs no other rank
  if (world.rank() > 0) return 0;

  // The Gumbel-max trick: with this noise added, the largest logit is a sample from the softmax.
  const NoGrad no_grad;
  Tensor window = slice(text, 0, 0, context);
  for (int i = 0; i < 300; ++i) {
    const Tensor logits = select(select(model(unsqueeze(window, 0)), 0, 0), 0, -1);
    const Tensor next =
        argmax(logits / 0.7 - log(-log(rand({symbols}, like(logits)))), 0, {.keepdims = true});
    window = cat({slice(window, 0, 1, context), next});
    std::cout << static_cast<char>(next.item<int>());
  }
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << "gpt: " << error.what() << '\n';
  return 1;
}
