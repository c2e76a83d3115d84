#include "io/text.h"

#include <iconv.h>

#include <algorithm>

#include "tensor/fail.h"

namespace weft::io {
namespace {

using namespace std::string_view_literals;

std::string to_utf8(std::string bytes, const char* encoding) {
  std::string text(2 * bytes.size(), 0);
  char* from = bytes.data();
  char* to = text.data();
  std::size_t left = bytes.size();
  std::size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) != -1) {
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
  }
  if (left > 0)
    fail<InputError>("it cannot be read as the {} that it is marked as; save it as UTF-8",
                     encoding);
  text.resize(text.size() - room);
  return text;
}

/// The bytes of the character at the front, or 0 if that is a control character or not UTF-8.
std::size_t character_size(std::string_view text) {
  const auto at = [&](std::size_t i) {
    return i < text.size() ? static_cast<unsigned char>(text[i]) : 0;
  };
  const int lead = at(0);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const int least = lead == 0xC2 || lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  for (std::size_t i = 2; i < size; ++i) {
    if ((at(i) & 0xC0) != 0x80) return 0;
  }
  const bool ends_line = text.starts_with("\u2028") || text.starts_with("\u2029");
  return at(1) >= least && at(1) <= most && !ends_line ? size : 0;
}

}  // namespace

std::string as_text(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) {
    bytes = to_utf8(std::move(bytes), "UTF-32");
  } else if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    bytes = to_utf8(std::move(bytes), "UTF-16");
  }
  if (bytes.find('\0') != std::string::npos)
    fail<InputError>(
        "it holds zero bytes, so it is not text, or is UTF-16 with no mark; save it as UTF-8");
  std::string text;
  text.reserve(bytes.size());
  for (std::size_t i = bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < bytes.size(); ++i) {
    if (bytes[i] != '\r') {
      text += bytes[i];
    } else if (bytes[i + 1] != '\n') {
      text += '\n';
    }
  }
  return text;
}

std::string_view trimmed(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" "sv, "\t"sv, "\u00A0"sv}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string printable(std::string_view name) {
  std::string shown;
  while (!name.empty()) {
    const std::size_t size = character_size(name);
    shown += size > 0 ? std::string(name.substr(0, size))
                      : fmt::format("\\x{:02x}", static_cast<unsigned char>(name[0]));
    name.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return shown;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t most = 200;
  return printable(text.substr(0, most)) + (text.size() > most ? "..." : "");
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

}  // namespace weft::io
