// `weft eval` on any weights, and `weft similar`.
#include <fmt/format.h>

#include "tests/support/pictures.h"
#include "tests/tools/browser.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

const std::string train_one_step = "weft train --steps 1 --no-eval --no-report ";
const std::string awkward = "=1,\"<img src=x onerror=alert(1)>";

void save_flat(const std::string& path, const std::vector<std::uint8_t>& colour) {
  fs::create_directories(fs::path(path).parent_path());
  datasets::save_png(path, broadcast_to(weft::tensor(colour, {3, 1, 1}), {3, 8, 8}));
}

/// Red and blue images, with a run on them. One of the blue test images is labelled as red.
struct Colours : Workspace {
  Colours() {
    for (std::uint8_t i = 0; i < 13; ++i) {
      const std::string split = i < 10 ? "colours/train/" : "colours/test/";
      save_flat(*this / fmt::format("{}{}/{}.png", split, awkward, i), {250, i, 0});
      save_flat(*this / fmt::format("{}blue/{}.png", split, i), {0, i, 250});
    }
    save_flat(*this / fmt::format("colours/test/{}/wrong.png", awkward), {0, 0, 250});
    succeeds(train_one_step + "--data colours --model small --size 8 --out run");
  }
};

/// Twelve different pictures, and an identical and a shrunken copy of the first.
struct Album : Workspace {
  Album() {
    manual_seed(0);
    fs::create_directory(*this / "album");
    for (int i = 0; i < 12; ++i) {
      const Tensor picture =
          255 * (0.6 * rand({1, 3, 1, 1}) + 0.4 * resize(rand({1, 3, 3, 3}), 64));
      const auto save = [&](const std::string& name, const Tensor& pixels) {
        write_file(*this / "album/" + name, jpeg_bytes(squeeze(pixels, 0).to(DType::u8)));
      };
      save(fmt::format("{:02}.jpg", i), picture);
      if (i > 0) continue;
      save(awkward + ".jpg", picture);
      save("small.jpg", resize(picture, 40));
    }
    succeeds(train_one_step + "--data album --method barlow --model small --size 16 --out run");
  }
};

}  // namespace

TEST_CASE("any weights get per-class scores, as JSON alone on standard output") {
  const Colours here;
  const std::string eval = "weft eval --weights run/encoder.safetensors --data colours ";
  const Outcome outcome = here.succeeds(eval + "--json --ranks 2");
  CHECK(outcome.errors == has("Test accuracy", "balanced accuracy is 87.50%", "blue (1)"));
  const Json json = Json::parse(outcome.out);
  CHECK(json["format_version"] == 1);
  CHECK(json["test_images"] == 7);
  REQUIRE(json["scores"].size() == 1);
  const Json& score = json["scores"][0];
  CHECK(score["linear"] == 6.0 / 7);
  CHECK(score["balanced_accuracy"] == 0.875);
  CHECK(score["classes"][0] == Json{{"name", awkward}, {"images", 4}, {"accuracy", 0.75}});
  CHECK(score["confusion"] == Json{{0, 0, 3}, {0, 1, 1}, {1, 1, 3}});
  const Json own = Json::parse(here.succeeds("weft eval run --json").out)["scores"];
  CHECK(own[0]["confusion"] == score["confusion"]);
  CHECK(own[2]["kind"] == "pixels");

  CHECK(refusal(here, "weft eval") == has("RUN_DIR or --weights"));
  CHECK(refusal(here, "weft eval --weights run/encoder.safetensors") == has("give --data"));
  CHECK(refusal(here, eval + "--weights missing --ranks 2") == has("missing"));
  CHECK(refusal(here, eval + "--report run/summary.json") == has("exists", "--report"));
}

TEST_CASE("several models are scored on the split that training uses") {
  const Workspace here;
  write_classes(here / "photos", 30, 8, 8);
  here.succeeds(
      "weft train --steps 1 --no-report --no-baselines --data photos --model small --out a && " +
      train_one_step + "--data photos --hold-out 9 --out b && " + train_one_step +
      "--data data --out c");
  const Json json =
      Json::parse(here.succeeds("weft eval --weights b --weights a --data photos --json").out);
  CHECK(json["held_out"] == true);
  CHECK(json["scores"][1]["name"] == "a");
  for (const char* key : {"knn", "linear", "few_label"})
    CHECK(json["scores"][1][key] == here.summary("a")["scores"]["trained"][key]);
  CHECK(here.succeeds("weft eval b a --size 8").out ==
        has("scored on 9", "a held out other images", "Balanced accuracy"));
  CHECK(refusal(here, "weft eval a --size 32") == has("at this --size"));
  CHECK(refusal(here, "weft eval a c") == has("different data", "give --data"));
}

