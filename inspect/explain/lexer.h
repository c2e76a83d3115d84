#pragma once

#include <optional>
#include <string>

namespace weft::inspect {

/// Throws an `InputError` that shows the text, with a caret under that byte.
[[noreturn]] void fail_at(const std::string& text, std::size_t offset, const std::string& cause);

/// Reads the tokens of a line from left to right, and skips white space.
class Lexer {
 public:
  explicit Lexer(std::string text) : text_(std::move(text)) {}

  /// The offset of the next token.
  std::size_t offset();
  bool is_at_end() { return offset() == text_.size(); }

  // Each of these consumes the next token only if it matches.
  bool take(std::string_view symbol);
  std::optional<double> take_number();
  std::optional<std::string> take_name();

  /// Throws an error such as "expected a number, but the text ends".
  [[noreturn]] void expected(const std::string& what);
  [[noreturn]] void fail(std::size_t offset, const std::string& cause) const {
    fail_at(text_, offset, cause);
  }

 private:
  std::string text_;
  std::size_t next_ = 0;
};

}  // namespace weft::inspect
