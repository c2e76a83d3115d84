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

/// In lower case, with `joint` between its words.
std::string spelt_with(char joint, std::string_view key) {
  std::string name = io::lowercase(key);
  std::ranges::replace(name, joint == '-' ? '_' : '-', joint);
  return name;
}

/// As on a command line, where a list of numbers has commas.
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

class Reader {
 public:
  Reader(const std::string& path, const std::vector<std::string>& flags)
      : path_(path), flags_(flags) {}

  /// In the order of the file.
  void read(const toml::table& table, bool is_set) {
    std::map<toml::source_position, const toml::key*> keys;
    for (const auto& [key, node] : table) keys.emplace(key.source().begin, &key);
    for (const auto& [place, key] : keys) {
      const toml::node& node = *table.get(*key);
      if (!is_set && node.is_table() && io::lowercase(key->str()) == "set") {
        read(*node.as_table(), true);
        continue;
      }
      try {
        is_set ? read_option(spelt_with('_', key->str()), node) : read_flag(key->str(), node);
      } catch (const Error& error) {
        fail<InputError>("{}, line {}: '{}' {}", path_, place.line, io::excerpt(key->str()),
                         error.what());
      }
    }
  }

  std::vector<std::string> words;

 private:
  void read_option(const std::string& name, const toml::node& node) {
    add("--set=" + name, node.is_boolean() ? node.value_or(false) ? "1" : "0" : word_for(node));
  }

  void read_flag(std::string_view key, const toml::node& node) {
    const std::string flag = spelt_with('-', key);
    if (node.is_table()) fail("is a table, and the only one is [set]");
    if (flag == "format-version") {
      if (word_for(node) != "1")
        fail("is version {}, and this weft reads version 1", io::excerpt(word_for(node)));
    } else if (flag == "set" && node.is_array()) {
      for (const toml::node& one : *node.as_array()) words.push_back("--set=" + word_for(one));
    } else if (std::ranges::find(flags_, flag) != flags_.end()) {
      add("--" + flag, word_for(node));
    } else {
      fail("is unknown; {}", io::suggestion(flag, flags_));
    }
  }

  /// TOML tells `no_eval` from `No-Eval`, and weft does not.
  void add(const std::string& flag, const std::string& value) {
    if (value.empty()) fail("is empty; give a value, or leave it out");
    if (const std::string& first = values_.emplace(flag, value).first->second; first != value)
      fail("is both {} and {}; keep one", io::excerpt(first), io::excerpt(value));
    words.push_back(flag + "=" + value);
  }

  const std::string& path_;
  const std::vector<std::string>& flags_;
  std::map<std::string, std::string> values_;
};

bool is_toml(const std::string& text) try {
  return !toml::parse(text).empty();
} catch (const toml::parse_error&) {
  return false;
}

/// How to write a line that seems to hold a key and a value, or else is words.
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
    Reader reader(path, flags);
    reader.read(toml::parse(text), false);
    return reader.words;
  } catch (const toml::parse_error& error) {
    const toml::source_position place = error.source().begin;
    fail<InputError>("{}, line {}, column {}: this is not TOML ({}){}", path, place.line,
                     place.column, io::printable(error.description()),
                     correction_of(line_of(text, place.line)));
  }
}

}  // namespace weft::tools
