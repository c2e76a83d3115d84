// `weft run --verify`, which must pass right programs and no others.
#include "tests/tools/command.h"

namespace weft::test {
namespace {

const std::string trainee = "'" WEFT_COMMAND_FOLDER "/../tests/trainee' ";

/// Also checks that no temporary file is left.
Outcome with_own_temporaries(const TemporaryFolder& here, const std::string& script) {
  Outcome outcome = shell(here, "mkdir -p temporary; export TMPDIR=$PWD/temporary; " + script);
  CHECK(std::filesystem::is_empty(here / "temporary"));
  return outcome;
}

Outcome verified(const TemporaryFolder& here, const std::string& rest) {
  return with_own_temporaries(here, "weft run --verify -n 3 " + rest);
}

/// The last line of a verification that must fail.
std::string verdict_on(const std::string& rest) {
  const Outcome outcome = verified({}, rest);
  INFO(rest, "\n", outcome.out, outcome.errors);
  CHECK(outcome.status == 1);
  return outcome.errors.substr(outcome.errors.rfind("weft: "));
}

}  // namespace

TEST_CASE("verify passes right programs, and stops them before they save") {
  for (const char* variation :
       {"", "f64", "bf16", "f64 shard clip", "bf16 shard", "f64 partition"}) {
    const TemporaryFolder here;
    const Outcome outcome = verified(here, trainee + variation);
    INFO(std::string(variation), "\n", outcome.errors);
    CHECK(outcome.status == 0);
    CHECK(outcome.out == has("3 ranks train as one does for 5 steps"));  // of two optimizers
    CHECK_FALSE(std::filesystem::exists(here / "saved"));
  }
}

TEST_CASE("verify says how many steps it has compared, and what it has not") {
  CHECK(verified({}, trainee + "short").out == has("as one does for 4 steps"));
  CHECK(verified({}, trainee + "late-head").out == has("Not compared: 2 parameters"));
  CHECK(verified({}, "--verify-steps 8 " + trainee + "late-head").out == has("for 9 steps"));
  CHECK(verified({}, trainee + "diloco").out == has("as one does", "Not compared: rounds"));
}

TEST_CASE("verify names the first quantity that differs") {
  const std::map<std::string, std::string> verdicts{
      {"mean-of-means", "at step 1 on rank 0, the gradient of 'body.0.weight' differs"},
      {"mean-of-means shard", "the gradient of 'body.0.weight' differs"},
      {"times-ranks", "the gradient of 'body.0.weight' differs, with a relative error of 2.0e+00"},
      {"times-ranks bf16", "the gradient of 'body.0.weight' differs"},
      {"times-ranks partition", "the gradient of 'body.0.weight' differs"},
      {"scale", "the gradient of parameter 9 of the optimizer (shape [1]) differs"},
      {"head", "at step 2 on rank 0, the gradient of 'head.bias' differs"},
      {"slightly", "the gradient of 'body.0.weight' differs"},
      {"lr", "the learning rate of the optimizer differs"},
      {"decay", "the update of 'body.0.weight' differs"},
      {"drift", "at step 3 on rank 0, the value of 'centre' differs"},
      {"alone last-rank", "at step 1 on rank 2, the gradient of 'body.0.weight' differs"}};
  for (const auto& [fault, verdict] : verdicts) CHECK(verdict_on(trainee + fault) == has(verdict));
}

TEST_CASE("verify passes no program that it cannot compare") {
  CHECK(verdict_on("true") == has("without a step"));
  CHECK(verdict_on("false") == has("fails on one rank", "status 1"));
  CHECK(verdict_on(trainee + "zero") == has("gradient is zero"));
  CHECK(verdict_on(trainee + "alone") == has("identical copies", "dist::init"));
  CHECK(verdict_on(trainee + "crash") == has("on 3 it fails after 2 steps", "rank 1 exited"));
  CHECK(verdict_on(trainee + "fewer") == has("takes 2 steps", "took 5"));
  CHECK(verdict_on(trainee + "short more") == has("at step 5", "after the last one"));
  CHECK(verdict_on(trainee + "late-clock") == has("at step"));
  CHECK(verdict_on(trainee + "clock") == has("does not repeat itself on one rank"));
}

TEST_CASE("verify refuses flags that it cannot honour") {
  const TemporaryFolder here;
  CHECK(refusal(here, "weft run --verify -n 1 true") == has("-n 2 or more"));
  CHECK(refusal(here, "weft run --verify -n 2 --elastic true") == has("--elastic", "--verify"));
  CHECK(refusal(here, "weft run --verify-steps 4 -n 2 true") == has("without --verify"));
  CHECK(refusal(here, "TMPDIR=missing weft run --verify -n 2 true") == has("set TMPDIR"));
}

TEST_CASE("an interrupted verification lets no rank save, and removes its files") {
  const TemporaryFolder here;
  const Outcome outcome = with_own_temporaries(
      here,
      "weft run --verify -n 2 sh -c 'trap \"touch saved\" TERM; touch started; sleep 60 & wait' & "
      "until [ -e started ]; do sleep 0.02; done; kill $!; wait $!");
  CHECK(outcome.status == 1);
  CHECK(outcome.errors == has("stopped by signal 15"));
  CHECK_FALSE(std::filesystem::exists(here / "saved"));
}

TEST_CASE("weft train is verified without a write to its folder") {
  const TemporaryFolder here;
  write_dataset(here / "data", 64);
  const std::string train = "weft train --data data --batch 16 --out run --checkpoint-every 1";
  const Outcome outcome = verified(here, train);
  INFO(outcome.errors);
  CHECK(outcome.out == has("3 ranks train as one does for 3 steps"));
  CHECK(verified(here, train + " --resume").errors == has("leave out --resume"));
  CHECK_FALSE(std::filesystem::exists(here / "run"));
}

}  // namespace weft::test
