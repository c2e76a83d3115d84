// The settings that `weft train` chooses for photographs, and those that it takes from a config.
#include "tests/support/pictures.h"
#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

const std::string quick = "weft train --no-eval --no-report --overwrite --out run ";

Json settings_after(const Workspace& here, const std::string& flags) {
  here.succeeds(quick + flags);
  return here.summary("run")["settings"];
}

}  // namespace

TEST_CASE("a few photographs get their own defaults, and the same flags resume the run") {
  const Workspace here;
  write_classes(here / "photos", 4, 8, 8);
  const std::string train = "weft train --data photos --no-eval --no-report --resume --out run";
  CHECK(here.succeeds(train).out ==
        has("weft chose --method simclr --model convnet --epochs 200 --optimizer muon"));
  CHECK(here.summary("run")["steps_done"] == 200);
  CHECK(here.succeeds(train).out == has("finished already"));
}

TEST_CASE("given settings win over those for photographs, and grey images get none") {
  const Workspace here;
  write_classes(here / "photos", 4, 130, 140);
  const std::string photos = "--data photos --steps 1 ";
  CHECK(settings_after(here, photos)["size"] == 96);

  write_file(here / "my.toml", "model = 'small'\nlr = 0.001\n[set]\ntemperature = 0.4\n");
  const Json given = settings_after(here, photos + "--config my.toml --size 8 --batch 2");
  CHECK(given["method"] == "simclr");
  CHECK(given["model"] == "small");
  CHECK(given["size"] == 8);
  CHECK(given["batch"] == 2);
  CHECK(given["lr"] == 0.001);
  CHECK(given["optimizer"] == "adamw");
  CHECK(given["options"]["temperature"] == 0.4);
  here.succeeds("mv run small");
  const Json tuned = settings_after(here, photos + "--init small");
  CHECK(tuned["model"] == "small");
  CHECK(tuned["size"] == 8);

  const Json other = settings_after(here, photos + "--method barlow --size 8");
  CHECK(other["model"] == "convnet");
  CHECK(other["options"]["view_scale"] == 0.75);
  CHECK(!other["options"].contains("temperature"));
  CHECK(settings_after(here, photos + "--size 8 --model resnet18 --optimizer muon")["lr"] == 0.02);
  CHECK(settings_after(here, photos + "--size 8 --lr 0.001")["optimizer"] == "adamw");
  const Json grey = settings_after(here, "--data data --steps 1");
  CHECK(grey["method"] == "barlow");
  CHECK(grey["model"] == "small");
}

TEST_CASE("a config with needs_data is refused without data, unless the run has its own") {
  const Workspace here;
  write_file(here / "my.toml", "needs_data = true\nsteps = 1\n");
  for (const std::string flags : {"", " --resume --out run"})
    CHECK(refusal(here, "weft train --config my.toml" + flags) == has("my.toml", "--data"));
  here.succeeds(quick + "--config my.toml --data data");
  CHECK(here.succeeds("weft train --config my.toml --resume --out run").out ==
        has("finished already"));
  write_file(here / "my.toml", "needs_data = 'yes'\n");
  CHECK(refusal(here, "weft train --config my.toml") == has("needs_data", "true or false"));
}

TEST_CASE("another model or optimizer drops a config's options for its own, but no typed one") {
  const Workspace here;
  write_file(here / "my.toml",
             "model = 'vit_mini'\noptimizer = 'lars'\n[set]\npatch = 4\ntrust = 0.02\nwidth = 8\n");
  const std::string train = quick + "--config my.toml --data data --steps 1 --model small ";
  CHECK(here.succeeds(train + "--optimizer sgd").out ==
        has("--model small, and are left out: patch.", "sgd, and are left out: trust."));
  CHECK(here.summary("run")["settings"]["options"]["width"] == 8);
  CHECK(refusal(here, train + "--set patch=4") == has("--set patch is unknown"));
}

TEST_CASE("a run's options set its kNN, and its scores go to TensorBoard") {
  const Workspace here;
  write_classes(here / "photos", 30, 8, 8);
  CHECK(here.succeeds("weft train --data photos --steps 1 --knn-every 1 --no-report --out run "
                      "--set knn_neighbours=200 --set knn_temperature=0.1")
            .out == has("kNN uses k = 24"));
  CHECK(here.metric("run", "knn") ==
        Values{here.summary("run")["scores"]["trained"]["knn"].get<double>()});
  CHECK(here.succeeds("weft eval run --no-baselines").out == has("kNN uses k = 24"));
  here.succeeds("grep -qa scores/trained/linear run/events* && grep -qa scores/pixels run/events*");
}

TEST_CASE("I-JEPA's encoder, which has no class token, embeds at another size") {
  const Workspace here;
  here.succeeds(quick + "--data data --method ijepa --size 16 --steps 1");
  CHECK(here.summary("run")["settings"]["options"]["patch"] == 2);
  here.succeeds("weft embed --data data --weights run --size 12 --out a.npy");
  CHECK(io::load_npy(here / "a.npy").shape()[1] == 128);
}

TEST_CASE("with save_teacher, a checkpoint supplies the teacher's encoder") {
  const Workspace here;
  here.succeeds(quick + "--data data --method byol --norm group --steps 2 --set save_teacher=1");
  const std::string embed = "weft embed --data data --weights run";
  here.succeeds(embed + " --out a.npy && " + embed + "/checkpoints/step-000000002 --out b.npy");
  CHECK(gap(io::load_npy(here / "a.npy"), io::load_npy(here / "b.npy")) < 1e-6);
}

}  // namespace weft::test
