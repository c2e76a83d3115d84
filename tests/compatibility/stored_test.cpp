// Files of each format version, as a release wrote them, still open. make-stored made them.
#include <fmt/format.h>

#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

const std::string stored = WEFT_SOURCE_ROOT "/tests/compatibility/stored";

/// A copy of the stored runs, and of their images in data/.
struct StoredRuns : Workspace {
  StoredRuns() { succeeds("rm -r data && tar -xzf '" + stored + "/runs.tar.gz'"); }

  /// That the run gives the embeddings which the finished one gave when it was stored.
  void check_embeddings(const std::string& run) const {
    succeeds("weft embed --weights " + run + " --data data --out now.npy");
    CHECK(gap(io::load_npy(*this / "now.npy"), io::load_npy(*this / "finished.npy")) < 1e-4);
  }

  /// That the run goes on from its checkpoint, and ends as the unbroken one did.
  void check_resume(const std::string& run, const std::string& unbroken) const {
    REQUIRE(summary(run)["status"] == "stopped");
    const std::string before = read_file(*this / run + "/metrics.jsonl");
    succeeds("weft train --resume --out " + run);
    CHECK(summary(run)["status"] == "finished");
    // These lines have times in them, so a run that started anew would write others.
    CHECK(read_file(*this / run + "/metrics.jsonl").starts_with(before));
    check_same_steps(run, unbroken, 24, 1e-6);
    CHECK(gap(weights(run), weights(unbroken)) < 1e-6);
  }
};

void check_tensors(const NamedTensors& found, const std::map<std::string, Values>& recorded) {
  CHECK(found.size() == recorded.size());
  for (const auto& entry : recorded) {
    CAPTURE(entry.first);
    CHECK(gap(values(found.at(entry.first)), entry.second) < 1e-4);
  }
}

}  // namespace

TEST_CASE("a stored checkpoint has its tensors, and a model and an optimizer resume from it") {
  const io::Checkpoint saved = io::load_checkpoint(stored + "/checkpoint", 1);
  CHECK(saved.step == 1);
  CHECK(saved.notes == R"({"mine":[1]})");
  REQUIRE(saved.parts.size() == 3);

  CHECK(saved.parts.at("dtypes").size() == 6);
  for (const auto& entry : saved.parts.at("dtypes")) {
    CHECK(to_string(entry.second.dtype()) == entry.first);
    CHECK(entry.second.shape() == Shape{2, 2});
    CHECK(values(entry.second) ==
          (entry.first == "bool" ? Values{0, 1, 1, 1} : Values{0, 1, 2, 100}));
  }

  // One step of AdamW at rate 0.25, from the weights (1, 2; 3) with the gradients (10, -20; 1).
  check_tensors(saved.parts.at("model"), {{"0.weight", {0.75, 2.25}},
                                          {"0.bias", {2.75}},
                                          {"1.weight", {1}},
                                          {"1.bias", {0}},
                                          {"1.running_mean", {0}},
                                          {"1.running_var", {1}},
                                          {"1.num_batches_tracked", {0}}});
  check_tensors(saved.parts.at("optimizer"), {{"format_version", {1}},
                                              {"skipped_steps", {0}},
                                              {"kind", {'A', 'd', 'a', 'm', 'W'}},
                                              {"lr", {0.25}},
                                              {"steps", {1, 1, 0, 0}},
                                              {"0.state0", {1, -2}},
                                              {"0.state1", {0.1, 0.4}},
                                              {"1.state0", {0.1}},
                                              {"1.state1", {0.001}},
                                              {"2.state0", {0}},
                                              {"2.state1", {0}},
                                              {"3.state0", {0}},
                                              {"3.state1", {0}}});

  nn::Sequential model{nn::Linear(2, 1), nn::BatchNorm(1)};
  optim::AdamW optimizer(model.parameters(), {.weight_decay = 0});
  model.load_state_dict(saved.parts.at("model"));
  optimizer.load_state_dict(saved.parts.at("optimizer"));
  // With a gradient of zero, the weight moves only by what the optimizer remembers.
  optimizer.step(backward(sum(model[0](weft::zeros({1, 2})))));
  const double move = 0.25 * (0.9 / 1.9) / std::sqrt(0.999 / 1.999);
  CHECK(gap(values(model.state_dict().at("0.weight")), {0.75 - move, 2.25 + move}) < 1e-5);
}

TEST_CASE("a stored run gives its scores and embeddings, and so does one in the form of weft 0.3") {
  const StoredRuns here;
  for (const std::string run : {"finished", "old"}) {
    CAPTURE(run);
    const double knn = here.summary(run)["scores"]["trained"]["knn"];
    CHECK(here.succeeds("weft eval --no-baselines " + run).out ==
          has(fmt::format("{:.2f}", 100 * knn)));
    here.check_embeddings(run);
  }
}

TEST_CASE("a stored run that was stopped resumes in another folder, and ends as if uninterrupted") {
  const StoredRuns here;
  here.check_resume("stopped", "finished");
  here.check_embeddings("stopped");
}

TEST_CASE("a stored run of two DiLoCo workers resumes, and ends as if uninterrupted") {
  StoredRuns().check_resume("diloco-stopped", "diloco-finished");
}

TEST_CASE("a stored config file gives its settings") {
  const StoredRuns here;
  here.succeeds("weft train --config '" + stored + "/config.toml' --out run");
  const Json settings = here.summary("run")["settings"];
  const Json recorded = Json::parse(R"({"method": "simclr", "size": 8, "steps": 2, "batch": 4,
    "lr": 0.001, "weight_decay": 0.125, "keep_checkpoints": 1, "mean": [0.5, 0.25, 0.75],
    "evaluate": false, "report": false})");
  for (const auto& item : recorded.items()) CHECK(settings.at(item.key()) == item.value());
  CHECK(settings["options"]["temperature"] == 0.25);
  CHECK(settings["options"]["hidden"] == 4);
}

}  // namespace weft::test
