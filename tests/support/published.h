#pragma once

#include "tests/support/support.h"

namespace weft::test {

/// One of the tiny models of make_published.py, in a folder as its library saved it.
struct PublishedModel : TemporaryFolder {
  explicit PublishedModel(const std::string& name) {
    const NamedTensors all = io::load_safetensors(fixtures_folder() / "published.safetensors");
    photo = all.at("photo");
    expected = under(all, name + "/");
    for (const auto& [file, content] : under(expected, "files/")) {
      const auto bytes = content.to_vector<std::uint8_t>();
      write_file(*this / file, {bytes.begin(), bytes.end()});
    }
  }

  /// Replaces the first such text in one of its files.
  void edit(const std::string& file, const std::string& from, const std::string& to) const {
    std::string text = read_file(*this / file);
    const std::size_t at = text.find(from);
    REQUIRE(at != std::string::npos);
    write_file(*this / file, text.replace(at, from.size(), to));
  }

  Tensor photo;
  /// The library's "pixels" for the photo, their "features", and perhaps their "logits".
  NamedTensors expected;
};

}  // namespace weft::test
