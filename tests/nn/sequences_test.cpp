// Recurrent layers, and attention with a cache.
#include "tests/nn/layer_case.h"

namespace weft::test {
namespace {

Tensor joined(Tensors parts) {
  for (Tensor& part : parts) part = flatten(part);
  return cat(parts);
}

constexpr nn::RecurrentOptions deep{.layers = 2, .bidirectional = true};

/// The results of `step` for pieces of 2, 1, 2 and 1 tokens, as far as `x` goes.
Tensor in_pieces(const Tensor& x, const std::function<Tensor(const Tensor&)>& step) {
  Tensors results;
  for (std::int64_t begin = 0, size = 2; begin < x.shape()[1]; begin += size, size = 3 - size)
    results.push_back(step(slice(x, 1, begin, std::min(begin + size, x.shape()[1]))));
  return cat(results, 1);
}

/// A user's module, whose method returns a struct, and leaves tensors in its argument.
struct Prefix : nn::Cloneable<Prefix> {
  struct Result {
    Tensor output;
    Tensor parameter;
  };
  Result read(const Tensor& x, nn::KvCache& cache) {
    return call([&] {
      cache.append(unsqueeze(keys(x), 1), unsqueeze(x * scale, 1));
      return Result{head(x), scale};
    });
  }
  static Prefix blank() { return {}; }
  void declare(nn::Members& members) override {
    members.child("keys", keys);
    members.child("head", head);
    members.parameter("scale", scale);
  }

