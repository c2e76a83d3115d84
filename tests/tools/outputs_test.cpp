// No command loses a file, passes off a part as the whole, or leaves a run with no way on.
#include "tests/support/pictures.h"
#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

const std::string train_two_steps =
    "weft train --data data --batch 16 --steps 2 --no-eval --no-report ";

}  // namespace

TEST_CASE("--overwrite replaces only a run of weft's, and never the weights that it starts from") {
  const Workspace here;
  here.succeeds(train_two_steps + "--out run");
  for (const std::string file :
       {"summary.json", "metrics.jsonl", "encoder.safetensors", "checkpoints/step-000000001/model",
        "overwritten-run/summary.json"}) {
    CAPTURE(file);
    here.succeeds("rm -rf mine; f=mine/" + file + "; mkdir -p ${f%/*} && echo mine > $f");
    CHECK(refusal(here, train_two_steps + "--out mine --overwrite") == has("is not part of a run"));
    CHECK(read_file(here / "mine/" + file) == "mine\n");
  }
  CHECK(refusal(here, train_two_steps + "--out run --overwrite --init run") == has("is an input"));
  here.succeeds("cp -r run own && cp -r run parts && echo '{\"mine\": 1}' > own/summary.json");
  CHECK(refusal(here, train_two_steps + "--out own --overwrite") == has("summary.json", "move it"));
  io::save_checkpoint(here / "parts/checkpoints",
                      {.step = 500, .parts = {{"mine", {{"x", zeros({1})}}}}});
  CHECK(refusal(here, train_two_steps + "--out parts --overwrite") ==
        has("step-000000500", "move it"));
  io::save_safetensors(here / "run/encoder.safetensors", {{"mine", zeros({1})}});
  CHECK(refusal(here, train_two_steps + "--out run --overwrite") ==
        has("encoder.safetensors", "move it"));
}

TEST_CASE("an output replaces only an earlier one of its kind") {
  const Workspace here;
  write_photos(here / "photos", 4);
  here.succeeds(train_two_steps + "--out run && echo mine > mine && ls photos/* > a.paths.txt");
  io::save_npy(here / "images.npy", zeros({4, 12, 12}, {DType::u8}));
  io::save_npy(here / "features.npy", zeros({4, 12}));
  const std::string embed = "weft embed --weights run --data ";
  CHECK(refusal(here, embed + "a.paths.txt --out a.npy") == has("a.paths.txt is an input"));
  for (const std::string& command :
       {embed + "photos --out a.npy", embed + "photos --out images.npy",
        embed + "photos --out features.npy", train_two_steps + "--timeline mine",
        std::string("weft explain x x=1 --html mine"),
        "cp mine weft-preview.png && " + train_two_steps + "--preview --out ."})
    CHECK(refusal(here, command) == has("exists, and is not"));
  CHECK(read_file(here / "mine") == "mine\n");
  CHECK(refusal(here, train_two_steps + "--out new --timeline new/summary.json") ==
        has("the run's own"));
  const std::string all = embed + "photos --out b.npy && " + train_two_steps +
                          "--timeline step.json && " + train_two_steps +
                          "--preview && weft explain x x=1 --html tape.html";
  here.succeeds(all);
  here.succeeds(all);
}

TEST_CASE("a result that lacks many images is a failure, and the earlier one stays") {
  const Workspace here;
  write_classes(here / "photos", 40, 16, 16);
  const std::string embed = "weft embed --weights run --data photos --out rows.npy";
  here.succeeds("weft train --data photos --steps 1 --no-report --out run && : > photos/odd/1.jpg");
  CHECK(here.succeeds(embed).out == has("39 rows", "skipped 1 image"));
  CHECK(here.succeeds("weft eval run --no-baselines").out == has("Skipped 1 image"));
  here.succeeds("truncate -s 0 photos/odd/*");
  for (const std::string& command : {embed, std::string("weft eval run --ranks 2")}) {
    const Outcome outcome = shell(here, command);
    CHECK(outcome.status == 1);
    CHECK(outcome.errors == has("cannot be read, such as", "photos/odd/"));
    CHECK(outcome.out != has("Trained encoder"));
  }
  CHECK(io::load_npy(here / "rows.npy").shape()[0] == 39);
}

