#include "tests/fuzz/parsers.h"

#include <random>

#include "io/csv.h"
#include "tensor/on_exit.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

std::string mutated(std::string bytes, std::mt19937& random) {
  const std::string telling("\0\xFF\x7F\x80\"\n,=[{9-", 12);
  for (std::size_t edits = 1 + random() % 3; edits > 0 && !bytes.empty(); --edits) {
    const std::size_t place = random() % bytes.size();
    const std::size_t kind = random() % 8;
    if (kind < 3) bytes[place] = static_cast<char>(random());
    if (kind == 3 || kind == 4) bytes[place] = telling[random() % telling.size()];
    if (kind == 5) bytes.insert(place, bytes.substr(random() % bytes.size(), random() % 16));
    if (kind == 6) bytes.erase(place, random() % 8);
    if (kind == 7) bytes.resize(place);
  }
  return bytes;
}

}  // namespace

TEST_CASE("every parser reads a corrupt file safely, or refuses it with an input error") {
  const TemporaryFolder folder;
  const OnExit back(
      [before = std::filesystem::current_path()] { std::filesystem::current_path(before); });
  std::filesystem::current_path(folder.path());
  for (const Parser& parser : parsers()) {
    INFO(parser.name);
    for (const std::string& seed : parser.seeds) CHECK_NOTHROW(parser.read(seed));
    std::mt19937 random(1);
    int refused = 0;
    constexpr int draws = 1500;
    for (int draw = 0; draw < draws; ++draw) {
      CAPTURE(draw);
      const std::string bytes = mutated(parser.seeds[draw % parser.seeds.size()], random);
      refused += error_of<InputError>([&] { parser.read(bytes); }) == "no error" ? 0 : 1;
    }
    CHECK(refused > 0);
    CHECK(refused < draws);
  }
}

TEST_CASE("any cells come back from a CSV file as they were written") {
  std::mt19937 random(2);
  const std::string letters = "ab \t\",;|\n";
  for (const char separator : {',', ';', '\t', '|', ' '}) {
    std::vector<std::vector<std::string>> rows(200);
    std::string text;
    for (std::vector<std::string>& row : rows) {
      row.resize(1 + random() % 4);
      for (std::string& cell : row) {
        text += '"';
        for (std::size_t size = random() % 5 + (&cell == &row.back() ? 1 : 0); size > 0; --size) {
          cell += letters[random() % letters.size()];
          text.append(cell.back() == '"' ? 2 : 1, cell.back());
        }
        text += {'"', &cell == &row.back() ? '\n' : separator};
      }
    }
    io::CsvReader reader(text, separator);
    for (const std::vector<std::string>& row : rows) CHECK(reader.next()->cells == row);
    CHECK_FALSE(reader.next());
  }
}

}  // namespace weft::test
