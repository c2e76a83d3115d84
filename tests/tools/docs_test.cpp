// The README's program, its output and its way to compile, and the other example.
#include "tests/tools/command.h"

namespace weft::test {
namespace {

const std::string root = WEFT_SOURCE_ROOT;
const std::string build = WEFT_COMMAND_FOLDER "/..";

/// The text of the README's first fenced block in `language`.
std::string readme_block(const std::string& language) {
  const std::string readme = read_file(root + "/README.md");
  const std::size_t fence = readme.find("```" + language + "\n");
  REQUIRE(fence != std::string::npos);
  const std::size_t begin = fence + language.size() + 4;
  return readme.substr(begin, readme.find("```", begin) - begin);
}

}  // namespace

TEST_CASE("the README's program is the example, and prints what the README says on 1 and 3 ranks") {
  CHECK(read_file(root + "/examples/fit.cpp") == has(readme_block("cpp"), "int main"));
  const TemporaryFolder here;
  CHECK(shell(here, "'" + build + "/examples/fit'").out == readme_block("text"));
  CHECK(shell(here, "weft run -n 3 '" + build + "/examples/fit'").out == readme_block("text"));
}

TEST_CASE(
    "a user's program builds through pkg-config, sees no dependency, and runs with nothing set") {
  const TemporaryFolder here;
  write_file(here / "fit.cpp", readme_block("cpp"));
  const Outcome outcome = shell(here, "unset LD_LIBRARY_PATH; export PKG_CONFIG_PATH='" + build +
                                          "/meson-uninstalled'; " WEFT_COMPILER
                                          " -std=c++20 -Wall -Wextra -Werror -MD -MF used fit.cpp "
                                          "$(pkg-config --cflags --libs weft) -o fit && ./fit");
  INFO(outcome.errors);
  CHECK(outcome.out == readme_block("text"));
  CHECK(shell(here, "grep -c 'weft/tensor/shape.h' used").status == 0);
  CHECK(
      shell(here, "grep -E '/(Eigen|oneapi|gloo|fmt|nlohmann)/|tensor/array.h' used").out.empty());
}

TEST_CASE("all the code in the table from PyTorch compiles") {
  const TemporaryFolder here;
  write_file(here / "table.cpp",
             "#include <weft/weft.h>\nusing namespace weft;\n"
             "void f(Tensor x, Tensor y, Tensor w, Tensor loss, optim::SGD& optimizer, Gradients "
             "gradients, nn::Linear& model, dist::Group world, std::string path) {\n"
             "#include \"cells\"\n}\n");
  const Outcome outcome =
      shell(here, "sed -n '/^## From PyTorch/,$p' '" + root +
                      "/docs/install.md' | cut -s -d '|' -f 3 | "
                      "grep -o '`[^`]*`' | sed 's/`\\(.*\\)`/{ \\1; }/' > cells && wc -l < cells "
                      "&& " WEFT_COMPILER " -std=c++20 -fsyntax-only -I'" +
                      build + "' table.cpp");
  INFO(outcome.errors);
  CHECK(outcome.status == 0);
  CHECK(std::stoi(outcome.out) > 20);
}

TEST_CASE("the hand-written Barlow Twins starts from the loss that weft train does") {
  const TemporaryFolder here;
  write_dataset(here / "data", 200);
  const Outcome by_hand = shell(here, "weft run -n 2 '" + build + "/examples/barlow_twins' 1 data");
  REQUIRE(by_hand.status == 0);
  CHECK(by_hand.out == has("kNN accuracy"));
  const double loss = std::stod(by_hand.out.substr(by_hand.out.find("loss") + 4));
  training::Trainer trainer(datasets::load(here / "data").train.images, {});
  CHECK(std::abs(loss - trainer.step().loss) < 0.01);  // it prints two decimals
}

}  // namespace weft::test