TEST_CASE("a run whose test images cannot be read finishes, and names them") {
  const Workspace here;
  write_classes(here / "photos/train", 8, 16, 16);
  write_classes(here / "photos/test", 4, 16, 16);
  for (const std::string ranks : {"1", "2"}) {
    CHECK(here.succeeds("truncate -s 9 photos/test/*/* && weft train --data photos --steps 1 "
                        "--knn-every 1 --out run --overwrite --ranks " +
                        ranks)
              .errors == has("Scoring stopped", "photos/test/odd/3.jpg"));
    CHECK(here.summary("run")["status"] == "finished");
    CHECK(read_file(here / "run/report.html") == has("photos/test/odd/3.jpg"));
  }
}

TEST_CASE("a run's newest checkpoint serves where it has no encoder") {
  const Workspace here;
  for (const std::string flags :
       {"--method byol --model resnet18", "--parallel diloco --ranks 2"}) {
    CAPTURE(flags);
    here.succeeds("rm -rf run next");
    here.succeeds(train_two_steps + flags + " --size 8 --mean 0.25 --out run");
    const NamedTensors weights = here.weights("run");
    here.succeeds("rm run/encoder.safetensors");
    CHECK(here.succeeds("weft eval run --no-baselines").out == has("step-000000002"));
    for (const std::string path : {"run", "run/checkpoints/step-000000002"})
      CHECK(here.succeeds("weft embed --data data --out a.npy --weights " + path).out ==
            has("8 × 8, mean 0.25"));
    here.succeeds(train_two_steps + "--init run --set encoder_lr=0 --out next");
    for (const auto& [name, value] : weights) {
      if (is_floating(value.dtype())) CHECK(gap(here.encoder("next").at(name), value) == 0);
    }
  }
}

TEST_CASE("--init takes what the weights record, keeps their statistics, and scores them too") {
  const Workspace here;
  here.succeeds(train_two_steps +
                "--size 8 --mean 0.25 --deviation 0.5 --out run && echo > run/model.safetensors");
  CHECK(here.succeeds("weft train --data data --steps 2 --no-report --init run --out next").out ==
        has("at 8 × 8", "Starting weights"));
  const Json next = here.summary("next");
  CHECK(next["images"]["mean"] == Json{0.25});
  CHECK(next["images"]["deviation"] == Json{0.5});
  CHECK(gap(here.encoder("next").at("1.running_var"), here.encoder("run").at("1.running_var")) ==
        0);
  const double change = gap(here.weights("next"), here.weights("run"));
  CHECK((change > 0 && change < 1e-3));
  const std::string own = here.succeeds("weft eval run --no-baselines").out;
  const std::size_t row = own.find("Trained encoder");
  CHECK(here.succeeds("weft eval next").out == has("Starting weights" + own.substr(row + 16)));
  here.succeeds(train_two_steps + "--init run --mean 0.75 --out other");
  CHECK(here.summary("other")["images"]["mean"] == Json{0.75});
  here.succeeds("weft train --resume --extend --steps 3 --out run");
  CHECK(here.succeeds("weft eval next").out == has("starting weights in", "have changed"));
}

TEST_CASE("a result below its starting weights gets a warning") {
  const Workspace here;
  for (int i = 0; i < 60; ++i) {
    const std::string folder = here / (i % 2 == 0 ? "photos/dark" : "photos/light");
    std::filesystem::create_directories(folder);
    datasets::save_png(folder + "/" + std::to_string(i) + ".png",
                       full({3, 8, 8}, i % 2 * 150 + i, {DType::u8}));
  }
  const std::string step =
      "weft train --data photos --method barlow --model small --steps 1 --no-report --overwrite ";
  const std::string warning = "worse than the weights that it started from";
  here.succeeds(step + "--out run");
  CHECK(here.succeeds(step + "--init run --out next").out != has(warning));
  // This step's weight decay takes every matrix and kernel of the encoder to zero.
  const std::string erasing =
      "--optimizer sgd --lr 1e-60 --weight-decay 1e60 --dtype f64 --warmup 0 --set encoder_lr=1";
  CHECK(here.succeeds(step + "--init run --out next " + erasing).out == has(warning));
}

