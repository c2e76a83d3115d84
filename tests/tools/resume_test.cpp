#include <chrono>
#include <random>

#include "tests/support/pictures.h"
#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

Values up_to(int steps) { return values(arange(steps) + 1); }

/// Starts a command, and sends it a signal once its run has logged a step.
std::string stopping(const std::string& command, const std::string& signal) {
  // A shell's background job would ignore SIGINT.
  return "env --default-signal=INT " + command +
         " & until [ -s run/metrics.jsonl ]; do kill -0 $! || exit 9; sleep 0.005; done; kill -" +
         signal + " $!; wait $!";
}

/// Kills a command at random moments, and resumes it, until runs have finished after `wanted`
/// kills, of which some came during a save.
void check_kills(const Workspace& here, const std::string& train, int wanted) {
  const auto start = std::chrono::steady_clock::now();
  here.succeeds(train + " --out unbroken");
  const std::chrono::duration<double> whole = std::chrono::steady_clock::now() - start;
  const Values losses = here.metric("unbroken", "loss");
  std::mt19937 random(0);
  int kills = 0;
  int in_saves = 0;
  while ((kills < wanted || in_saves < wanted / 10) && kills < 20 * wanted) {
    fs::remove_all(here / "run");
    for (double most = whole.count() / 4;; most *= 1.05) {
      std::string command = "timeout --foreground --preserve-status -s KILL " +
                            std::to_string(std::uniform_real_distribution(0.001, most)(random));
      const Outcome outcome =
          shell(here, command.append(" ").append(train).append(" --out run --resume"));
      if (outcome.status == 0) break;
      INFO(outcome.errors);
      REQUIRE(outcome.status == 137);
      ++kills;
      in_saves += fs::exists(here / "run/checkpoints/step.partial") ? 1 : 0;
    }
    CHECK(read_file(here / "run/encoder.safetensors") ==
          read_file(here / "unbroken/encoder.safetensors"));
    CHECK(here.metric("run", "step") == up_to(static_cast<int>(losses.size())));
    CHECK(here.metric("run", "loss") == losses);
    CHECK(here.summary("run")["unreadable"] == here.summary("unbroken")["unreadable"]);
    CHECK(here.succeeds("ls run run/checkpoints | sed s/tfevents.*//").out ==
          here.succeeds("cd unbroken && ls . checkpoints | sed 's/tfevents.*//; s/^[.]:/run:/; "
                        "s,^checkpoints:,run/&,'")
              .out);
  }
  MESSAGE(kills, " kills, ", in_saves, " of which left a save unfinished");
  CHECK(in_saves >= wanted / 10);
}

}  // namespace

TEST_CASE("killed at 50 random moments, a run resumes to the bits of an uninterrupted one") {
  const Workspace here;
  write_photos(here / "photos", 20);
  fs::resize_file(here / "photos/105.jpg", 900);
  check_kills(
      here,
      "weft train --data photos --size 16 --method moco --batch 6 --steps 40 --checkpoint-every 2",
      50);
}

TEST_CASE("a sharded run in bf16 on two ranks resumes to the same bits after it is killed") {
  check_kills({},
              "weft train --data data --method dino --batch 6 --steps 16 --checkpoint-every 3 "
              "--ranks 2 --parallel shard --dtype bf16 --no-eval",
              9);
}

TEST_CASE("stopped on 2 ranks, a run resumes with its own settings on 3, sharded") {
  const Workspace here;
  write_photos(here / "photos", 30);
  const std::string train =
      "weft train --data photos --size 12 --method byol --set hidden=32 --dtype f64 --batch 7 "
      "--steps 100000 ";
  const Outcome stopped = shell(here, stopping(train + "--ranks 2 --out run", "TERM"));
  const std::int64_t step = here.summary("run")["steps_done"];
  CHECK(stopped.status == 1);
  CHECK(stopped.errors == has("after step " + std::to_string(step), "--resume --out run"));
  CHECK(here.summary("run")["status"] == "stopped");
  CHECK(io::checkpoint_steps(here / "run/checkpoints") == std::vector{step});

  const auto for_ten_more = [&](const std::string& command, const std::string& run) {
    shell(here, command + " & until [ $(cat " + run + "/metrics.jsonl | wc -l) -ge " +
                    std::to_string(step + 10) +
                    " ]; do kill -0 $! || exit; sleep 0.01; done; kill $!; wait");
    CHECK(here.metric(run, "step") == up_to(here.summary(run)["steps_done"]));
    fs::resize_file(
        here / run + "/metrics.jsonl",
        here.succeeds("head -n " + std::to_string(step + 10) + " " + run + "/metrics.jsonl")
            .out.size());
  };
  for_ten_more(
      "mv photos moved && exec weft train --out run --resume --ranks 3 --parallel shard --data "
      "moved",
      "run");
  for_ten_more("mv moved photos && exec " + train + "--out unbroken", "unbroken");
  here.check_same_steps("run", "unbroken", step + 10);
}

