// TOML with a value on each line, and what people type in its place.
#include "tools/config_file.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "io/files.h"
#include "io/spelling.h"
#include "io/text.h"
#include "tensor/fail.h"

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
    if (quote == '"' && text.substr(i, 2) == R"(\u)")
      fail("\\u is not read; write the letter itself");
    if (quote == '"' && (text.substr(i, 2) == R"(\")" || text.substr(i, 2) == R"(\\)")) ++i;
    value += text[i];
  }
  fail("a quote is never closed");
}

/// A list of numbers keeps its commas, and a list of one string is that string.
std::string value_of(std::string_view text) {
  const bool is_list = text.starts_with('[');
  if (is_list) text = trimmed(text.substr(1));
  if (text.starts_with('"') || text.starts_with('\'')) {
    std::string value = take_quoted(text);
    text.remove_prefix(std::min(text.find_first_not_of(is_list ? " \t,;]" : " \t,;"), text.size()));
    if (!is_blank(text)) fail("'{}' follows the value; give one value", io::excerpt(text));
    return value;
  }
  text = text.substr(0, std::min(text.find('#'), text.find(" ; ")));
  return std::string(
      trimmed(text.substr(0, text.find_last_not_of(is_list ? " \t,;]" : " \t,;") + 1)));
}

bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789_.eE+-") == std::string_view::npos;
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
    if (!is_path && is_number(value)) std::erase(value, '_');  // as in 10_000
    if (key.starts_with("set.")) {
      std::ranges::replace(key, '-', '_');
      words.push_back(fmt::format("--set={}={}", key.substr(4), value));
    } else if (flag == "format-version") {
      if (value != "1")
        fail("it has format version {}, and this weft reads version 1", io::excerpt(value));
    } else if (std::ranges::find(flags_, flag) != flags_.end()) {
      words.push_back(fmt::format("--{}={}", flag, value));
    } else {
      fail("'{}' is unknown; {}", io::excerpt(key), io::suggestion(flag, flags_));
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

struct Line {
  int number;
  std::string text;
};

/// Those that say something. A list that spans several is one.
std::vector<Line> lines_of(const std::string& text) {
  std::vector<Line> lines;
  std::istringstream stream(text);
  bool is_in_list = false;
  std::string whole;
  for (int number = 1; std::getline(stream, whole); ++number) {
    const std::string_view line = trimmed(whole);
    if (is_blank(line) || line.starts_with(';') ||
        line.find_first_not_of(",-") == std::string_view::npos)
      continue;
    if (!is_in_list) lines.push_back({number, ""});
    const std::string_view code = trimmed(line.substr(0, line.find('#')));
    is_in_list = is_in_list ? !code.ends_with(']') : code.ends_with('[');
    lines.back().text += is_in_list ? code : line;
  }
  return lines;
}

/// Whether the first line is words, and no setting. Where the other lines have a sign between key
/// and value, the words may even start with a flag's name.
bool has_title(const std::vector<Line>& lines, const std::vector<std::string>& flags) {
  if (lines.empty()) return false;
  const std::string& line = lines.front().text;
  if (line.find('=') != std::string::npos || line.find_first_of("[\"'-") == 0) return false;
  const std::size_t end = std::min(line.find_first_of(":;,| \t#"), line.size());
  const std::string_view rest = trimmed(
      std::string_view(line).substr(std::min(line.find_first_not_of(":;,| \t", end), line.size())));
  if (is_number(rest) || (line[end] == ':' && rest.find(' ') == std::string_view::npos))
    return false;
  const bool others_have_signs =
      lines.size() > 1 && lines[1].text.find_first_of("=:") != std::string::npos;
  if (others_have_signs && line[end] == ' ' && !is_blank(rest) && !rest.starts_with(':'))
    return true;
  const std::string first = flag_of(io::lowercase(line.substr(0, end)));
  return !first.starts_with("set.") && io::suggestion(first, flags).starts_with("use");
}

}  // namespace

std::vector<std::string> config_words(const std::string& path,
                                      const std::vector<std::string>& flags) {
  std::vector<Line> lines;
  try {
    lines = lines_of(io::as_text(io::read_bytes(path, 1 << 20)));
  } catch (const InputError& error) {
    fail<InputError>("cannot read --config {}: {}; give a TOML file such as those in configs/",
                     path, error.what());
  }
  if (has_title(lines, flags)) {
    fmt::print(stderr, "weft: {}, line {}: taking '{}' for a title; a # before it says so\n", path,
               lines[0].number, io::excerpt(lines[0].text));
    lines.erase(lines.begin());
  }
  Reader reader(flags);
  for (const Line& line : lines) {
    try {
      reader.read(line.text);
    } catch (const Error& error) {
      const bool may_be_title = &line == lines.data() && line.text.find('=') == std::string::npos;
      fail<InputError>("{}, line {}: {}{}", path, line.number, error.what(),
                       may_be_title ? " (before a title, put #)" : "");
    }
  }
  return reader.words;
}

}  // namespace weft::tools
