// The commands on published models, and on runs that start from them.
#include "tests/support/published.h"

#include "tests/support/pictures.h"
#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

const std::string train_on_photos = "weft train --data photos --batch 4 --steps 2 --no-report ";

}  // namespace

TEST_CASE("weft embed uses a model's own preprocessing, on any number of ranks") {
  const Workspace here;
  const PublishedModel model("registers");
  write_photos(here / "photos", 1);
  write_file(here / "photos/0.jpg", "");
  datasets::save_png(here / "photos/photo.png", model.photo);
  const std::string embed = "weft embed --data photos --weights " + model.path();
  CHECK(here.succeeds(embed + " --out one.npy").out == has("at 16 × 16", "bicubic", "0.842"));
  const Tensor rows = io::load_npy(here / "one.npy");
  CHECK(gap(slice(rows, 0, 1, 2), model.expected.at("features")) < 0.01);

  const Outcome outcome = here.succeeds(embed + " --out four.npy --ranks 4");
  CHECK(outcome.out == has("2 rows", "skipped 1 image"));
  CHECK(outcome.errors == has("photos/0.jpg"));
  CHECK(gap(io::load_npy(here / "four.npy"), rows) < 1e-5);
  CHECK(read_file(here / "four.paths.txt") == "photos/100.jpg\nphotos/photo.png\n");

  here.succeeds(embed + " --out whole.npy --crop-fraction 1");
  CHECK(gap(io::load_npy(here / "whole.npy"), rows) > 0.01);
  CHECK(refusal(here, embed + " --out a.npy --crop-fraction 2 --ranks 2") ==
        has("--crop-fraction"));
}

TEST_CASE("a run keeps the architecture and the preprocessing of the weights that it starts from") {
  for (const std::string name : {"registers", "vit", "timm resnet"}) {
    CAPTURE(name);
    const Workspace here;
    write_classes(here / "photos", 10, 20, 30);
    const std::string embed = "weft embed --data photos --out rows.npy --weights ";
    here.succeeds("cp -r " + PublishedModel(name).path() + " hub && " + embed + "hub");
    const Tensor rows = io::load_npy(here / "rows.npy");
    here.succeeds(train_on_photos +
                  "--init hub --set encoder_lr=0 --no-baselines --out run && rm -r hub");
    here.succeeds("weft train --resume --extend --steps 3 --no-eval --out run");
    for (const char* weights : {"run", "run/checkpoints/step-000000003"}) {
      here.succeeds(embed + weights);
      CHECK(gap(io::load_npy(here / "rows.npy"), rows) == 0);
    }
  }
}

TEST_CASE("--model builds DINOv2, and a run has a config.json for timm unless the name is taken") {
  const Workspace here;
  write_photos(here / "photos", 4);
  const std::string dinov2 =
      train_on_photos + "--model dinov2_small --set vit_depth=1 --size 28 --overwrite ";
  here.succeeds(dinov2 + "--out run");
  CHECK(here.encoder("run").at("blocks.0.ls1.gamma").shape() == Shape{384});
  const Json config = Json::parse(read_file(here / "run/config.json"));
  CHECK(config["architecture"] == "vit_small_patch14_dinov2");
  CHECK(config["model_args"]["depth"] == 1);
  CHECK(config["pretrained_cfg"]["input_size"] == Json{3, 28, 28});

  here.succeeds(train_on_photos + "--size 8 --overwrite --out run && test ! -e run/config.json");
  CHECK(here.succeeds("echo mine > run/config.json && " + dinov2 + "--out run").errors ==
        has("config.json is not weft's"));
  CHECK(read_file(here / "run/config.json") == "mine\n");
}

}  // namespace weft::test
