// `weft fit` and `weft predict`.
#include <fmt/format.h>

#include "io/csv.h"
#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

/// A folder with a random encoder of RGB images, as weights.safetensors.
struct Studio : Workspace {
  Studio() {
    training::Pretrained model;
    model.encoder = nn::small_encoder(3, 16);
    model.features = 256;
    model.model = "small";
    model.norm = "batch";
    model.preprocessing = {{0, 3, 16, 16}, datasets::imagenet_statistics()};
    training::save_pretrained(*this / "weights.safetensors", model);
  }

  /// Writes noisy images that are bright in one channel, named 0.png and on.
  void add(const std::string& folder, int channel, int count) const {
    fs::create_directories(*this / folder);
    const Tensor colour = reshape(select(weft::eye(3), 0, channel), {3, 1, 1});
    for (int i = 0; i < count; ++i) {
      datasets::save_png(*this / folder + "/" + std::to_string(i) + ".png",
                         (180 * colour + 70 * weft::rand({3, 20, 24})).to(DType::u8));
    }
  }

  Json scores(const std::string& folder) const {
    return Json::parse(read_file(*this / folder + "/scores.json"));
  }

  NamedTensors model(const std::string& folder) const {
    return io::load_safetensors(*this / folder + "/model.safetensors");
  }
};

const std::string fit = "weft fit --weights weights.safetensors ";

}  // namespace

TEST_CASE("fit scores on the test split, and predict gives the saved model's answers") {
  const Studio here;
  for (const std::string split : {"train", "test"}) {
    here.add("photos/" + split + "/Red", 0, split == "train" ? 9 : 2);
    here.add("photos/" + split + "/green", 1, 2);
  }
  here.add("photos/test/blue", 2, 1);
  here.add("photos/unlabelled", 2, 3);
  CHECK(here.succeeds(fit + "--data photos --out a/b").out ==
        has("accuracy 80.00%, balanced accuracy 66.67%, on 5 test images",
            "Left out 3 images with no label", "all 11 images"));
  const Json scores = here.scores("a/b");
  CHECK(scores["format_version"] == 1);
  CHECK(scores["scored_on"] == "test");
  CHECK(scores["labels"] == Json{2, 9});
  CHECK(scores["scores"]["linear"]["accuracy"] == 0.8);

  training::Pretrained model = training::load_pretrained(here / "a/b");
  CHECK(model.classes == Names{"green", "Red"});
  here.succeeds("weft predict --weights a/b --data photos/test/green/0.png --out new/one.csv");
  Tensor odds;
  datasets::centre_crops(datasets::Images(Names{here / "photos/test/green/0.png"}), {.size = 16},
                         [&](const auto& crops) { odds = softmax(model(crops.pixels), 1); });
  const std::string csv = read_file(here / "new/one.csv");
  CHECK(csv.starts_with("path,label,confidence\nphotos/test/green/0.png,green,"));
  CHECK(gap(Values{std::stod(csv.substr(csv.rfind(',') + 1))}, {values(odds)[0]}) < 1e-5);
}

TEST_CASE("without test images fit cross-validates, and the final model has every label") {
  const Studio here;
  here.add("photos/a", 0, 7);
  here.add("photos/b", 1, 3);
  here.add("photos/c", 2, 1);
  CHECK(here.succeeds(fit + "--data photos --out crossed --penalty 0.1").out ==
        has("on 10 held-out images", "does not cover 1 class with only one image"));
  CHECK(here.scores("crossed")["scored_on"] == "cross-validation");
  here.succeeds("mkdir both && cp -r photos both/train && cp -r photos both/test && " + fit +
                "--data both --out tested --penalty 0.1");
  CHECK(gap(here.model("crossed"), here.model("tested")) == 0);

  const std::string tuning = " --fine-tune --epochs 2 --penalty 0.1";
  CHECK(here.succeeds(fit + "--data photos --out held" + tuning).out ==
        has("Fine-tuning on 8 images", "Fine-tuning on 11 images", "on 3 held-out images"));
  CHECK(here.scores("held")["scores"]["fine_tuned"]["classes"][0]["images"] == 2);
  CHECK(here.scores("held")["fine_tuning"]["lr"] == 5e-4);
  here.succeeds(fit + "--data both --out tuned" + tuning);
  CHECK(gap(here.model("held"), here.model("tuned")) == 0);
  CHECK(gap(here.model("tested").at("0.weight"), here.model("tuned").at("0.weight")) > 0);
}

TEST_CASE("a held-out score is near chance where the labels are arbitrary") {
  const Studio here;
  here.add("photos/a", 0, 20);
  here.add("photos/b", 0, 20);
  here.succeeds(fit + "--data photos --out out --penalty 0.001");
  CHECK(here.scores("out")["scores"]["linear"]["accuracy"] < 0.75);
  // The model itself knows every one of them by heart.
  CHECK(here.succeeds("weft predict --weights out --data photos --out p.csv > /dev/null && "
                      "grep -cE '/a/.*,a,|/b/.*,b,' p.csv")
            .out == "40\n");
}

