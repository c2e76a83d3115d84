// Decoding text files, and formatting text for messages.
#pragma once

#include <weft/tensor/api.h>

#include <cstdint>
#include <string>
#include <vector>

namespace weft::io {

/// Converts UTF-8, UTF-16 or UTF-32 to UTF-8 with '\n' line endings and no byte-order mark. For
/// anything else it throws an `InputError`, which does not name the file.
WEFT_API std::string to_utf8(std::string_view bytes);

/// Removes spaces, tabs and no-break spaces from both ends.
std::string_view trimmed(std::string_view text);
/// Only A to Z change.
WEFT_API std::string lowercase(std::string_view text);

/// Makes one line of valid UTF-8, by escaping control characters and invalid bytes as in "\x0a".
WEFT_API std::string printable(std::string_view name);
/// Like `printable`, but truncated if it is long, for a message that quotes a file's content.
WEFT_API std::string excerpt(std::string_view text);

/// Formats a count with its noun: "1 image", "2 images".
std::string counted(std::int64_t count, std::string_view noun);

/// A hint for a `word` that is not `known`: "did you mean 'epochs'?", or "use a, b, c".
WEFT_API std::string suggestion(const std::string& word, const std::vector<std::string>& known);

}  // namespace weft::io
