// `weft train` and `weft embed` on a user's own pictures.
#include "tests/support/pictures.h"
#include "tests/tools/browser.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

void write_flat(const std::string& folder, const std::vector<std::uint8_t>& colour, int count) {
  fs::create_directories(folder);
  for (int i = 0; i < count; ++i)
    datasets::save_png(folder + "/" + std::to_string(i) + ".png",
                       expand(weft::tensor(colour, {3, 1, 1}), {3, 16, 16 + i}));
}

/// What a model makes of one file's centre, by the library alone.
Tensor embedding_of(nn::Module& model, const std::string& file, std::int64_t size) {
  Tensor row;
  datasets::centre_crops(
      datasets::Images(std::vector{file}), {.size = size}, [&](const datasets::Crops& crops) {
        row = select(
            training::embed(model, crops.pixels, {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}), 0,
            0);
      });
  return row;
}

NamedTensors prefixed(const std::string& prefix, const NamedTensors& tensors,
                      NamedTensors into = {}) {
  for (const auto& [name, value] : tensors) into.add(prefix + name, value);
  return into;
}

}  // namespace

TEST_CASE("a class that the test folder lacks shifts no label") {
  const Workspace here;
  for (const std::string split : {"train", "test"}) {
    write_flat(here / "pets/" + split + "/a", {250, 0, 0}, 8);
    if (split == "train") write_flat(here / "pets/train/b", {0, 250, 0}, 8);
    write_flat(here / "pets/" + split + "/c", {0, 0, 250}, 8);
  }
  CHECK(here.succeeds("weft train --data pets --batch 8 --steps 2 --out run").out ==
        has("24 images", "16 × 16", "Test accuracy"));
  for (const char* key : {"trained", "pixels"})
    CHECK(here.summary("run")["scores"][key]["knn"] == 1);
  CHECK(io::load_safetensors_metadata(here / "run/encoder.safetensors").at("mean") ==
        "[0.485,0.456,0.406]");
  CHECK(here.succeeds("weft eval run --ranks 2").out == has("100.00"));
}

TEST_CASE("a corrupt image is named, skipped alike on any ranks, and has no embedding") {
  const Workspace here;
  write_photos(here / "photos", 20);
  fs::resize_file(here / "photos/107.jpg", fs::file_size(here / "photos/107.jpg") / 2);
  for (const std::string ranks : {"1", "2"}) {
    std::string command =
        "weft train --data photos --model small --size 16 --batch 5 --steps 8 --dtype f64 --ranks ";
    const Outcome outcome = here.succeeds(command.append(ranks).append(" --out ").append(ranks));
    CHECK(outcome.errors == "weft: skipping photos/107.jpg: it is cut off\n");
    CHECK(outcome.out == has("no labels, so evaluation is skipped"));
    CHECK(here.summary(ranks)["unreadable"] == Json{{"photos/107.jpg", "it is cut off"}});
  }
  here.check_same_steps("1", "2", 8);
  CHECK(refusal(here, "weft eval 1") == has("no labels"));

  CHECK(here.succeeds("weft embed --weights 2 --data photos --out out/rows.npy").errors ==
        has("107.jpg"));
  const Tensor rows = io::load_npy(here / "out/rows.npy");
  const std::string list = read_file(here / "out/rows.paths.txt");
  CHECK(list == here.succeeds("ls photos/* | grep -v 107").out);
  REQUIRE(rows.shape() == Shape{19, 256});
  nn::Sequential model = nn::small_encoder(3, 16);
  model.load_state_dict(here.encoder("2"));
  std::istringstream names(list);
  std::string name;
  for (int row = 0; std::getline(names, name); ++row)
    CHECK(gap(select(rows, 0, row), embedding_of(model, here / name, 16)) < 1e-5);
}

