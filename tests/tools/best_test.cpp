// `weft train --keep-best`.
#include "tests/support/pictures.h"
#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

const std::string train_for_best = "weft train --data photos --batch 8 --no-baselines --out run ";

/// Checks which steps were scored, and that the first of the best among them was kept.
void check_best(const Workspace& here, const std::vector<int>& scored) {
  std::ifstream file(here / "run/metrics.jsonl");
  std::vector<int> steps;
  Json best{{"knn", -1}};
  for (std::string text; std::getline(file, text);) {
    const Json line = Json::parse(text);
    if (!line.contains("knn")) continue;
    steps.push_back(line["step"].get<int>());
    if (line["knn"] > best["knn"]) best = line;
  }
  CHECK(steps == scored);
  CHECK(here.summary("run")["best"]["step"] == best["step"]);
  CHECK(here.summary("run")["best"]["knn"] == best["knn"]);
  CHECK(io::load_safetensors_metadata(here / "run/best.safetensors").at("best_step") ==
        best["step"].dump());
}

}  // namespace

TEST_CASE("the best encoder outlives checkpoints and a resume, loads, and goes with its run") {
  const Workspace here;
  write_classes(here / "photos", 24, 8, 8);
  CHECK(here.succeeds(train_for_best + "--keep-best --hold-out 8 --steps 5 --checkpoint-every 1 "
                                       "--keep-checkpoints 1")
            .out == has("the best so far", "is no test score", "run/best.safetensors"));
  check_best(here, {2, 4, 5});
  CHECK(read_file(here / "run/report.html") == has("best.safetensors"));
  here.succeeds("weft train --resume --extend --steps 7 --out run");
  check_best(here, {2, 4, 5, 6, 7});

  const Json scores = Json::parse(
      here.succeeds("weft eval --weights run/best.safetensors --data photos --hold-out 8 --json")
          .out);
  CHECK(scores["scores"][0]["knn"] == here.summary("run")["best"]["knn"]);
  CHECK(scores["notes"].dump() == has("was selected by its kNN score"));
  CHECK(refusal(here, train_for_best + "--overwrite --init run/best.safetensors") ==
        has("best.safetensors"));
  here.succeeds(train_for_best + "--overwrite --steps 1 && test ! -e run/best.safetensors");
}

TEST_CASE("shards and fixed DiLoCo workers keep a best encoder") {
  const Workspace here;
  write_classes(here / "photos", 24, 8, 8);
  const std::string command =
      "weft run -n 2 " + train_for_best +
      "--keep-best --hold-out 8 --steps 3 --overwrite --no-eval --no-report --parallel ";
  for (const std::string parallel : {"shard", "diloco"}) {
    here.succeeds(command + parallel);
    check_best(here, {2, 3});
    here.succeeds("weft embed --weights run/best.safetensors --data photos --out rows.npy");
  }
}

TEST_CASE("--keep-best never selects on the test images, or replaces another program's file") {
  const Workspace here;
  for (const std::string split : {"train", "val", "test"})
    write_classes(here / "photos/" + split, 8, 8, 8);
  const std::string best = train_for_best + "--keep-best --steps 1 --no-report ";
  CHECK(refusal(here, best) == has("--hold-out", "--test-split val"));
  CHECK(refusal(here, best + "--test-split val --parallel diloco") == has("weft run -n"));
  CHECK(refusal(here, "mkdir -p run && echo mine > run/best.safetensors && " + best +
                          "--test-split val") == has("best.safetensors"));
  here.succeeds("rm run/best.safetensors && " + best + "--test-split val");
  check_best(here, {1});
}

}  // namespace weft::test