TEST_CASE("Ctrl-C saves a run, under any launcher, and no second run can join it") {
  for (const std::string launcher : {"", "weft run -n 2 "}) {
    const Workspace here;
    const std::string train = "weft train --data data --batch 8 --steps 1000000 --out run";
    CHECK(shell(here, stopping(launcher + train, "INT")).errors ==
          has("Interrupt", "which is saved"));
    CHECK(here.metric("run", "step") ==
          up_to(static_cast<int>(io::checkpoint_steps(here / "run/checkpoints").at(0))));
    CHECK(
        here.succeeds(
                "weft embed --weights run --data data --out a.npy && weft eval run --no-baselines")
            .out == has("84 rows", "checkpoints/step-", "Trained encoder"));
    CHECK(refusal(here, "flock run " + train + " --resume") == has("still going"));
  }
  const Workspace here;
  const std::string train =
      "timeout 60 weft train --data data --batch 8 --steps 1000000 --out run --overwrite";
  CHECK(shell(here,
              train + " & a=$!; " + train +
                  " & b=$!; while kill -0 $a && kill -0 $b; do sleep 0.01; done; kill $a $b; wait")
            .errors == has("still going"));
  CHECK(here.metric("run", "step") == up_to(here.summary("run")["steps_done"]));
}

TEST_CASE("a save to a full disk is an error, and the run resumes from the last checkpoint") {
  const Workspace here;
  const std::string train =
      "weft train --data data --batch 16 --steps 6 --checkpoint-every 2 --no-eval --out ";
  here.succeeds(
      train +
      "run && cp -r run unbroken && rm -r run/checkpoints/*[46] run/encoder* run/summary.json");
  const Outcome full = shell(here, "ulimit -f 200 && " + train + "run --resume");
  CHECK(full.status == 1);
  CHECK(full.errors == has("cannot save the checkpoint", "step-000000004", "File too large"));
  CHECK(here.succeeds("ls run/checkpoints").out == "step-000000002\n");
  CHECK(here.succeeds(train + "run --resume").out == has("Resuming after step 2"));
  CHECK(gap(here.encoder("run"), here.encoder("unbroken")) == 0);
  CHECK(here.metric("run", "step") == up_to(6));
  CHECK(here.succeeds(train + "run --resume").out == has("finished already"));
}

TEST_CASE("a resume that would change the mathematics is refused, with both values") {
  const Workspace here;
  write_photos(here / "photos", 8);
  write_photos(here / "others", 8, 50);
  shell(here,
        stopping("weft train --data photos --size 12 --batch 4 --steps 1000000 --out run", "TERM"));
  const std::string before = here.succeeds("cat run/*.json*").out;
  const auto with = [&](const std::string& flags) {
    return refusal(here, "weft train --out run --resume " + flags);
  };
  CHECK(with("--batch 6") == has("--batch 4", "--batch 6"));
  CHECK(with("--method vicreg --ranks 2") == has("--method simclr", "--method vicreg"));
  CHECK(with("--data others") == has("photos (8 files", "others (8 files"));
  CHECK(with("--data data") == has("photos", "[64, 1, 12, 12]"));
  CHECK(with("--epochs 2") == has("--steps 1000000", "--epochs 2"));
  CHECK(with("--set width=8") == has("--set width=128", "--set width=8"));
  CHECK(with("--size 16 --seed 1 --dtype f64") == has("--size 12", "--seed 1", "--dtype f32"));
  CHECK(with("--overwrite") == has("--resume", "--overwrite"));
  CHECK(refusal(here, "weft train --resume") == has("--out"));
  CHECK(refusal(here, "weft train --resume --out typo") == has("typo holds no run"));
  CHECK(here.succeeds("cat run/*.json*").out == before);

  here.succeeds(
      "weft train --data data --batch 8 --steps 1 --no-eval --micro-batch 3 --batch-norm per-chunk "
      "--ranks 2 --out chunks");
  CHECK(refusal(here, "weft train --resume --out chunks") == has("--ranks 2", "--ranks 1"));
}

