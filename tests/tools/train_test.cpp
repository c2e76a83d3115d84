#include <regex>
#include <set>

#include "tests/tools/workspace.h"
#include "training/run/settings_table.h"

namespace weft::test {
namespace {

const std::string brief = "weft train --data data --batch 16 --steps 6 ";

}  // namespace

TEST_CASE("1, 2 and 3 ranks take the same steps on Fashion-MNIST") {
  const Workspace here;
  here.add_fashion();
  const std::string train = "weft train --data fashion --dtype f64 --batch 37 --steps 10 --no-eval";
  here.succeeds(train + " --out 1");
  for (const std::string ranks : {"2", "3"}) {
    std::string command = train;
    here.succeeds(command.append(" --ranks ").append(ranks).append(" --out ").append(ranks));
    here.check_same_steps("1", ranks, 10);
    CHECK(gap(here.weights("1"), here.weights(ranks)) < 1e-9);
    CHECK(gap(here.encoder("1"), here.encoder(ranks)) < 1e-9);
    CHECK(here.summary(ranks)["settings"]["threads"] ==
          std::max(1, available_cores() / std::stoi(ranks)));
  }
}

TEST_CASE("shards and micro-batches match one process, and save whole weights") {
  const Workspace here;
  here.add_fashion();
  const std::string train = "weft train --data fashion --dtype f64 --batch 37 --steps 4 --no-eval ";
  here.succeeds(train + "--out 1 && " + train +
                "--ranks 3 --parallel shard --out 3 --timeline 3/step.json");
  here.check_same_steps("1", "3", 4);
  CHECK(gap(here.encoder("1"), here.encoder("3")) < 1e-9);
  CHECK(read_file(here / "3/step.json") == has("\"rank 2\"", "gather sharded variables"));

  here.succeeds(train + "--norm group --out whole && " + train +
                "--norm group --micro-batch 7 --ranks 2 --out chunks");
  here.check_same_steps("whole", "chunks", 4);
  CHECK(gap(here.encoder("whole"), here.encoder("chunks")) < 1e-9);
  write_dataset(here / "labelled", 30, 28);
  here.succeeds("weft eval chunks --data labelled");

  CHECK(refusal(here, train + "--micro-batch 4") == has("--norm group", "--batch-norm per-chunk"));
  CHECK(refusal(here, train + "--timeline nowhere/step.json") ==
        has("--timeline nowhere/step.json"));
  here.succeeds(train + "--micro-batch 4 --batch-norm per-chunk --out inexact");
  CHECK(gap(here.weights("1"), here.weights("inexact")) > 1e-3);
}

TEST_CASE("an evaluation that outlasts the timeout ends no run") {
  const Workspace here;
  write_dataset(here / "more", 5000);
  // Rank 0 is stopped in its evaluation, for longer than the deadline.
  const Outcome outcome = here.succeeds(R"(
      touch log
      WEFT_TIMEOUT=3 weft run -n 2 sh -c 'echo $$ > $WEFT_RANK; exec weft train --data more --steps 2 --out run' > log &
      until grep -q 'Test accuracy' log; do kill -0 $! || exit; sleep 0.01; done
      kill -STOP $(cat 0) && sleep 4 && kill -CONT $(cat 0) && wait $! && cat log)");
  CHECK(outcome.out == has("Raw pixels"));
  CHECK(here.summary("run")["status"] == "finished");
}

TEST_CASE("weft check passes for every split of every method") {
  const Workspace here;
  CHECK(here.succeeds("weft check").out ==
        has("an empty share", "shards, micro-batches", "dino", "102 of 102 agree to 1e-10"));
  CHECK(here.succeeds("weft check --method moco").out == has("6 of 6 agree"));
  CHECK(refusal(here, "weft check --method none") == has("--method", "barlow"));
}

TEST_CASE("4 ranks share a batch of 3") {
  const Workspace here;
  here.add_fashion();
  const std::string train = "weft train --data fashion --dtype f64 --batch 3 --steps 1 --no-eval";
  here.succeeds(train + " --out 1 && " + train + " --ranks 4 --out 4");
  here.check_same_steps("1", "4", 1);
}

TEST_CASE("a run writes its folder and its scores, and eval repeats them") {
  const Workspace here;
  const std::string out = here.succeeds(brief + "--ranks 2").out;
  CHECK(out == has("step 6/6", "loss", "images/s", "left", "Trained encoder", "Untrained encoder",
                   "Raw pixels"));
  CHECK(out.find('\r') == std::string::npos);
  CHECK(here.metric("runs/001", "step") == Values{1, 2, 3, 4, 5, 6});
  CHECK(here.metric("runs/001", "epoch") == Values{1, 1, 1, 1, 2, 2});
  CHECK(here.metric("runs/001", "lr")[1] == optim::WarmupCosine{.lr = 6e-3, .steps = 6}(1));
  const Json summary = here.summary("runs/001");
  CHECK(summary["format_version"] == 1);
  CHECK(summary["status"] == "finished");
  CHECK(summary["scores"]["pixels"]["knn"] == 1);
  CHECK_NOTHROW(nn::small_encoder(1, 12).load_state_dict(here.encoder("runs/001")));

  const std::string again = here.succeeds("cd runs && weft eval 001").out;
  CHECK(out == has(again.substr(again.find("Test accuracy"))));
  here.succeeds(brief + "--no-eval");
  CHECK_FALSE(here.summary("runs/002").contains("scores"));
}

TEST_CASE("training sees no label") {
  const Workspace here;
  here.succeeds(brief + "--out with && rm data/train-labels* data/t10k* && " + brief +
                "--no-eval --out without");
  CHECK(gap(here.encoder("with"), here.encoder("without")) == 0);
}

TEST_CASE("an earlier run is replaced only when asked, and never one that is still running") {
  const Workspace here;
  const std::string train = brief + "--no-eval --out run ";
  here.succeeds(train);
  const NamedTensors first = here.encoder("run");
  CHECK(refusal(here, train + "--seed 1") == has("--out run", "--overwrite"));
  CHECK(refusal(here, train + "--ranks 2") == has("--out run", "--overwrite"));
  CHECK(refusal(here, "flock run/metrics.jsonl " + train + "--overwrite") == has("still going"));
  CHECK(gap(here.encoder("run"), first) == 0);
  here.succeeds("echo mine > run/notes && " + train + "--seed 1 --overwrite");
  CHECK(gap(here.encoder("run"), first) > 0);
  CHECK(here.metric("run", "step").size() == 6);
  CHECK(here.succeeds("ls run | sed s/.out.tfevents.*//").out ==
        "checkpoints\nencoder.safetensors\nevents\nmetrics.jsonl\nnotes\nreport.html\nsummary."
        "json\n");
}

TEST_CASE("a run stops when it diverges, and destroys nothing") {
  const Workspace here;
  here.succeeds(brief + "--no-eval --out run");
  const NamedTensors good = here.encoder("run");
  for (const char* flags : {"", "--ranks 3", "--steps 1"}) {
    const Outcome outcome = shell(here, brief + "--out run --overwrite --lr 1e30 " + flags);
    const std::size_t logged = here.metric("run", "loss").size();  // which parses every line
    CHECK(outcome.status == 1);
    CHECK(logged < 6);
    CHECK(outcome.errors ==
          has("diverged at step " +
              std::to_string(flags == std::string("--steps 1") ? 1 : logged + 1)));
    CHECK(here.summary("run")["status"] == "failed");
    CHECK_FALSE(std::filesystem::exists(here / "run/encoder.safetensors"));
    CHECK(gap(here.encoder("run/overwritten-run"), good) == 0);
  }
}

TEST_CASE("invalid flags give status 2, and one line with the flag and the remedy") {
  const Workspace here;
  CHECK(refusal(here, "weft train --epoch 3") == has("'--epoch'", "weft train --help"));
  CHECK(refusal(here, "weft trian") == has("'trian'", "weft --help"));
  CHECK(refusal(here, "weft") ==
        has("train, eval, embed, fit, predict, similar, export, run, check, explain or doctor"));
  CHECK(refusal(here, "weft train --epochs 1 --steps 1") == has("--epochs", "--steps"));
  CHECK(refusal(here, "weft train --dtype f16") == has("--dtype", "f32"));
  CHECK(refusal(here, "weft train --device cuda") == has("--device cuda", "use the cpu"));
  for (const std::string flag :
       {"--batch 0", "--batch 1", "--batch many", "--ranks 0", "--threads -1", "--seed -1",
        "--steps 99999999999999999999", "--lr nan", "--lr -1", "--lr fast", "--mean 1,x",
        "--method other"}) {
    CHECK(refusal(here, brief + flag) == has(flag.substr(0, flag.find(' '))));
  }
  for (const char* ranks : {"--ranks 1", "--ranks 3"}) {
    CHECK(refusal(here, brief + "--batch 65 " + ranks) == has("--batch 65", "64 or less"));
    CHECK(refusal(here, brief + "--out data/t10k-labels-idx1-ubyte/run " + ranks) == has("--out"));
  }
  CHECK(refusal(here, "WORLD_SIZE=2 " + brief) == has("WORLD_SIZE", "weft run"));
  CHECK(refusal(here, "WEFT_CPU_ISA=mmx " + brief) == has("WEFT_CPU_ISA", "mmx"));
  CHECK_FALSE(std::filesystem::exists(here / "runs"));
}

TEST_CASE("unusable files give status 2, and one line with the file and the remedy") {
  const Workspace here;
  here.succeeds(brief + "--no-eval --out run");
  CHECK(refusal(here, "weft train --data nowhere") == has("'nowhere'", "fashion-mnist"));
  CHECK(refusal(here, "weft eval nowhere") == has("nowhere/summary.json", "weft train"));
  CHECK(refusal(here, "weft eval run --data fashion-mnist") == has("--data", "28, 28", "12, 12"));
  CHECK(refusal(here, "truncate -s 999 run/encoder.safetensors && weft eval run") ==
        has("encoder.safetensors", "cut off"));
  CHECK(refusal(here,
                "sed -i 's/\"format_version\": 1/\"format_version\": 2/' run/summary.json && weft "
                "eval run") == has("summary.json", "version 2"));
  CHECK(refusal(here, "rm data/t10k-labels* && " + brief) == has("t10k-labels", "--no-eval"));
  CHECK(refusal(here, "truncate -s 99 data/train-images* && " + brief + "--ranks 2") ==
        has("train-images", "cut off"));
}

TEST_CASE("every field of Settings and RunOptions has a row in the table of settings") {
  training::RunOptions options;
  auto [rows, diloco] = training::settings_table(options);
  rows.insert(rows.end(), diloco.begin(), diloco.end());
  // The command derives the first two, `shares` is only for programs, and the last is a struct.
  std::set<std::string> known{"device", "automatic", "shares", "settings"};
  for (const training::Setting& row : rows) {
    const std::string flag = std::regex_replace(row.flag.substr(2), std::regex("-"), "_");
    known.insert(row.key.empty() ? flag : row.key);
  }

  const std::string headers = read_file(WEFT_SOURCE_ROOT "/training/settings.h") +
                              read_file(WEFT_SOURCE_ROOT "/training/run.h");
  const std::regex field(R"(\n  [^/\n=]+ (\w+)( = .*)?;)");
  std::set<std::string> fields;
  for (const char* start : {"struct Settings {", "struct RunOptions {"}) {
    const std::size_t begin = headers.find(start);
    const std::string body = headers.substr(begin, headers.find("\n};", begin) - begin);
    for (std::sregex_iterator it(body.begin(), body.end(), field), end; it != end; ++it) {
      INFO("add a row for ", it->str(1), " to training/run/settings_table.cpp");
      CHECK(known.contains(it->str(1)));
      fields.insert(it->str(1));
    }
  }
  CHECK(fields.size() >= 48);
}

TEST_CASE("doctor describes the build and the machine") {
  CHECK(Workspace().succeeds("weft doctor").out ==
        has(version(), describe(Device::cpu()), "Gloo", "60000"));
}

}  // namespace weft::test
