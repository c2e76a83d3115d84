// TOML with a value on each line, and what people type in its place.
#include "tools/config_file.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"
#include "training/spelling.h"

namespace weft::tools {
namespace {

using io::trimmed;

bool is_blank(std::string_view text) {
  return trimmed(text).empty() || trimmed(text).starts_with('#');
}

/// Takes a quoted string off the front. Between double quotes, \" and \\ stand for those two.
std::string take_quoted(std::string_view& text) {
  const char quote = text.front();
  std::string value;
  for (std::size_t i = 1; i < text.size(); ++i) {
    if (text[i] == quote) {
      text.remove_prefix(i + 1);
      return value;
    }
    if (quote == '"' && (text.substr(i, 2) == R"(\")" || text.substr(i, 2) == R"(\\)")) ++i;
    value += text[i];
  }
  fail("a quote is never closed");
}

std::string value_of(std::string_view text) {
  if (text.starts_with('"') || text.starts_with('\'')) {
    std::string value = take_quoted(text);
    if (!is_blank(text)) fail("'{}' follows the value; give one value", io::excerpt(trimmed(text)));
    return value;
  }
  std::string value(trimmed(text.substr(0, text.find('#'))));
  if (value.starts_with('[') && value.ends_with(']'))
    value = trimmed(value.substr(1, value.size() - 2));
  return value;
}

struct Setting {
  std::string key;  // in lower case
  std::string value;
};

/// A key on its own is true.
Setting setting_of(std::string_view line) {
  std::string key;
  if (line.starts_with('"') || line.starts_with('\'')) {
    key = take_quoted(line);
  } else {
    key = line.substr(0, line.find_first_of("=:;,| \t#\xC2"));
    line.remove_prefix(key.size());
  }
  if (is_blank(line)) return {io::lowercase(key), "true"};
  line = trimmed(line);
  if (std::string_view("=:;,|").find(line.front()) != std::string_view::npos) line.remove_prefix(1);
  return {io::lowercase(key), value_of(trimmed(line))};
}

std::string flag_of(std::string key) {
  std::ranges::replace(key, '_', '-');
  return key.starts_with("--") ? key.substr(2) : key;
}

class Reader {
 public:
  explicit Reader(const std::vector<std::string>& flags) : flags_(flags) {}

  /// Words before all settings, the first of which is like no flag.
  bool is_title(std::string_view line) const {
    if (!values_.empty() || !table_.empty() || line.starts_with('[') ||
        line.find_first_of("=:") != std::string_view::npos)
      return false;
    const std::string first = flag_of(io::lowercase(line.substr(0, line.find_first_of(";,|. \t"))));
    return first != "format-version" && training::suggestion(first, flags_).starts_with("use");
  }

  void read(std::string_view line) {
    if (line.starts_with('[')) {
      table_ = io::lowercase(value_of(line));
      if (table_ == "default") table_.clear();
      if (!table_.empty() && table_ != "set")
        fail("the table '{}' is unknown; the only one is [set]", io::excerpt(table_));
      return;
    }
    auto [key, value] = setting_of(line);
    if (!table_.empty()) key.insert(0, "set.");
    if (value.empty()) fail("'{}' is empty; give a value, or leave it out", io::excerpt(key));
    const std::string flag = flag_of(key);
    const bool is_path = flag == "data" || flag == "out" || flag == "init" || flag == "timeline";
    if (!is_path && value.find_first_not_of("0123456789_") == std::string::npos)
      std::erase(value, '_');  // as in 10_000
    if (key.starts_with("set.")) {
      std::ranges::replace(key, '-', '_');
      words.push_back(fmt::format("--set={}={}", key.substr(4), value));
    } else if (flag == "format-version") {
      if (value != "1")
        fail("it has format version {}, and this weft reads version 1", io::excerpt(value));
    } else if (std::ranges::find(flags_, flag) != flags_.end()) {
      words.push_back(fmt::format("--{}={}", flag, value));
    } else {
      fail("'{}' is unknown; {}", io::excerpt(key), training::suggestion(flag, flags_));
    }
    if (const std::string& first = values_.emplace(flag, value).first->second;
        first != value && flag != "set")
      fail("'{}' is both {} and {}; keep one", io::excerpt(key), io::excerpt(first),
           io::excerpt(value));
  }

  std::vector<std::string> words;

 private:
  const std::vector<std::string>& flags_;
  std::string table_;
  std::map<std::string, std::string> values_;
};

}  // namespace

std::vector<std::string> config_words(const std::string& path,
                                      const std::vector<std::string>& flags) {
  std::istringstream lines;
  try {
    lines.str(io::as_text(io::read_bytes(path, 1 << 20)));
  } catch (const InputError& error) {
    fail<InputError>("cannot read --config {}: {}; give a TOML file such as those in configs/",
                     path, error.what());
  }
  Reader reader(flags);
  std::string text;
  bool has_title = false;
  for (int number = 1; std::getline(lines, text); ++number) {
    const std::string_view line = trimmed(text);
    if (is_blank(line) || line.starts_with(';') ||
        line.find_first_not_of(",-") == std::string_view::npos)
      continue;
    try {
      if (!has_title && reader.is_title(line)) {
        has_title = true;
        fmt::print(stderr, "weft: {}, line {}: taking '{}' for a title; a # before it says so\n",
                   path, number, io::excerpt(line));
      } else {
        reader.read(line);
      }
    } catch (const Error& error) {
      fail<InputError>("{}, line {}: {}", path, number, error.what());
    }
  }
  return reader.words;
}

}  // namespace weft::tools
