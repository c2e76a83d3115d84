#include "tools/cli/config_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <map>
#include <regex>
#include <sstream>

#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::tools {
namespace {

/// In lower case, with `separator` between its words.
std::string normalized_key(std::string_view key, char separator) {
  std::string name = io::lowercase(key);
  std::ranges::replace(name, separator == '-' ? '_' : '-', separator);
  return name;
}

/// A value as a command line would give it. A list is joined with commas.
std::string word_for(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  if (!node.is_array()) fail("must be a string, a number, true, false or a list");
  std::vector<std::string> words;
  for (const toml::node& element : *node.as_array()) words.push_back(word_for(element));
  return fmt::format("{}", fmt::join(words, ","));
}

struct Reader {
  const std::string& path;
  const std::vector<std::string>& flags;
  std::vector<std::string> words = {};
  std::map<std::string, std::string> values = {};  ///< by flag

  /// Reads the keys in the file's order. `is_set` says that the table is [set].
  void read_table(const toml::table& table, bool is_set) {
    std::map<toml::source_position, std::string_view> keys;
    for (const auto& [key, node] : table) keys.emplace(key.source().begin, key.str());
    for (const auto& [position, key] : keys) {
      const toml::node& node = *table.get(key);
      if (!is_set && node.is_table() && io::lowercase(key) == "set") {
        read_table(*node.as_table(), true);
        continue;
      }
      try {
        read_key(is_set ? "set=" + normalized_key(key, '_') : normalized_key(key, '-'), node,
                 is_set);
      } catch (const Error& error) {
        fail<InputError>("{}, line {}: '{}' {}", path, position.line, io::excerpt(key),
                         error.what());
      }
    }
  }

  void read_key(const std::string& flag, const toml::node& node, bool is_set) {
    if (node.is_table()) fail("is a table, and the only one is [set]");
    std::string value = word_for(node);
    if (is_set && node.is_boolean()) value = value == "true" ? "1" : "0";
    if (flag == "format-version") {
      if (value != "1") fail("is version {}, and this weft reads version 1", io::excerpt(value));
    } else if (flag == "set" && node.is_array()) {
      for (const toml::node& one : *node.as_array()) words.push_back("--set=" + word_for(one));
    } else {
      if (!is_set && std::ranges::count(flags, flag) == 0)
        fail("is unknown; {}", io::suggestion(flag, flags));
      if (value.empty()) fail("is empty; give a value, or leave it out");
      // TOML allows both `no_eval` and `No-Eval`, which are one key here.
      if (const std::string& first = values.emplace(flag, value).first->second; first != value)
        fail("is both {} and {}; keep one", io::excerpt(first), io::excerpt(value));
      words.push_back(fmt::format("--{}={}", flag, value));
    }
  }
};

bool is_toml(const std::string& text) try {
  return !toml::parse(text).empty();
} catch (const toml::parse_error&) {
  return false;
}

/// Suggests the TOML for a line that seems to hold a key and a value. Empty if there is none.
std::string correction_of(const std::string& line) {
  static const std::regex setting(
      R"(\s*-*([\w.-]+(?: [A-Za-z]+(?=\s*[=:]| [\d.]))?)\s*[=:;,|]?\s*(["']?)(.*?)\2[\s,;]*(?:\s[#;].*)?)");
  std::smatch parts;
  if (line.size() > 500 || is_toml(line) || !std::regex_match(line, parts, setting)) return "";
  std::string key = parts[1];
  std::ranges::replace(key, ' ', '_');
  const std::string value = parts[3];
  const std::string number = std::regex_replace(value, std::regex(R"(^(\d*)[.,](\d+)$)"), "0$1.$2");
  for (const std::string& form :
       {value.empty() ? "true" : value, io::lowercase(value), number,
        number.empty() ? number : number.substr(1), "[" + value + "]", "'" + value + "'"}) {
    if (const std::string corrected = fmt::format("{} = {}", key, form); is_toml(corrected))
      return fmt::format("; write `{}`, or put # before a comment", io::printable(corrected));
  }
  return "";
}

std::string line_of(const std::string& text, std::size_t number) {
  std::istringstream lines(text);
  std::string line;
  while (number-- > 0) std::getline(lines, line);
  return line;
}

}  // namespace

std::vector<std::string> config_words(const std::string& path,
                                      const std::vector<std::string>& flags) {
  std::string text;
  try {
    text = io::to_utf8(io::read_bytes(path, 64 << 10));
  } catch (const InputError& error) {
    fail<InputError>("cannot read --config {}: {}; give a TOML file such as those in configs/",
                     path, error.what());
  }
  try {
    Reader reader{path, flags};
    reader.read_table(toml::parse(text), false);
    return reader.words;
  } catch (const toml::parse_error& error) {
    const toml::source_position position = error.source().begin;
    fail<InputError>("{}, line {}, column {}: this is not TOML ({}){}", path, position.line,
                     position.column, io::printable(error.description()),
                     correction_of(line_of(text, position.line)));
  }
}

}  // namespace weft::tools