TEST_CASE("a classifier's own head is scored by the names of its classes") {
  const Colours here;
  training::Pretrained model = training::load_pretrained(here / "run");
  model.classes = {"blue", "green", awkward};
  model.head.emplace(model.features, 3);
  model.head->load_state_dict(
      {{"weight", zeros({3, model.features})}, {"bias", tensor<float>({0, 0, 1})}});
  training::save_pretrained(here / "constant.safetensors", model);
  const std::vector<training::Score> scores = training::evaluate_weights(
      {here / "constant.safetensors"}, {.data = here / "colours", .device = Device::cpu()});
  REQUIRE(scores.at(0).classifier);
  CHECK(scores[0].classifier.value_or(training::Confusion()).accuracy() == 4.0 / 7);
}

TEST_CASE("a report's confusion matrix shows names as text, and fits many classes" *
          needs_chromium()) {
  const Colours here;
  for (int i = 0; i < 120; ++i)
    save_flat(here / fmt::format("many/class {}/{}.png", i / 2, i),
              {std::uint8_t(i / 4 * 8), 0, 0});
  here.succeeds(
      "weft eval run --no-baselines --report two.html && weft eval --weights run --data "
      "many --report many.html");
  const std::string look = R"js(return {
      rows: all(".confusion tr").slice(1).map((row) => [...row.cells].map((cell) => cell.textContent)),
      listed: all(".classes tr").length - 1, active: all("script, img").length,
      overflows: page.documentElement.scrollWidth > 1200};)js";
  const Json two = seen_in(here, "two.html", look);
  CHECK(two["rows"] == Json{{awkward, "3", "1"}, {"blue", "", "3"}});
  CHECK(two["active"] == 0);
  const Json many = seen_in(here, "many.html", look);
  CHECK(many["rows"].size() == 24);
  CHECK(many["listed"] == 60);
  CHECK(many["overflows"] == false);
}

TEST_CASE("copies of a picture are one group, on any number of ranks") {
  const Album here;
  const std::string similar = "weft similar --weights run --data album ";
  const Outcome outcome = here.succeeds(": > album/05.jpg && " + similar);
  CHECK(outcome.out == has("3 of 13 images are in 1 group", "Skipped 1 image"));
  const std::string rows = read_file(here / "similar.csv");
  CHECK(rows == has("group,path,similarity\n1,album/00.jpg,1.000000\n",
                    "\n1,\"album/=1,\"\"<img src=x onerror=alert(1)>.jpg\",1.0000",
                    "\n1,album/small.jpg,"));
  const std::string page = read_file(here / "similar.html");
  CHECK(page == has("data:image/png", "&#60;img src=x"));
  CHECK(page != has("<img src=x"));
  here.succeeds(similar + "--ranks 3");
  CHECK(read_file(here / "similar.csv") == rows);
  CHECK(here.succeeds("mkdir two && cp album/00.jpg album/small.jpg two && weft similar --weights "
                      "run --data two --ranks 3")
            .out == has("2 of 2 images are in 1 group"));
}

TEST_CASE("queries get their nearest images, and no other file is replaced") {
  const Album here;
  const std::string similar = "weft similar --weights run --data album ";
  here.succeeds("mv album/small.jpg ./=query.jpg && " + similar +
                "--to =query.jpg album/07.jpg --count 2 --out new/near.csv --ranks 2");
  CHECK(here.succeeds("cut -d, -f1-3 new/near.csv | head -n 4").out ==
        has("query,rank,path\n", "\n'=query.jpg", ",1,album/00.jpg\n",
            "album/07.jpg,1,album/07.jpg\n"));
  CHECK(read_file(here / "new/near.csv") != has("\n="));
  const auto sets = training::find_similar(
      {.weights = here / "run", .data = here / "album", .to = {here / "album"}, .threshold = 1});
  REQUIRE(sets.size() == 13);
  CHECK(sets[0].images.size() == 2);

  CHECK(refusal(here, "echo mine > similar.html && " + similar) == has("similar.html exists"));
  CHECK(refusal(here, similar + "--out a.csv --threshold 95") == has("--threshold is 95"));
  CHECK(refusal(here, similar + "--out a.csv --count 3") == has("--to"));
  CHECK(refusal(here, similar + "--out a.csv --to nothing.jpg") == has("--to", "nothing.jpg"));
  CHECK(refusal(here, "head -c 200 album/00.jpg > cut.jpg && " + similar +
                          "--out a.csv --to cut.jpg") == has("--to", "cut.jpg"));
}

TEST_CASE("the page of a large result has a bounded number of pictures") {
  const Workspace here;
  const Tensor images = (255 * rand({300, 12, 12})).to(DType::u8);
  io::save_npy(here / "pairs.npy", cat({images, images, zeros({500, 12, 12}, {DType::u8})}));
  here.succeeds(train_one_step +
                "--data data --out run && weft similar --weights run --data pairs.npy "
                "--threshold 1");
  CHECK(here.succeeds("wc -l < similar.csv; grep -c '<img' similar.html").out == "1101\n400\n");
  CHECK(read_file(here / "similar.html") ==
        has("first 20 of 500 images", "first 191 of 301 groups"));
}

}  // namespace weft::test
