// Every reader of files that weft wrote, for libFuzzer and for the seeded test.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace weft::test {

struct Parser {
  std::string name;
  /// Sound files.
  std::vector<std::string> seeds;
  /// It may throw an `InputError`. Any other exception is a fault, such as a result that breaks a
  /// rule.
  std::function<void(const std::string& bytes)> read;
};

/// They write in the working folder, which should be empty.
std::vector<Parser> parsers();

}  // namespace weft::test
