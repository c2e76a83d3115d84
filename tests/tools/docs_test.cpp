// What the README and the docs show: their programs, fragments, links and flags.
#include <fmt/format.h>

#include <regex>
#include <set>

#include "tests/tools/command.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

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

/// The start of a shell command that compiles as a user would, through pkg-config.
std::string compiler() {
  return "unset LD_LIBRARY_PATH; export PKG_CONFIG_PATH='" + build +
         "/meson-uninstalled'; " WEFT_COMPILER " -std=c++20 ";
}

struct Block {
  std::string language;
  int line;  ///< of its first line of code
  std::string code;
};

struct Page {
  fs::path path;
  std::string prose;  ///< all that is outside the fenced blocks
  std::vector<Block> blocks;
};

Page read_page(const fs::path& path) {
  Page page{path, "", {}};
  std::istringstream text(read_file(path));
  bool is_fenced = false;
  std::string line;
  for (int number = 1; std::getline(text, line); ++number) {
    if (line.starts_with("```")) {
      is_fenced = !is_fenced;
      if (is_fenced) page.blocks.push_back({line.substr(3), number + 1, ""});
    } else {
      (is_fenced ? page.blocks.back().code : page.prose).append(line).append("\n");
    }
  }
  return page;
}

std::vector<Page> all_pages() {
  std::vector<Page> pages{read_page(root + "/README.md")};
  for (const auto& file : fs::recursive_directory_iterator(root + "/docs")) {
    if (file.path().extension() == ".md") pages.push_back(read_page(file.path()));
  }
  std::ranges::sort(pages, {}, &Page::path);
  return pages;
}

/// The pattern's first group, wherever it matches.
std::vector<std::string> matches(const std::string& text, const std::string& pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), {}};
}

/// The anchors that GitHub gives to a page's headings.
std::set<std::string> anchors_of(const Page& page) {
  std::set<std::string> anchors;
  for (const std::string& heading : matches(page.prose, "(?:^|\n)#+ (.*)")) {
    std::string anchor;
    for (const unsigned char letter : heading) {
      if (letter == ' ' || letter == '-') anchor += '-';
      if (std::isalnum(letter) != 0 || letter == '_')
        anchor += static_cast<char>(std::tolower(letter));
    }
    anchors.insert(anchor);
  }
  return anchors;
}

/// A class whose `run` holds the fragment. A function becomes a member, and is only compiled.
std::string as_class(const std::string& name, const Page& page, const Block& block) {
  const bool is_function = std::regex_search(block.code, std::regex(R"(^\w+ \w+\(.*\) \{\n)"));
  return fmt::format("struct {} : Context {{ void run() {{ {}\n#line {} \"{}\"\n{}{} }};\n", name,
                     is_function ? "}" : "", block.line, page.path.string(), block.code,
                     is_function ? "" : "}");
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
  const Outcome outcome = shell(here, compiler() +
                                          "-Wall -Wextra -Werror -MD -MF used fit.cpp "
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

TEST_CASE("dropping what PyTorch would have changed in place is a compiler warning") {
  const TemporaryFolder here;
  write_file(here / "dropped.cpp",
             "#include <weft/weft.h>\nusing namespace weft;\n"
             "void f(const Tensor& x, const Gradients& gradients) {\n"
             "  optim::clip_by_norm(gradients, 1);\n"
             "  x.to(DType::f64);\n}\n");
  CHECK(
      shell(here, WEFT_COMPILER " -std=c++20 -fsyntax-only -I'" + build + "' dropped.cpp").errors ==
      has("dropped.cpp:4:", "dropped.cpp:5:", "nodiscard"));
}

TEST_CASE("every fragment of C++ in the docs compiles, and runs on two ranks") {
  // These are only linked: they train for minutes, or have large models.
  const std::regex too_large(
      R"(training::train\(|fit_classifier\(|TransformerBlock\(512|resnet18\(|vit_base\()");
  std::string classes;
  std::string calls;
  int count = 0;
  for (const Page& page : all_pages()) {
    // The tests of the lessons compare these pages with the source.
    if (page.path.filename() == "tour.md" || page.path.parent_path().filename() == "lessons")
      continue;
    for (const Block& block : page.blocks) {
      if (block.language != "cpp" || block.code == readme_block("cpp")) continue;
      const std::string name = fmt::format("Fragment{}", ++count);
      classes += as_class(name, page, block);
      calls += fmt::format("std::cerr << \"{}:{}\\n\"; if ({}) docs::{}().run();\n",
                           page.path.filename().string(), block.line,
                           std::regex_search(block.code, too_large) ? "never" : "true", name);
    }
  }
  CHECK(count > 20);

  const TemporaryFolder here;
  write_file(here / "fragments.cpp",
             fmt::format("#include \"{}/tests/tools/docs_context.h\"\nnamespace docs {{\n{}}}\n"
                         "volatile bool never = false;\nint main() {{\n{}}}\n",
                         root, classes, calls));
  const Outcome outcome =
      shell(here, compiler() +
                      "fragments.cpp $(pkg-config --cflags --libs weft) -o fragments && "
                      "weft run -n 2 ./fragments");
  INFO(outcome.errors);
  CHECK(outcome.status == 0);
}

TEST_CASE("every link in the docs leads to a file, and to a heading that it has") {
  int count = 0;
  for (const Page& page : all_pages()) {
    const std::string prose = std::regex_replace(page.prose, std::regex("`[^`]*`"), "code");
    for (const std::string& link : matches(prose, R"(\]\(([^)\s]+)\))")) {
      if (link.find("://") != std::string::npos) continue;
      INFO(page.path.string(), " links to ", link);
      ++count;
      const std::size_t hash = link.find('#');
      const fs::path target =
          hash == 0 ? page.path : page.path.parent_path() / link.substr(0, hash);
      CHECK(fs::exists(target));
      if (hash != std::string::npos && fs::exists(target))
        CHECK(anchors_of(read_page(target)).contains(link.substr(hash + 1)));
    }
  }
  CHECK(count > 100);
}

TEST_CASE("every flag that the docs give a command is in that command's help") {
  std::vector<std::string> uses;  // each is a command's name, and text with its flags
  const auto collect = [&](const std::string& text, const std::string& pattern) {
    std::ranges::copy(matches(text, pattern), std::back_inserter(uses));
  };
  for (const Page& page : all_pages()) {
    collect(page.prose, "`weft ([a-z]+[^`]*)`");
    collect(page.prose, R"(\n\| `weft ([a-z]+.*))");  // a command's row in a table
    collect(page.prose, R"(# Flags of `weft ([a-z]+`.*(?:\n(?!#).*)*))");  // a section about one
    for (const Block& block : page.blocks) {
      if (block.language == "sh" || block.language == "console")
        collect(block.code, R"(\bweft ([a-z]+ (?:\\\n|.)*))");
    }
  }

  const TemporaryFolder here;
  const std::string flag = "(--[a-z][-a-z0-9]*)";
  std::map<std::string, std::vector<std::string>> known;
  int count = 0;
  for (const std::string& use : uses) {
    const std::string command = matches(use, "^([a-z]+)").at(0);
    if (!known.contains(command)) {
      const Outcome help = shell(here, fmt::format("weft {} --help", command));
      INFO("weft ", use);
      CHECK(help.status == 0);
      known[command] = matches(help.out + " --help", flag);
    }
    for (const std::string& shown : matches(use, flag)) {
      INFO("weft ", command, " ", shown);
      CHECK(std::ranges::count(known[command], shown) > 0);
      ++count;
    }
  }
  CHECK(count > 80);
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
