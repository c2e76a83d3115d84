#pragma once

#include <algorithm>
#include <charconv>
#include <optional>

#include "io/text.h"
#include "tensor/fail.h"

namespace weft::inspect {

/// Reads the tokens of a line from left to right, and skips white space.
class Lexer {
 public:
  explicit Lexer(std::string text) : text_(std::move(text)) {}

  /// The offset of the next token.
  std::size_t offset() {
    while (next_ < text_.size() && is_space(text_[next_])) ++next_;
    return next_;
  }

  bool is_at_end() { return offset() == text_.size(); }

  // Each of these consumes the next token only if it matches.

  bool take(std::string_view symbol) {
    if (text_.compare(offset(), symbol.size(), symbol) != 0) return false;
    next_ += symbol.size();
    return true;
  }

  std::optional<double> take_number() {
    const char* first = text_.data() + offset();
    if (!is_digit(*first) && (*first != '.' || !is_digit(first[1]))) return std::nullopt;
    double number = 0;
    const auto [end, error] = std::from_chars(first, text_.data() + text_.size(), number);
    if (error != std::errc()) fail(next_, "this number is beyond the range of f64");
    next_ += end - first;
    return number;
  }

  std::optional<std::string> take_name() {
    const std::size_t first = offset();
    if (!is_letter(text_[first])) return std::nullopt;
    while (is_letter(text_[next_]) || is_digit(text_[next_])) ++next_;
    return text_.substr(first, next_ - first);
  }

  /// Throws an error such as "expected a number, but the text ends".
  [[noreturn]] void expected(const std::string& what) {
    fail(offset(), fmt::format("expected {}{}", what, is_at_end() ? ", but the text ends" : ""));
  }

  /// Throws an `InputError` that shows the text, with a caret under that byte.
  [[noreturn]] void fail(std::size_t offset, const std::string& cause) const {
    std::string line = text_;
    std::ranges::replace_if(line, is_space, ' ');
    // Whatever comes before a mistake has been understood, so it is ASCII.
    weft::fail<InputError>("{}\n  {}\n  {:{}}^", cause, io::printable(line), "", offset);
  }

 private:
  static bool is_digit(char c) { return c >= '0' && c <= '9'; }
  static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
  }
  static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\n' || c == '\r'; }

  std::string text_;
  std::size_t next_ = 0;
};

}  // namespace weft::inspect