TEST_CASE("weights under a prefix are found, and others are refused by name") {
  const Workspace here;
  write_photos(here / "photos", 4);
  nn::ResNet model = nn::resnet18({.classes = 0});
  const NamedTensors weights = model.state_dict();
  const std::string embed = "weft embed --weights w --data photos --size 32 --out rows.npy ";
  io::save_safetensors(here / "w", prefixed("module.backbone.", weights,
                                            {{"module.backbone.fc.bias", zeros({9})},
                                             {"other.weight", zeros({2})}}));
  here.succeeds(embed + "--model resnet18");
  CHECK(gap(select(io::load_npy(here / "rows.npy"), 0, 2),
            embedding_of(model, here / "photos/102.jpg", 32)) < 1e-5);

  // At so low a rate the student and its teacher stay where they started.
  here.succeeds(
      "weft train --init w --model resnet18 --method byol --data photos --size 32 --batch 4 "
      "--steps 1 --lr 1e-12 --out run");
  const NamedTensors state = io::load_checkpoint(here / "run/checkpoints", 1).parts.at("method");
  for (const std::string owner : {"", "teacher."})
    CHECK(gap(state.at(owner + "encoder.0.conv1.weight"), weights.at("conv1.weight")) < 1e-6);

  CHECK(refusal(here, embed) == has("--model", "resnet50"));
  CHECK(refusal(here, embed + "--model resnet34") == has("missing", "layer1.2.conv1.weight"));
  CHECK(refusal(here, "weft train --data photos --batch 2 --init w") ==
        has("--model small", "0.weight"));
  CHECK(refusal(here, embed + "--model resnet18 --out photos") == has("--out", ".npy"));
  io::save_safetensors(here / "w", prefixed("", weights, {{"layer1.2.conv1.weight", zeros({1})}}));
  CHECK(refusal(here, embed + "--model resnet18") == has("unexpected", "layer1.2.conv1.weight"));
  io::save_safetensors(here / "w", prefixed("teacher.", weights, prefixed("student.", weights)));
  CHECK(refusal(here, embed + "--model resnet18") == has("'student.'", "'teacher.'"));
  write_file(here / "w", "PK\x03\x04 and a pickle");
  CHECK(refusal(here, embed + "--model resnet18") == has("torch.save", "save_file"));
}

TEST_CASE("a tiny data set takes real steps or is refused, and lowers k") {
  const Workspace here;
  write_photos(here / "five", 5);
  CHECK(refusal(here, "weft train --data five --batch 64") == has("--batch 64", "5 or less"));
  write_flat(here / "six/red", {250, 0, 0}, 3);
  write_flat(here / "six/blue", {0, 0, 250}, 3);
  CHECK(here.succeeds("weft train --data six --batch 6 --epochs 2 --out run").out ==
        has("k = 4", "2 of the labelled ones are scored"));
  CHECK(here.metric("run", "step") == Values{1, 2});
  CHECK(here.summary("run")["scores"]["trained"]["knn"] == 1);
  CHECK(refusal(here, "truncate -s 9 five/* && weft train --data five --batch 2") ==
        has("none of the images", "five/"));
}

TEST_CASE("an array is resized, normalised as asked, and embedded as it was trained") {
  const Workspace here;
  const Tensor images = datasets::load(here / "data").train.images;
  io::save_npy(here / "x.npy", images);
  here.succeeds(
      "weft train --data x.npy --size 16 --mean 0.5 --deviation 0.25 --model vit_mini --batch 8 "
      "--steps 1 --out run");
  CHECK(here.summary("run")["images"]["shape"] == Json{64, 1, 16, 16});
  CHECK(here.succeeds(
                "weft embed --weights run/encoder.safetensors --data data --size 24 --out a.npy")
            .out == has("mean 0.5, std 0.25", "84 rows of 128"));
  CHECK(refusal(here, "weft embed --weights run --data x.npy --out x.npy") ==
        has("x.npy is an input"));
  CHECK(refusal(here, "weft train --data x.npy --batch 8 --mean 0.5,0.5") ==
        has("--mean", "1 channels"));
}

