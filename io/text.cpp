#include "io/text.h"

#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/stringbuffer.h>

#include <algorithm>
#include <numeric>

#include "tensor/fail.h"

namespace weft::io {
namespace {

using namespace std::string_view_literals;

/// The length of the first character, or 0 if it is invalid UTF-8, a control code or a line break.
std::size_t character_size(std::string_view text) {
  rapidjson::MemoryStream in(text.data(), text.size());
  unsigned code = 0;
  if (!rapidjson::UTF8<>::Decode(in, &code)) return 0;
  const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
  return is_control || code == 0x2028 || code == 0x2029 ? 0 : in.Tell();
}

/// The Levenshtein distance.
std::size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string to_utf8(std::string_view bytes) {
  rapidjson::MemoryStream stream(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> in(stream);
  rapidjson::StringBuffer out;
  for (unsigned previous = 0; in.Peek() != 0 || stream.Tell() < bytes.size();) {
    const unsigned next = in.Peek();
    if (next == 0) fail<InputError>("it holds zero bytes, so it is not text; save it as UTF-8");
    if (next == '\r' || next == '\n') {
      in.Take();
      if (next == '\r' || previous != '\r') out.Put('\n');
    } else if (!rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>::Transcode(
                   in, out)) {
      fail<InputError>("line {} is not UTF-8; save it as UTF-8, which Excel calls \"CSV UTF-8\"",
                       1 + std::ranges::count(std::string_view(out.GetString()), '\n'));
    }
    previous = next;
  }
  return out.GetString();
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
  constexpr std::size_t limit = 200;
  return printable(text.substr(0, limit)) + (text.size() > limit ? "..." : "");
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

std::string suggestion(const std::string& word, const std::vector<std::string>& known) {
  const auto nearest = std::ranges::min_element(
      known, {}, [&](const std::string& other) { return edit_distance(word, other); });
  if (nearest != known.end() &&
      edit_distance(word, *nearest) <= std::min<std::size_t>(2, word.size() / 2))
    return fmt::format("did you mean '{}'?", *nearest);
  return fmt::format("use {}", fmt::join(known, ", "));
}

}  // namespace weft::io