TEST_CASE("a folder with less than a batch trains, and resumes after it has lost a file") {
  const Workspace here;
  write_classes(here / "photos", 60, 8, 8);
  here.succeeds("weft train --data photos --epochs 12 --out run");
  CHECK(here.summary("run")["settings"]["batch"] == 60);
  here.succeeds("rm photos/odd/1.jpg && weft train --resume --extend --epochs 14 --out run");
  CHECK(here.summary("run")["settings"]["batch"] == 59);
  CHECK(here.summary("run")["steps_done"] == 14);
}

TEST_CASE("--extend trains for longer or on other images, and keeps the heads and the optimizer") {
  const Workspace here;
  write_photos(here / "photos", 9);
  here.succeeds("weft train --data photos --size 8 --batch 4 --steps 2 --no-report --out run");
  const std::string resume = "weft train --resume --out run ";
  CHECK(refusal(here, resume + "--steps 3") == has("--steps 2", "add --extend"));
  CHECK(here.succeeds(resume + "--extend --steps 3").out == has("Resuming after step 2"));
  CHECK(refusal(here, "rm photos/100.jpg && " + resume) ==
        has("the 9 images", "the 8 of", "add --extend"));
  CHECK(refusal(here, resume + "--extend") == has("give more --steps"));
  CHECK(refusal(here, resume + "--extend --steps 5 --lr 1") == has("--lr", "start a new run"));
  here.succeeds(resume + "--extend --steps 5");
  CHECK(here.metric("run", "step") == Values{1, 2, 3, 4, 5});
  CHECK(min(io::load_checkpoint(here / "run/checkpoints", 5).parts.at("optimizer").at("steps"))
            .item<int>() == 5);
  CHECK(here.succeeds(resume + "--extend").out == has("finished already"));
}

TEST_CASE("a run survives a broken pipe, and a result that cannot be written is a failure") {
  const Workspace here;
  for (const std::string ranks : {"1", "2"}) {
    here.succeeds("weft train --data data --steps 2 --out run --overwrite --ranks " + ranks +
                  " 2>&1 | true");
    CHECK(here.summary("run")["status"] == "finished");
  }
  for (const std::string command : {"eval run --no-baselines", "doctor", "explain x x=1"})
    CHECK(shell(here, "weft " + command + " > /dev/full").status == 1);
}

TEST_CASE("a resume keeps the log's lines after a blank one") {
  const Workspace here;
  here.succeeds(train_two_steps + "--out run && sed -i 1G run/metrics.jsonl && " + train_two_steps +
                "--out run --resume --extend --steps 3 && sed -i /^$/d run/metrics.jsonl");
  CHECK(here.metric("run", "step") == Values{1, 2, 3});
}

TEST_CASE("a run finds its data again at a path that is not UTF-8") {
  const Workspace here;
  here.succeeds("mv data caf\xE9 && " + train_two_steps +
                "--data caf\xE9 --out run && weft eval run --no-baselines");
}

TEST_CASE("a run's held-out files stay held out when the folder changes") {
  const Workspace here;
  write_classes(here / "photos", 12, 8, 8);
  CHECK(
      here.succeeds("weft train --data photos --hold-out 3 --steps 1 --no-report --out run").out ==
      has("of 9 images", "2 classes (even: ", "fitted to 9 images, and scored on 3"));
  const Json held_out = here.summary("run")["held_out"];
  REQUIRE(held_out.size() == 3);
  here.succeeds("cp photos/odd/1.jpg photos/even/00.jpg && rm photos/" +
                held_out[0].get<std::string>());
  CHECK(here.succeeds("weft eval run").out == has("fitted to 10 images, and scored on 2"));
  CHECK(here.succeeds("weft train --resume --extend --steps 2 --out run").out ==
        has("fitted to 10 images, and scored on 2"));
  CHECK(here.summary("run")["held_out"] == held_out);
}

TEST_CASE("a placeholder in place of weights is named for what it is") {
  const Workspace here;
  const std::string embed = "weft embed --model small --data data --out a.npy --weights ";
  write_file(here / "pointer", "version https://git-lfs.github.com/spec/v1\n");
  CHECK(refusal(here, embed + "pointer") == has("Git LFS pointer"));
  write_file(here / "model.safetensors.index.json", R"({"metadata": {}, "weight_map": {}})");
  CHECK(refusal(here, embed + ".") == has("index of a sharded model"));
  CHECK(refusal(here, train_two_steps + "--set layers=1e6") == has("at most 64"));
}

}  // namespace weft::test