  nn::Linear keys{8, 3};
  nn::Linear head = nn::backward_barrier(nn::Linear(8, 2));
  Tensor scale = variable(weft::randn({8}));
};

}  // namespace

TEST_CASE("an LSTM follows PyTorch's: plain, deep with a state and lengths, and as a cell") {
  nn::LSTM plain = nn::LSTM(3, 2, {.bias = false}).clone();
  check_case("LSTM", plain, [&](const Tensors& in) { return flatten(plain(in[0])); });
  nn::LSTM lstm = nn::LSTM(3, 2, deep).clone();
  check_case("deep LSTM", lstm, [&](const Tensors& in) {
    const auto [y, last] = lstm.run(in[0], {in[1], in[2]}, weft::tensor<std::int64_t>({2, 4, 1}));
    return joined({y, last.hidden, last.cell});
  });
  nn::LSTMCell cell = nn::LSTMCell(3, 2).clone();
  check_case("LSTMCell", cell, [&](const Tensors& in) {
    const nn::LstmState last = cell.step(select(in[0], 1, 1), cell.step(select(in[0], 1, 0)));
    return joined({last.hidden, last.cell});
  });
}

TEST_CASE("a GRU follows PyTorch's: plain, deep with a state and lengths, and as a cell") {
  nn::GRU plain = nn::GRU(3, 2, {.bias = false}).clone();
  check_case("GRU", plain, [&](const Tensors& in) { return flatten(plain(in[0])); });
  nn::GRU gru = nn::GRU(3, 2, deep).clone();
  check_case("deep GRU", gru, [&](const Tensors& in) {
    const auto [y, last] = gru.run(in[0], in[1], tensor<std::int64_t>({2, 4, 1}));
    return joined({y, last});
  });
  nn::GRUCell cell = nn::GRUCell(3, 2).clone();
  check_case("GRUCell", cell, [&](const Tensors& in) {
    return flatten(cell.step(select(in[0], 1, 1), cell.step(select(in[0], 1, 0))));
  });
}

TEST_CASE("an LSTM goes on from its state, never reads the padding, and drops between layers") {
  manual_seed(0);
  nn::LSTM lstm = in_f64(nn::LSTM(3, 4, {.layers = 2, .dropout = 0.5}));
  const Tensor x = randn({2, 5, 3}, f64);
  CHECK(gap(lstm(x), lstm(x)) > 0.01);
  CHECK(all(not_equal(lstm(x), 0)).item<bool>());
  lstm.eval();
  nn::LstmState state;
  const Tensor y = in_pieces(x, [&](const Tensor& piece) {
    Tensor outputs;
    std::tie(outputs, state) = lstm.run(piece, state.detached());
    return outputs;
  });
  CHECK(gap(y, lstm(x)) < 1e-14);
  CHECK((state.cell.is_tracked() && !state.detached().cell.is_tracked()));

  const Tensor lengths = tensor<std::int64_t>({5, 0});
  const Tensor spoilt =
      pad(pad(slice(x, 0, 0, 1), 1, 0, 1, {.value = NAN}), 0, 0, 1, {.value = NAN});
  const auto [outputs, last] = lstm.run(spoilt, {}, lengths);
  CHECK(gap(slice(outputs, 1, 0, 5), y * reshape(lengths > 0, {2, 1, 1}).to(DType::f64)) < 1e-14);
  CHECK(values(select(last.cell, 1, 1)) == Values(8, 0));
  CHECK(gap(named(backward(sum(outputs)), lstm),
            named(backward(sum(lstm(slice(x, 0, 0, 1)))), lstm)) < 1e-14);
}

TEST_CASE(
    "an LSTM's kernels match its plain ops in f32, at sizes that fill and miss whole vectors") {
  manual_seed(0);
  for (const auto& [batch, width] :
       {std::pair<std::int64_t, std::int64_t>{37, 70}, {3, 16}, {0, 5}}) {
    nn::LSTM lstm = placed(nn::LSTM(6, width, deep));
    const Tensor x = variable(randn({batch, 5, 6}));
    const Tensor hidden = variable(transpose(randn({4, width, batch}), 1, 2));
    const Tensor cell = variable(randn({4, batch, width}));
    const auto results = [&](const Tensor& inputs) {
      const auto [y, last] = lstm.run(inputs, {hidden, cell}, remainder(arange(batch), 6));
      return joined({y, last.hidden, last.cell});
    };
    const Tensor expected = jvp(results, x, zeros_like(x)).value;  // forward mode runs the twin
    const Tensor seed = randn(expected.shape());
    const Gradients plain = vjp(expected, seed);
    const Tensor found = results(x);
    const Gradients fused = vjp(found, seed);
    CHECK(gap(found, expected) < 1e-5);
    CHECK(gap(named(fused, lstm), named(plain, lstm)) < 1e-5);
    for (const Tensor& input : {x, hidden, cell}) CHECK(gap(fused[input], plain[input]) < 1e-5);
    CHECK(gap(vjp(recompute(results, x), seed)[x], plain[x]) < 1e-5);
    const NoGrad inference;
    CHECK(gap(results(x), expected) < 1e-5);
  }
}

TEST_CASE("recurrent layers start within PyTorch's bound, and have second derivatives") {
  manual_seed(0);
  for (const Tensor& weight : nn::LSTM(3, 100, deep).parameters())
    CHECK(std::abs(max(abs(weight)).item<double>() - 0.098) < 0.002);

  nn::Sequential both = in_f64(nn::Sequential{nn::LSTM(2, 2), nn::GRU(2, 2)});
  const Tensor start = randn({1, 3, 2}, f64);
  const Tensor direction = randn({1, 3, 2}, f64);
  const auto along = [&](const Tensor& x) {
    return sum(vjp(sum(both(x)), ones({}, f64), {.differentiable = true})[x] * direction);
  };
  const Tensor x = variable(start);
  const Tensor difference =
      along(variable(start + 1e-5 * direction)) - along(variable(start - 1e-5 * direction));
  CHECK(gap(sum(backward(along(x))[x] * direction), difference / 2e-5) < 1e-7);
}

TEST_CASE("recurrent layers refuse sizes, states and lengths that do not fit") {
  nn::LSTM lstm = placed(nn::LSTM(3, 2, deep));
  const Tensor x = ones({2, 4, 3});
  CHECK(error_of([] { nn::GRU(3, 0); }) == has("GRU", "positive", "0"));
  CHECK(error_of([] { nn::GRU(3, 2, {.layers = 0}); }) == has("at least one layer"));
  CHECK(error_of([] { nn::LSTM(3, 2, {.dropout = 2}); }) == has("LSTM", "dropout", "2"));
  CHECK(error_of([&] { lstm(ones({4, 3})); }) == has("[batch, time, 3]", "[4, 3]"));
  CHECK(error_of([&] { lstm(ones({2, 0, 3})); }) == has("at least one step"));
  CHECK(error_of([&] { lstm.run(x, {.cell = ones({2, 2})}); }) == has("[4, 2, 2]", "got [2, 2]"));
  CHECK(error_of([&] { lstm.run(x, {}, ones({2})); }) == has("lengths", "i64 [2]", "f32"));
  for (const std::int64_t length : {-1, 5}) {
    CHECK(error_of([&] {
            values(lstm.run(x, {}, tensor<std::int64_t>({1, length})).first);
          }) == has("a length must be from 0"));
  }
  CHECK(error_of([&] { placed(nn::GRUCell(3, 2)).step(x); }) == has("GRUCell", "[batch, 3]"));
  CHECK(error_of([&] {
          placed(nn::GRUCell(3, 2)).step(ones({2, 3}), ones({1, 2}));
        }) == has("[batch, hidden]", "[2, 2]", "[1, 2]"));
}

TEST_CASE("grouped queries and rotary positions follow PyTorch's, whole and with a cache") {
  nn::MultiheadAttention layer =
      nn::MultiheadAttention(16, 4,
                             {.causal = true, .kv_heads = 2, .rotary = true, .rotary_base = 50})
          .clone();
  check_case("grouped", layer, [&](const Tensors& in) { return layer(in[0]); });
  check_case("grouped", layer, [&](const Tensors& in) { return layer.attend(in[0], in[0]); });
  nn::KvCache cache;
  check_case("grouped", layer, [&](const Tensors& in) {
    return in_pieces(in[0], [&](const Tensor& piece) { return layer.decode(piece, cache); });
  });
  CHECK(cache.keys.shape() == Shape{2, 2, 4, 4});
}

TEST_CASE("a block that decodes in pieces gives the whole pass, and a cache's copy stays apart") {
  manual_seed(0);
  const Tensor x = randn({2, 6, 8}, f64);
  for (const nn::TransformerBlockOptions& options :
       {nn::TransformerBlockOptions{.causal = true},
        {.causal = true, .kv_heads = 1, .rotary = true, .rotary_interleaved = true}}) {
    nn::TransformerBlock block = in_f64(nn::TransformerBlock(8, 2, options));
    nn::KvCache cache;
    CHECK(gap(in_pieces(x, [&](const Tensor& piece) { return block.decode(piece, cache); }),
              block(x)) < 1e-14);
    nn::KvCache other = cache;
    block.decode(x, other);
    CHECK((cache.length() == 6 && other.length() == 12));
    CHECK(cache.values.shape()[1] == (options.rotary ? 1 : 2));
  }

  const Tensor heads = unsqueeze(x, 1);
  nn::KvCache cache;
  const Tensor y = in_pieces(x, [&](const Tensor& piece) {
    const Tensor q = unsqueeze(piece, 1);
    const std::int64_t seen = cache.length();
    cache.append(q, 2 * q);
    return squeeze(attention(q, cache.keys, cache.values, {.causal = true, .causal_offset = seen}),
                   1);
  });
  CHECK(gap(unsqueeze(y, 1), attention(heads, heads, 2 * heads, {.causal = true})) < 1e-14);
}

TEST_CASE("attention weights are dropped only in training") {
  manual_seed(0);
  const Tensor x = randn({2, 3, 4}, f64);
  nn::TransformerBlock plain = in_f64(nn::TransformerBlock(4, 2));
  nn::TransformerBlock block = in_f64(nn::TransformerBlock(4, 2, {.attention_dropout = 1}));
  block.load_state_dict(plain.state_dict());
  CHECK(gap(block.attn(x), broadcast_to(block.attn.proj.bias, x.shape())) == 0);
  block.eval();
  CHECK(gap(block(x), plain(x)) == 0);
}

TEST_CASE("a decoder block follows PyTorch's with both masks, whole and with a cache") {
  nn::TransformerDecoderBlock block = nn::TransformerDecoderBlock(4, 2, {.mlp_ratio = 2}).clone();
  const Tensor tokens =
      tensor<bool>({true, false, true, true, true, true, true, false}, {2, 1, 1, 4});
  const Tensor memory = tensor<bool>({true, true, false, false, true, true}, {2, 1, 1, 3});
  check_case("decoder", block, [&](const Tensors& in) {
    return block.attend(in[0], in[1], {tokens, memory});
  });
  check_case("decoder", block, [&](const Tensors& in) {
    nn::DecoderCache cache = block.start(in[1]);
    return in_pieces(in[0], [&](const Tensor& piece) {
      const std::int64_t keys = cache.tokens.length() + piece.shape()[1];
      return block.decode(piece, cache, {slice(tokens, 3, 0, keys), memory});
    });
  });

  nn::TransformerDecoderBlock dropping = placed(nn::TransformerDecoderBlock(4, 2, {.dropout = 1}));
  const Tensor x = randn({1, 2, 4});
  CHECK(gap(dropping.attend(x, x), x) == 0);
  dropping.eval();
  CHECK(gap(dropping.attend(x, x), x) > 0.01);
}

TEST_CASE("attention refuses what does not fit, and an error leaves the cache as it was") {
  CHECK(error_of([] { nn::MultiheadAttention(8, 4, {.kv_heads = 3}); }) ==
        has("kv_heads", "4", "3"));
  CHECK(error_of([] { nn::MultiheadAttention(6, 2, {.rotary = true}); }) == has("even width", "3"));
  CHECK(error_of([] { nn::TransformerBlock(4, 2, {.attention_dropout = -1}); }) ==
        has("dropout", "-1"));
  const Tensor x = ones({2, 3, 4});
  nn::KvCache cache;
  nn::TransformerBlock encoder = placed(nn::TransformerBlock(4, 2));
  CHECK(error_of([&] { encoder.decode(x, cache); }) == has(".causal = true", "mask"));
  CHECK(error_of([&] { encoder.decode(x, cache, ones({1, 3}) > 0); }) == has("a row for each"));
  CHECK(error_of([&] { encoder.attn.attend_to(x, cache); }) == has("keys_and_values"));
  CHECK(gap(encoder.decode(x, cache, eye(3) > 0), encoder.with_mask(x, eye(3) > 0)) < 1e-6);
  CHECK(error_of([&] { encoder.decode(x, cache, eye(3) > 0); }) == has("attention", "[3, 3]"));
  CHECK(error_of([&] {
          encoder.decode(ones({1, 1, 4}), cache, eye(1) > 0);
        }) == has("KvCache", "[2, 2, 3, 2]", "[1, 2, 1, 2]"));
  CHECK(error_of([&] { cache.append(x, x); }) == has("KvCache", "[batch, heads, tokens, width]"));
  CHECK(error_of([&] { cache.append(cache.keys, ones({2, 2, 3, 5})); }) == has("[2, 2, 3, 5]"));
  CHECK(cache.length() == 3);

  nn::TransformerDecoderBlock decoder = placed(nn::TransformerDecoderBlock(4, 2));
  nn::DecoderCache both;
  CHECK(error_of([&] { decoder.decode(x, both); }) == has("start(memory)"));
  CHECK(error_of([&] { decoder.attend(x, {}); }) == has("needs a memory"));
  both = decoder.start(x);
  CHECK(error_of([&] { decoder.decode(x, both, {.memory = eye(2) > 0}); }) == has("[2, 2]"));
  CHECK(both.tokens.length() == 0);
}

TEST_CASE("under autocast, recurrent states stay in f32 and a cache is in bf16") {
  if (!has_bf16()) return;
  manual_seed(0);
  const Tensor x = randn({2, 6, 8});
  nn::Sequential recurrent = placed(nn::Sequential{nn::LSTM(8, 8), nn::GRU(8, 8, deep)});
  nn::TransformerBlock block =
      placed(nn::TransformerBlock(8, 2, {.causal = true, .kv_heads = 1, .rotary = true}));
  const Tensors exact{recurrent(x), block(x)};
  const MixedPrecision autocast;
  const Tensor y = recurrent(x);
  CHECK(y.dtype() == DType::f32);
  CHECK(gap(y, exact[0]) < 0.02);
  CHECK(gap(named(backward(sum(y)), recurrent), named(backward(sum(exact[0])), recurrent)) < 0.02);
  nn::KvCache cache;
  CHECK(gap(in_pieces(x, [&](const Tensor& piece) { return block.decode(piece, cache); }),
            exact[1]) < 0.02);
  CHECK((cache.keys.dtype() == DType::bf16 && cache.values.dtype() == DType::bf16));
}

TEST_CASE("recurrent layers give one process's result and dropout on any ranks") {
  on_ranks({2, 3}, [](const dist::Group& world) {
    manual_seed(1);
    // Of three ranks, one has no rows.
    const std::int64_t rows = world.size() == 2 ? 3 : 2;
    const Tensors inputs{randn({rows, 4, 3}, f64), arange(rows) + 2, randn({rows, 4, 2}, f64)};
    const nn::RecurrentOptions options{.layers = 2, .dropout = 0.3, .bidirectional = true};
    check_on(world, in_f64(nn::LSTM(3, 2, options)), inputs, [](auto& lstm, const Tensors& in) {
      const auto [y, state] = lstm.run(in[0], {}, in[1]);
      return Tensors{y, lstm.run(in[0], state).second.cell};
    });
    check_on(world, in_f64(nn::GRU(3, 2, options)), inputs, [&](auto& gru, const Tensors& in) {
      const auto [y, state] = gru.run(in[0], transpose(in[2], 0, 1), inputs[1]);
      return Tensors{y, state, gru(in[0])};
    });
    check_on(world, in_f64(nn::LSTMCell(3, 2)), inputs, [](auto& cell, const Tensors& in) {
      return Tensors{cell.step(select(in[0], 1, 1), cell.step(select(in[0], 1, 0))).cell};
    });
  });
}

TEST_CASE("on any ranks, gradients flow through caches and through results that are structs") {
  on_ranks({2, 3}, [](const dist::Group& world) {
    manual_seed(1);
    const std::int64_t rows = world.size() == 2 ? 3 : 2;
    const Tensors inputs{randn({rows, 5, 8}, f64), randn({rows, 3, 8}, f64)};
    const nn::TransformerBlock block = in_f64(nn::TransformerBlock(
        8, 4, {.causal = true, .kv_heads = 2, .rotary = true, .attention_dropout = 0.3}));
    check_on(world, block, inputs, [](auto& layer, const Tensors& in) {
      nn::KvCache cache;
      layer.decode(in[1], cache);  // which reaches the loss only through the cache
      return Tensors{in_pieces(in[0], [&](const Tensor& x) { return layer.decode(x, cache); }),
                     layer(in[0])};
    });
    const nn::TransformerDecoderBlock decoder =
        in_f64(nn::TransformerDecoderBlock(8, 2, {.dropout = 0.2, .kv_heads = 1}));
    check_on(world, decoder, inputs, [](auto& layer, const Tensors& in) {
      nn::DecoderCache cache = layer.start(in[1]);
      return Tensors{in_pieces(in[0], [&](const Tensor& x) { return layer.decode(x, cache); }),
                     layer.attend(in[0], in[1])};
    });
    check_on(world, in_f64(Prefix()), inputs, [](auto& layer, const Tensors& in) {
      nn::KvCache cache;
      layer.read(in[1], cache);
      const Prefix::Result result = layer.read(in[0], cache);
      return Tensors{result.output, result.parameter * in[0], cache.keys, cache.values};
    });
  });
}

}  // namespace weft::test