TEST_CASE("a preview draws the views, and starts no run") {
  const Workspace here;
  write_photos(here / "photos", 3);
  here.succeeds("weft train --data photos --size 50 --preview --out run");
  CHECK(here.succeeds("ls run").out == "weft-preview.png\n");
  const Tensor sheet = datasets::read_image(here / "run/weft-preview.png");
  constexpr std::int64_t cell = 2 * 38 + 8;  // three quarters of the size, enlarged, and a margin
  REQUIRE(sheet.shape() == Shape{3, 3 * cell, 9 * cell});
  CHECK(levels_apart(slice(sheet, 2, cell, 2 * cell), slice(sheet, 2, 2 * cell, 3 * cell)) > 50);
}

TEST_CASE("vertical flips and quarter turns are flags and config keys, which a run stores") {
  const Workspace here;
  write_photos(here / "photos", 6);
  write_file(here / "aerial.toml", "vertical_flips = true\nquarter_turns = true\n");
  const auto preview = [&](const std::string& flags) {
    here.succeeds("weft train --data photos --size 16 --batch 4 --preview --out views " + flags);
    return read_file(here / "views/weft-preview.png");
  };
  const std::string both = preview("--vertical-flips --quarter-turns");
  CHECK((preview("--config aerial.toml") == both));
  CHECK((preview("--vertical-flips") != both));
  CHECK((preview("--quarter-turns") != both));
  here.succeeds(
      "weft train --data photos --size 16 --batch 4 --steps 1 --no-report --quarter-turns --out "
      "run");
  CHECK(here.summary("run")["settings"]["quarter_turns"] == true);
  CHECK(here.summary("run")["settings"]["vertical_flips"] == false);
}

TEST_CASE("in Chromium, offline, the report shows its pictures and charts, and names stay text" *
          needs_chromium()) {
  const Workspace here;
  const std::string name = "<img src=x onerror=alert(1)>\"'&amp;";
  write_photos(here / "pets/" + name, 6);
  write_photos(here / "pets/\xFF\n", 6, 20);
  write_file(here / "pets/" + name + "/<script>.jpg", "");
  here.succeeds(
      "weft train --data pets --size 16 --batch 4 --steps 12 --knn-every 6 --out run && mv "
      "run/report.html .");
  const Json seen = seen_in(here, "report.html", R"js(
      const line = page.querySelector("#curves polyline");
      return {
        sections: all("section").map((section) => section.id).join(" "),
        pictures: all("img").length,
        broken: all("img").filter((image) => !image.naturalWidth || !image.src.startsWith("data:")).length,
        active: all("script, link, [onerror], [href]").length,
        legend: all(".legend span").map((span) => span.textContent),
        skipped: page.querySelector("#unreadable td").textContent,
        knn: page.querySelector(".trained .number").textContent,
        losses: line.points.length, width: line.getBoundingClientRect().width,
        charts: all(".chart").length, dots: all("#map circle").length,
        overflows: page.documentElement.scrollWidth > 1200};)js");
  CHECK(seen["sections"] == "scores curves neighbours map views spectrum time unreadable settings");
  CHECK(seen["pictures"] > 80);
  CHECK(seen["broken"] == 0);
  CHECK(seen["active"] == 0);
  CHECK(seen["legend"] == Json{name, "\\xff\\x0a"});
  CHECK(seen["skipped"] == "pets/" + name + "/<script>.jpg");
  CHECK(std::abs(std::stod(seen["knn"].get<std::string>()) -
                 100 * here.summary("run")["scores"]["trained"]["knn"].get<double>()) < 0.006);
  CHECK(seen["losses"] == 12);
  CHECK(seen["width"] > 200);
  CHECK(seen["charts"] == 8);
  CHECK(seen["dots"] == 12);
  CHECK(seen["overflows"] == false);
}

}  // namespace weft::test
