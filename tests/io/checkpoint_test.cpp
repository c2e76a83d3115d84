#include "dist/launch/launch.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

using Steps = std::vector<std::int64_t>;

io::Checkpoint at_step(std::int64_t step) {
  return {step, {{"model", {{"w", scalar(static_cast<double>(step))}}}}, R"({"mine":[1]})"};
}

}  // namespace

TEST_CASE("momentum survives a resume in a new process") {
  const Tensor w = variable(scalar(0));
  optim::SGD sgd({w}, {.lr = 0.1, .momentum = 0.9});
  if (const char* folder = std::getenv("WEFT_TEST_RESUME")) {
    const io::Checkpoint saved = *io::load_last_checkpoint(folder);
    assign(w, saved.parts.at("model").at("w"));
    sgd.load_state_dict(saved.parts.at("optimizer"));
    sgd.step(backward(1 * w));
    io::save_checkpoint(folder, {saved.step + 1, {{"model", {{"w", w}}}}});
    return;
  }
  const TemporaryFolder folder;
  sgd.step(backward(1 * w));
  io::save_checkpoint(folder.path(), {1, {{"model", {{"w", w}}}, {"optimizer", sgd.state_dict()}}});
  CHECK(dist::launch(
            {this_test_again({"WEFT_TEST_ATTEMPT=0", "WEFT_TEST_RESUME=" + folder.path()})}) == 0);
  CHECK(gap(io::load_checkpoint(folder.path(), 2).parts.at("model").at("w"), scalar(-0.29)) <
        1e-15);
}

TEST_CASE("the last few checkpoints are kept, and a corrupt one is skipped") {
  const TemporaryFolder folder;
  const auto last = [&] { return io::load_last_checkpoint(folder.path()); };
  CHECK_FALSE(last());
  for (const int step : {8, 9, 10, 11, 11}) io::save_checkpoint(folder.path(), at_step(step));
  CHECK(io::checkpoint_steps(folder.path()) == Steps{9, 10, 11});
  CHECK(last()->notes == R"({"mine":[1]})");

  std::string bytes = read_file(folder / "step-000000011/model.safetensors");
  bytes.back() ^= 1;
  write_file(folder / "step-000000011/model.safetensors", bytes);
  write_file(folder / "step-000000010/checkpoint.json", std::string(100, '['));
  CHECK(last()->parts.at("model").at("w").item<int>() == 9);
  std::filesystem::remove(folder / "step-000000009/model.safetensors");
  CHECK(error_of<InputError>(last) == has("step-000000009", "incomplete or damaged"));

  io::save_checkpoint(folder.path(), at_step(10), {.keep = 1});
  CHECK(io::checkpoint_steps(folder.path()) == Steps{10, 11});
  write_file(folder / "step-000000011/checkpoint.json", R"({"format_version": 2})");
  CHECK(error_of<InputError>(last) == has("version 2"));
  CHECK(error_of([&] {
          io::save_checkpoint(folder.path(), {12, {{"../up", {}}}});
        }) == has("'../up'"));
}

TEST_CASE("an event is the record that TensorBoard itself writes") {
  const TemporaryFolder folder;
  io::EventFile(folder.path()).add(300, {{"loss", 0.25}, {"lr", 1e-3}}, 1.5e9);
  const auto record = fixture("images").at("event").to_vector<std::uint8_t>();
  const std::string bytes = read_file(std::filesystem::directory_iterator(folder.path())->path());
  CHECK(bytes.ends_with(std::string(record.begin(), record.end())));
  CHECK(bytes == has("brain.Event:2"));
}

}  // namespace weft::test
