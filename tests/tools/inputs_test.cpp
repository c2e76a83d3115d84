// Images reach the encoder as they were meant, in training and afterwards.
#include <fmt/format.h>

#include "tests/support/pictures.h"
#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

/// Eight files with 12-bit values in all/, of which 0.png is dark.
void write_deep_files(const Workspace& here) {
  here.succeeds("mkdir all");
  for (int i = 0; i < 8; ++i) {
    const Tensor values = scene(i, 16, 16).to(DType::i64) * (i == 0 ? 2 : 16);
    write_file(here / "all/" + std::to_string(i) + ".png", png16_bytes(values));
  }
}

}  // namespace

TEST_CASE("an encoder keeps the range of its training images, for darker ones too") {
  const Workspace here;
  write_deep_files(here);
  CHECK(here.succeeds("weft train --data all --steps 2 --out run").out == has("4095 as white"));
  here.succeeds(
      "mkdir dark && cp all/0.png dark && for d in all dark; do weft embed --weights run --data $d "
      "--out $d.npy; "
      "done");
  CHECK(gap(io::load_npy(here / "dark.npy"), slice(io::load_npy(here / "all.npy"), 0, 0, 1)) <
        1e-5);
  here.succeeds(
      "cp all/0.png dark/1.png && weft train --data dark --steps 1 --init run --no-report --out "
      "next");
  CHECK(here.summary("next")["settings"]["value_range"] == Json{0, 4095});
  here.succeeds("weft train --resume --extend --out run --steps 3");
  CHECK(refusal(here, "weft train --data all --value-range 5") == has("--value-range", "0,4095"));
}

TEST_CASE("DiLoCo's workers scale their images by the run's range") {
  const Workspace here;
  write_deep_files(here);
  const std::string train =
      "weft train --data all --steps 1 --no-report --dtype f64 --value-range 0,2000 --mean 0.5 "
      "--deviation 0.5 ";
  here.succeeds(train + "--out alone && " + train + "--parallel diloco --out workers");
  here.check_same_steps("alone", "workers", 1);
}

TEST_CASE("a run of weft 0.4.0 still sees its 16-bit files rounded to 8 bits") {
  const Workspace here;
  write_deep_files(here);
  here.succeeds("weft train --data all --steps 1 --no-report --out run");
  Json summary = here.summary("run");
  summary["settings"].erase("value_range");
  write_file(here / "run/summary.json", summary.dump());
  for (const std::string command :
       {"train --resume --extend --out run --steps 2",
        "train --resume --extend --out run --steps 3", "embed --weights run --data all --out a.npy",
        "train --init run --data all --steps 1 --no-report --out next"})
    CHECK(here.succeeds("weft " + command).out != has("as white"));
}

TEST_CASE("a label file and its columns stay a run's own, unless a flag replaces one") {
  const Workspace here;
  write_photos(here / "photos", 10);
  std::string rows = "file,kind,other,first,second\n";
  for (int i = 0; i < 8; ++i)
    rows += fmt::format("10{}.jpg,{},x,{},{}\n", i, i % 2,
                        i < 5   ? "train"
                        : i < 7 ? "test"
                                : "val",
                        i < 4 ? "train" : "test");
  write_file(here / "labels.csv", rows);
  CHECK(here.succeeds("weft train --data photos --labels labels.csv --label-column kind "
                      "--split-column first --size 8 --steps 1 --no-report --out run")
            .out == has("of 7 images", "2 have no label", "fitted to 5 images, and scored on 2"));
  const std::string eval = "cd data && weft eval ../run --no-baselines ";
  CHECK(here.succeeds(eval + "--test-split val").out ==
        has("2 classes", "5 images, and scored on 1"));
  CHECK(here.succeeds(eval + "--label-column other").out == has("1 class", "scored on 2"));
  CHECK(here.succeeds(eval + "--split-column second").out == has("4 images, and scored on 4"));
}

TEST_CASE("every band of an array reaches the encoder") {
  const Workspace here;
  const Tensor cube = rand({8, 12, 12, 5});
  io::save_npy(here / "cube.npy", cube);
  io::save_npy(here / "other.npy", cat({slice(cube, 3, 0, 4), 1 - slice(cube, 3, 4, 5)}, 3));
  here.succeeds("weft train --data cube.npy --steps 2 --out run");
  CHECK(here.summary("run")["images"]["mean"].size() == 5);
  here.succeeds(
      "for d in cube other; do weft embed --weights run --data $d.npy --out $d-rows.npy; done");
  CHECK(gap(io::load_npy(here / "cube-rows.npy"), io::load_npy(here / "other-rows.npy")) > 0.01);
  here.succeeds(
      "weft train --data cube.npy --model resnet18 --steps 1 --no-report --out deep && weft embed "
      "--weights deep --data other.npy --out deep.npy");
  write_photos(here / "photos", 2);
  CHECK(refusal(here, "weft embed --weights run --data photos --out x.npy") ==
        has("3 channels", "takes 5"));
}

TEST_CASE("timm's weights bring their model, size and normalisation from config.json") {
  const Workspace here;
  write_photos(here / "photos", 2);
  std::filesystem::create_directory(here / "hub");
  io::save_safetensors(here / "hub/model.safetensors", nn::resnet18({}).state_dict());
  write_file(here / "hub/config.json", R"({"architecture": "resnet18", "pretrained_cfg":
      {"input_size": [3, 40, 40], "mean": [0.5, 0.5, 0.5], "std": [0.25, 0.25, 0.25]}})");
  const std::string embed = "weft embed --weights hub --data photos --out rows.npy";
  CHECK(here.succeeds(embed).out == has("'resnet18' at 40 × 40, mean 0.5,0.5,0.5, std 0.25,"));
  CHECK(here.succeeds(embed + " --size 32").out == has("at 32 × 32, mean 0.5,"));
}

}  // namespace weft::test