TEST_CASE(
    "neither a failed overwrite, a broken pipe nor a lost folder costs a run its checkpoints") {
  const Workspace here;
  write_photos(here / "photos", 12);
  const std::string train =
      "weft train --data photos --size 12 --batch 4 --steps 1000000 --out run ";
  shell(here, "mkfifo pipe; cat pipe > seen & reader=$!; " + train +
                  "--ranks 2 > pipe 2>&1 & until grep -q images/s seen; do kill -0 $! || exit; "
                  "sleep 0.01; done; "
                  "kill $reader; wait $reader; kill $!; wait");
  const std::vector<std::int64_t> saved = io::checkpoint_steps(here / "run/checkpoints");
  REQUIRE(saved.size() == 1);

  const Outcome lost = shell(here, ": > run/summary.json; timeout 60 " + train +
                                       "--resume > log & until grep -q Resuming log; do kill -0 $! "
                                       "|| exit; sleep 0.01; done; rm photos/10[0-5].jpg; wait $!");
  CHECK(lost.status == 2);
  CHECK(lost.errors == has("have gone", "photos/10"));
  for (int i = 0; i < 2; ++i) CHECK(shell(here, train + "--overwrite --lr 1e30").status == 1);
  CHECK(io::checkpoint_steps(here / "run/overwritten-run/checkpoints") == saved);
  CHECK(refusal(here, "echo mine > run/report.html && " + train + "--overwrite") ==
        has("report.html", "--no-report"));
}

TEST_CASE("a config file is any TOML with the flags for keys, and other text gets its correction") {
  const Workspace here;
  const auto settings_from = [&](const std::string& text) {
    write_file(here / "my.toml", text);
    here.succeeds(
        "weft train --config my.toml --data data --steps 1 --no-report --out run --overwrite");
    return here.summary("run")["settings"];
  };
  const std::string plain =
      "method = \"simclr\"\nbatch = 12\nno_eval = true\nmean = [0.5]\n[set]\ntemperature = 0.25\n";
  const Json expected = settings_from(plain);
  CHECK(expected["batch"] == 12);
  std::string utf16 = "\xFE\xFF";
  for (const char letter : plain) utf16 += std::string{0, letter};
  for (const std::string& text :
       {"\xEF\xBB\xBF" + plain, utf16,
        std::string(
            "method = \"sim\\u0063lr\"\nbatch = +1_2\nno_eval = true\nmean = [\n  5e-1,\n]\n"
            "set = [\"temperature=0.25\"]"),
        std::string(
            "Method = 'SimCLR'\r\n\r\nBATCH = 0xC\r\nNo-Eval = true\r\nmean = 0.5\r\n[SET] # "
            "it\r\nTemperature = 0.25"),
        std::string(
            "method='''simclr'''\nbatch=12\nno_eval=true\nmean=0.5\nset={temperature=0.25}")})
    CHECK(settings_from(text) == expected);
  CHECK(settings_from("model = 'ResNet18'\nset.small_stem = true")["options"]["small_stem"] == 1);
  write_file(here / "my.toml", R"(out = "a\tb\u00e9")");
  here.succeeds("weft train --config my.toml --data data --steps 1 --no-eval --no-report");
  CHECK(fs::is_directory(here / "a\tb\u00e9"));

  const auto refused = [&](const std::string& text) {
    write_file(here / "bad.toml", text);
    return refusal(here, "weft train --config bad.toml");
  };
  CHECK(refused("\nbacth = 12\n") == has("line 2", "did you mean 'batch'"));
  CHECK(refused("no_eval = true\nseed = 1\nNo-Eval = false\n") ==
        has("line 3", "both true and false"));
  CHECK(refused("lr = 1\nseed = 1\nlr = 2\n") == has("line 3", "not TOML"));
  for (const auto& [typed, corrected] :
       std::map<std::string, std::string>{{"learning rate 0.5", "learning_rate = 0.5"},
                                          {"method = simclr", "method = 'simclr'"},
                                          {"Method: SimCLR", "Method = 'SimCLR'"},
                                          {"batch,12,,", "batch = 12"},
                                          {"batch = 12 ; a dozen", "batch = 12"},
                                          {"--no-eval", "no-eval = true"},
                                          {"no_eval\tTRUE", "no_eval = true"},
                                          {"lr = 0,001", "lr = 0.001"},
                                          {"lr = .5", "lr = 0.5"},
                                          {"mean = 0.1,0.2,0.3", "mean = [0.1,0.2,0.3]"},
                                          {R"(data = "C:\photos")", R"(data = 'C:\photos')"}})
    CHECK(refused(typed + "\nseed = 1\n") == has("line 1, column", "write `" + corrected + "`"));
  std::istringstream help(here.succeeds("weft train --help").out);
  for (std::string word; help >> word;) {
    if (word.starts_with("--") && word != "--config" &&
        word.find_first_not_of("-abcdefghijklmnopqrstuvwxyz23") == std::string::npos)
      CHECK(refused(word.substr(2) + " = 1\nunheard_of = 1\n") == has("line 2"));
  }
}

}  // namespace weft::test
