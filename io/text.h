// Text as people and their editors save it, and names as a terminal can show them.
#pragma once

#include <weft/tensor/api.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace weft::io {

/// A file in UTF-8, UTF-16 or UTF-32 as UTF-8, with lines that end in '\n' and no byte-order mark.
/// Anything else is an `InputError` that names no file.
WEFT_API std::string as_text(std::string_view bytes);

/// Without spaces, tabs and no-break spaces at its ends.
std::string_view trimmed(std::string_view text);
/// Only A to Z change.
WEFT_API std::string lowercase(std::string_view text);

/// As one line of UTF-8: control characters and stray bytes become "\x0a" and the like.
WEFT_API std::string printable(std::string_view name);
/// `printable`, and cut short if it is long, for a message that quotes a file's content.
WEFT_API std::string excerpt(std::string_view text);

/// "1 image", "2 images".
std::string counted(std::int64_t count, std::string_view noun);

}  // namespace weft::io
