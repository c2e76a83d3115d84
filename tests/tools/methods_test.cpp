#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

const std::string train_method = "weft train --data data --batch 16 ";

}  // namespace

TEST_CASE("a collapse gets a warning, in the output and the summary") {
  const Workspace here;
  here.add_fashion(640);
  const std::string byol =
      "weft train --data fashion --method byol --batch 32 --steps 200 --no-eval ";
  CHECK(here.succeeds(byol + "--set predictor=0 --set momentum=0 --set final_momentum=0 --out bad")
            .out ==
        has("Warning: the embeddings have collapsed", "Try a lower --lr", "still collapsed"));
  CHECK(here.summary("bad")["collapsed"] == true);
  CHECK(here.summary("bad")["warnings"].size() == 1);
  CHECK(here.summary("bad")["final_loss"] < 0.01);

  CHECK(here.succeeds(byol + "--out good").out.find("Warning") == std::string::npos);
  CHECK(here.summary("good")["collapsed"] == false);
  CHECK(here.summary("good")["spread"] > 0.5);
}

TEST_CASE("kNN during training changes no step, and ranks give one process's scores") {
  const Workspace here;
  here.add_fashion();
  const Tensor labels = slice(datasets::load("fashion-mnist").train.labels, 0, 0, 300);
  write_file(here / "fashion/train-labels-idx1-ubyte", idx_bytes(labels.to(DType::u8)));
  here.succeeds("cd fashion && for f in train-*; do cp $f t10k-${f#train-}; done");
  const std::string train =
      "weft train --data fashion --batch 16 --steps 4 --dtype f64 --hold-out 101 --no-baselines ";
  const std::string out = here.succeeds(train + "--out plain").out;
  CHECK(out == has("199 images", "Held-out accuracy", "Few labels"));
  CHECK(here.succeeds(train + "--knn-every 2 --ranks 3 --parallel shard --out watched").out ==
        has("kNN after step 2: ", "kNN after step 4: "));
  here.check_same_steps("plain", "watched", 4);
  const Json scores = here.summary("plain")["scores"];
  CHECK(scores.size() == 1);
  CHECK(scores["trained"]["knn"] < 1);
  CHECK(here.summary("watched")["scores"] == scores);
  CHECK(Json::parse(here.succeeds("tail -n 1 watched/metrics.jsonl").out)["knn"] ==
        scores["trained"]["knn"]);
  const std::string again = here.succeeds("weft eval plain --ranks 2 --no-baselines").out;
  CHECK(out == has(again.substr(again.find("Held-out accuracy"))));
  CHECK(refusal(here, train_method + "--hold-out 63") == has("--hold-out 63", "64"));
}

TEST_CASE("a ViT is saved under timm's names, and scored again from its folder") {
  const Workspace here;
  const std::string out =
      here.succeeds(train_method + "--method mae --steps 2 --set patch=4 --out run").out;
  CHECK(here.encoder("run").at("pos_embed").shape() == Shape{1, 10, 128});
  const std::string again = here.succeeds("weft eval run").out;
  CHECK(out == has(again.substr(again.find("Test accuracy"))));
}

TEST_CASE("flags override a config file, and that overrides the method's defaults") {
  const Workspace here;
  write_file(here / "my.toml",
             "format_version = 1\nmethod = \"mae\"  # a comment\nepochs = 9\nweight_decay = "
             "0.5\nseed = 4\n"
             "no-eval = true\n[set]\nmask = 0.25\npatch = 4\n");
  here.succeeds(train_method + "--steps 1 --config my.toml --seed 5 --set patch=6 --out run");
  const Json settings = here.summary("run")["settings"];
  CHECK(settings["model"] == "vit_mini");
  CHECK(settings["lr"] == training::defaults_for("mae").lr);
  CHECK(settings["weight_decay"] == 0.5);
  CHECK(settings["options"]["mask"] == 0.25);
  CHECK(settings["steps"] == 1);
  CHECK(settings["seed"] == 5);
  CHECK(settings["options"]["patch"] == 6);
  CHECK_FALSE(here.summary("run").contains("scores"));

  const auto with = [&](const std::string& text) {
    write_file(here / "bad.toml", text);
    return refusal(here, train_method + "--config bad.toml");
  };
  CHECK(with("epoch = 3\n") == has("bad.toml", "'epoch'", "did you mean 'epochs'"));
  CHECK(with("lr = 'fast'\n") == has("bad.toml", "--lr"));
  CHECK(with("out = \"\"\nlr = 1\n") == has("'out' is empty"));
  CHECK(with("format_version = 2\n") == has("bad.toml", "version 2"));
  CHECK(with("[set]\nlamda = 1\n") == has("did you mean 'lambda'"));
  CHECK(refusal(here, train_method + "--config none.toml") == has("none.toml"));
  for (const std::string flag : {"--set width", "--set width=wide", "--set hiden=3 --ranks 2",
                                 "--warmup 2", "--clip 0", "--weight-decay -1"})
    CHECK(refusal(here, train_method + flag) == has(flag.substr(0, flag.find(' '))));
  CHECK_FALSE(std::filesystem::exists(here / "runs"));
}

TEST_CASE("every published config takes a step, with a smaller model") {
  const Workspace here;
  io::save_npy(here / "square.npy", (256 * rand({4, 3, 16, 16})).to(DType::u8));
  int count = 0;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(WEFT_SOURCE_ROOT "/configs")) {
    if (entry.path().extension() != ".toml") continue;
    const std::string text = read_file(entry.path());
    std::string command =
        "weft train --data square.npy --batch 2 --steps 1 --no-eval --model vit_mini --size 16 "
        "--config '";
    command.append(entry.path()).append("'");
    if (text.find("\nhidden") != std::string::npos) command += " --set hidden=16 --set width=8";
    if (text.find("\ndecoder_depth") != std::string::npos) command += " --set decoder_depth=1";
    if (text.find("\npredictor_depth") != std::string::npos)
      command += " --set predictor_depth=1 --set smallest_context=1";
    if (text.find("\npatch =") != std::string::npos) command += " --set patch=4";
    if (text.find("\nvit_heads") != std::string::npos) command += " --set vit_heads=4";
    if (text.find("\nlocal_size") != std::string::npos) command += " --set local_size=8";
    CHECK(text == has("Not reproduced"));
    here.succeeds(command);
    ++count;
  }
  CHECK(count == 28);
}

TEST_CASE("the example's own method trains, is scored, and passes the split check") {
  const Workspace here;
  write_dataset(here / "more", 128);
  const std::string example = "'" WEFT_COMMAND_FOLDER "/../examples/own_method' ";
  CHECK(here.succeeds("weft run -n 2 " + example + "more").out ==
        has("with 'dcl'", "Trained encoder"));
  CHECK(here.succeeds("weft eval runs/001").out == has("Untrained encoder"));
  CHECK(here.succeeds("weft run -n 3 " + example + "check").out == has("6 of 6 agree"));
}

}  // namespace weft::test
