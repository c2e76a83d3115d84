#include "tests/tools/command.h"

namespace weft::test {
namespace {

std::int64_t lines_in(const std::string& text) { return std::ranges::count(text, '\n'); }

nn::Sequential blocks() {
  nn::Sequential model;
  for (int i = 0; i < 2; ++i)
    nn::backward_barrier(model.add(nn::Sequential{nn::Linear(4, 4), nn::BatchNorm(4), nn::ReLU()}));
  return model;
}

}  // namespace

TEST_CASE("a table has each record's op, shape, value, saved bytes and line") {
  inspect::Recorder recorder;
  const Tensor x = variable(tensor<double>({0, 0, 0}));
  recorder.name(x, "x");
  const int line = __LINE__ + 1;
  const Tensor loss = sum(exp(x));
  const std::string table = recorder.finish().table();
  const std::string row =
      table.substr(table.find("exp(x)"), table.find("#3") - table.find("exp(x)"));
  CHECK(row == has("f64 [3]"));
  CHECK(row == has("[1, 1, 1]"));
  CHECK(row == has("24 B"));
  CHECK(row == has("recorder_test.cpp:" + std::to_string(line)));
  CHECK(lines_in(table) == 4);
  CHECK(inspect::tape_of(loss).table() == has("sum(#2)"));
}

TEST_CASE("a recorder changes no gradient, and keeps no tensor alive") {
  nn::Sequential model = blocks();
  const Tensor x = randn({5, 4});
  const Tensor weight = model.parameters().front();
  const auto gradient = [&] { return values(backward(sum(square(recompute(model, x))))[weight]); };
  const Values plain = gradient();
  const std::int64_t before = memory_use(x.device()).in_use;
  inspect::Recorder recorder;
  CHECK(gradient() == plain);
  CHECK(memory_use(x.device()).in_use == before);
  CHECK(recorder.finish().steps() == has("again"));
}

TEST_CASE("modules fold to a depth, and barriers are marked") {
  nn::Sequential model = blocks();
  inspect::Recorder recorder;
  backward(sum(model(randn({5, 4}))));
  const inspect::Tape tape = recorder.finish();
  CHECK(lines_in(tape.table({.depth = 0})) == 3);
  CHECK(lines_in(tape.table({.depth = 1})) == 4);
  CHECK(tape.table({.depth = 1}) == has("backward barrier"));
  CHECK(tape.table() == has("1.0.weight = variable"));
  CHECK(error_of([&] { tape.table({.depth = -1}); }) == has("0 or more"));
}

TEST_CASE("every rank gets the tapes of all ranks, with their collectives, gathers and buckets") {
  on_ranks({2}, [](const dist::Group& world) {
    nn::Sequential model = blocks();
    model.shard(world);
    inspect::Recorder recorder(world);
    backward(mean(model(randn({2 + world.rank(), 4}))));
    const inspect::Tape tape = recorder.finish();
    CHECK(tape.table() == has("f32 [2, 4]"));
    CHECK(tape.table() == has("f32 [3, 4]"));
    CHECK(tape.table() == has("collective"));
    CHECK(tape.table() == has("sharded"));
    CHECK(tape.steps() == has("bucket"));
    CHECK(tape.steps() == has("gather"));
  });
}

TEST_CASE("a tape shows global tensors, and each implicit gather with its line") {
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor x = variable(dist::distribute(ones({3, 2}), world));
    inspect::Recorder recorder(world);
    recorder.name(x, "x");
    const auto line = [](int number) { return "recorder_test.cpp:" + std::to_string(number); };
    const int first = __LINE__ + 1;
    const Tensor sums = cumsum(x, 0);
    const Tensor untracked = flip(detach(x), 0);
    backward(sum(sums * untracked));
    const inspect::Tape tape = recorder.finish();
    CHECK(tape.table() == has("x = variable", "f32 [2, 2] of global [3, 2]",
                              "f32 [1, 2] of global [3, 2]", "collective, implicit"));
    CHECK(tape.table() == has("implicit gather(x)", "gather of f32 [3, 2] at " + line(first),
                              "gather of f32 [3, 2] at " + line(first + 1)));
    CHECK(tape.graphviz() == has("of global [3, 2]"));
    CHECK(inspect::tape_of(2 * x).table() == has("of global [3, 2]"));
  });
}

TEST_CASE("Graphviz reads a graph whatever its names, and shows them as text") {
  inspect::Recorder recorder;
  const Tensor x = variable(ones({2}));
  recorder.name(x, "<b>\"a\" & \\N\n\xff");
  backward(sum(blocks()(broadcast_to(cat({x, x}), {3, 4}))));
  const TemporaryFolder here;
  const inspect::Tape tape = recorder.finish();
  tape.save(here / "tape.dot");
  const Outcome drawn = shell(here, "dot -Tsvg tape.dot");
  CHECK(drawn.status == 0);
  CHECK(drawn.errors.empty());
  CHECK(drawn.out == has("&lt;b&gt;&quot;a&quot; &amp; \\N"));
  CHECK(drawn.out == has("barrier"));
  CHECK(error_of([&] { tape.save(here / "tape.png"); }) == has(".html"));
}

TEST_CASE("a recorder refuses what it cannot do") {
  inspect::Recorder recorder;
  CHECK(error_of([&] { recorder.name(ones({1}), "c"); }) == has("'c' is not on the tape"));
  CHECK(error_of([] { const inspect::Recorder second; }) == has("Recorder"));
  recorder.finish();
  CHECK(error_of([&] { recorder.finish(); }) == has("finished"));
}

}  // namespace weft::test
