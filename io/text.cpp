#include "io/text.h"

#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>

#include <algorithm>

#include "tensor/fail.h"

namespace weft::io {
namespace {

using namespace std::string_view_literals;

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

/// An output stream, as RapidJSON wants one.
struct Sink {
  using Ch = char;
  void Put(char byte) { text += byte; }  // NOLINT(readability-identifier-naming)
  std::string text;
};

}  // namespace

std::string as_text(std::string_view bytes) {
  rapidjson::MemoryStream stream(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> in(stream);
  Sink out;
  for (unsigned previous = 0; in.Peek() != 0 || stream.Tell() < bytes.size();) {
    const unsigned next = in.Peek();
    if (next == 0) fail<InputError>("it holds zero bytes, so it is not text; save it as UTF-8");
    if (next == '\r' || next == '\n') {
      in.Take();
      if (next == '\r' || previous != '\r') out.Put('\n');
    } else if (!rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>::Transcode(
                   in, out)) {
      fail<InputError>("line {} is not UTF-8; save it as UTF-8, which Excel calls \"CSV UTF-8\"",
                       1 + std::ranges::count(out.text, '\n'));
    }
    previous = next;
  }
  return std::move(out.text);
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