TEST_CASE("one label for each class gives a classifier and no score, on more ranks than images") {
  const Studio here;
  here.add("photos", 0, 2);
  here.add("photos/more", 1, 2);
  write_file(here / "labels.csv", "path,label\n0.png,=1+1\nmore/0.png,\"a, \"\"b\"\"\"\n");
  CHECK(here.succeeds(fit + "--data photos --labels labels.csv --out out --ranks 3").out ==
        has("too few labels for a score"));
  CHECK(here.scores("out")["scored_on"].is_null());
  here.succeeds("weft predict --weights out --data photos/more --out p.csv --ranks 3");
  CHECK(read_file(here / "p.csv") == has(R"(photos/more/1.png,"a, ""b""",0.)"));
  here.succeeds("cp photos/1.png @1.png && weft predict --weights out --data @1.png --out p.csv");
  CHECK(read_file(here / "p.csv") == has("'@1.png", "'=1+1"));
}

TEST_CASE("a name in a CSV file is one cell, and never a formula") {
  for (const auto& [name, cell] :
       std::map<std::string, std::string>{{"a/b c.jpg", "a/b c.jpg"},
                                          {"-1", "-1"},
                                          {"-1+A1", "'-1+A1"},
                                          {" =A1", "' =A1"},
                                          {"+f(1,2)", "\"'+f(1,2)\""},
                                          {"a ", "\"a \""},
                                          {"\t=\xff\n", R"(\x09=\xff\x0a)"}})
    CHECK(io::csv_cell(name) == cell);
}

TEST_CASE("ranks fit, fine-tune and predict as one process does, and report unreadable images") {
  const Studio here;
  here.add("photos/b", 0, 6);
  here.add("photos/c", 1, 4);
  fs::create_directory(here / "photos/a");
  for (const char* name : {"photos/a/0.png", "photos/b/2.png"}) write_file(here / name, "broken");
  for (const std::string ranks : {"1", "3"}) {
    const std::string flags = fmt::format(" --data photos --ranks {0} --out out{0}", ranks);
    const Outcome fitted =
        here.succeeds(fmt::format("{}--fine-tune --epochs 2 --penalty 0.1{}", fit, flags));
    CHECK(fitted.errors == has("skipping photos/a/0.png", "skipping photos/b/2.png"));
    CHECK(fitted.out == has("Left out 1 class", "all 9 images"));
    const Outcome predicted = here.succeeds("weft predict --weights out1" + flags + ".csv");
    CHECK(predicted.errors == has("skipping photos/a/0.png", "skipping photos/b/2.png"));
    CHECK(predicted.out == has("9 predictions", "skipped 2 images"));
  }
  CHECK(here.scores("out3") == here.scores("out1"));
  CHECK(here.scores("out3")["classes"] == Json{"b", "c"});
  CHECK(gap(here.model("out3"), here.model("out1")) < 1e-4);
  const auto rounded = [&](const std::string& file) {
    return here.succeeds(R"(awk -F, '{ printf "%s %s %.3f\n", $1, $2, $3 }' )" + file).out;
  };
  CHECK(rounded("out3.csv") == rounded("out1.csv"));
}

TEST_CASE("fit and predict take grey arrays, and a fitted classifier can be fitted again") {
  const Studio here;
  here.succeeds(fit + "--data data --out first --fine-tune --epochs 1");
  CHECK(here.scores("first")["scores"]["fine_tuned"]["accuracy"] == 1);
  here.succeeds("weft predict --weights first --data data --out p.csv");
  CHECK(read_file(here / "p.csv") == has("\n0,", "\n83,"));
  for (const int channel : {0, 1, 2}) here.add("photos/" + std::to_string(channel), channel, 1);
  here.succeeds("weft fit --weights first --data photos --out second");
  CHECK(here.model("second").at("head.weight").shape() == Shape{3, 256});
}

TEST_CASE("fit and predict refuse unusable input, and replace only their own output") {
  const Studio here;
  here.add("photos/a", 0, 1);
  here.add("photos/b", 1, 1);
  here.add("lonely/train/a", 0, 1);
  here.add("lonely/test/b", 0, 1);
  CHECK(refusal(here, fit + "--data photos/a --out out") == has("no labelled", "--labels"));
  CHECK(refusal(here, fit + "--data lonely --out out --ranks 2") == has("only class", "'a'"));
  const std::string to = fit + "--data photos --out ";
  CHECK(refusal(here, to + "out --epochs 3") == has("without --fine-tune"));
  CHECK(refusal(here, to + "out --penalty -1") == has("--penalty is -1"));
  CHECK(refusal(here, to + "out --fine-tune --layer-decay 2") == has("--layer-decay is 2"));
  CHECK(refusal(here, to + "weights.safetensors") == has("cannot write"));
  CHECK(!fs::exists(here / "out"));
  here.succeeds(
      "mkdir hub run && cp weights.safetensors hub/model.safetensors && "
      "cp weights.safetensors run/encoder.safetensors");
  CHECK(refusal(here, to + "hub") == has("not an earlier output"));
  CHECK(refusal(here, to + "run") == has("holds a run"));
  here.succeeds("mkdir shards && echo {} > shards/model.safetensors.index.json");
  CHECK(refusal(here, to + "shards") == has("sharded model"));

  here.succeeds(to + "out && " + to + "out --fine-tune --epochs 1");
  CHECK(refusal(here, to + "out") == has("fine-tuned", "--overwrite"));
  CHECK(refusal(here, "weft fit --weights out --data photos --out out --overwrite") ==
        has("is an input"));
  here.succeeds(to + "out --overwrite");
  CHECK(!here.scores("out").contains("fine_tuning"));

  const std::string predict = "weft predict --data photos --weights ";
  CHECK(refusal(here, predict + "weights.safetensors --out p.csv") == has("run `weft fit`"));
  CHECK(refusal(here, predict + "out --out p.txt") == has(".csv"));
  write_file(here / "mine.csv", "path,label\n");
  CHECK(refusal(here, predict + "out --out mine.csv") == has("not an earlier output"));
  CHECK(read_file(here / "mine.csv") == "path,label\n");
}

}  // namespace weft::test
