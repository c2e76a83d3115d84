#pragma once

#include <optional>
#include <string>

namespace weft::inspect {

/// An `InputError` that shows the text, with a caret under that byte.
[[noreturn]] void fail_at(const std::string& text, std::size_t place, const std::string& cause);

/// Reads a line of text from left to right, and passes over spaces.
class Cursor {
 public:
  explicit Cursor(std::string text) : text_(std::move(text)) {}

  /// That of the next word or sign.
  std::size_t place();
  bool is_at_end() { return place() == text_.size(); }

  // Each moves on only if that comes next.
  bool take(std::string_view sign);
  std::optional<double> take_number();
  std::optional<std::string> take_name();

  /// "expected a number, but the text ends".
  [[noreturn]] void expected(const std::string& what);
  [[noreturn]] void fail(std::size_t place, const std::string& cause) const {
    fail_at(text_, place, cause);
  }

 private:
  std::string text_;
  std::size_t next_ = 0;
};

}  // namespace weft::inspect
