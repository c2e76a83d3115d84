#include <zlib.h>

#include "tests/support/pictures.h"

namespace weft::test {
namespace {

std::string sample(const std::string& name) {
  return read_file(fixtures_folder() / "images" / name);
}

Tensor decoded(const std::string& bytes) {
  const TemporaryFolder folder;
  write_file(folder / "image", bytes);
  return datasets::read_image(folder / "image");
}

std::string fault_of(const std::string& bytes) {
  return error_of<InputError>([&] { decoded(bytes); });
}

std::string big_endian(std::uint32_t x) {
  return {char(x >> 24), char(x >> 16), char(x >> 8), char(x)};
}

std::string chunk(const std::string& kind, const std::string& data) {
  const std::string body = kind + data;
  return big_endian(data.size()) + body +
         big_endian(crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

Tensor centre_of(const datasets::Images::Item& item, std::int64_t size) {
  Tensor pixels;
  datasets::centre_crops(
      {1, [&](std::int64_t) { return item; }}, {.size = size},
      [&](const datasets::Crops& crops) { pixels = select(crops.pixels, 0, 0); });
  return pixels;
}

}  // namespace

TEST_CASE("image files of every kind decode as they do in Pillow") {
  const NamedTensors shown = under(fixture("images"), "shown.");
  CHECK(shown.size() == 25);
  for (const auto& entry : shown) {
    INFO(entry.first);
    const bool is_converted = entry.first.starts_with("p3") || entry.first.starts_with("cmyk");
    CHECK(levels_apart(decoded(sample(entry.first)), entry.second) <= (is_converted ? 1 : 0));
  }
  CHECK(levels_apart(shown.at("p3.png"), shown.at("interlaced.png")) > 20);  // the profile matters
}

TEST_CASE("a PNG's own gamma is undone") {
  const TemporaryFolder folder;
  datasets::save_png(folder / "grey.png", full({1, 1, 1}, 64, {DType::u8}));
  const std::string bytes = read_file(folder / "grey.png");
  const std::string linear = bytes.substr(0, 33) + chunk("gAMA", big_endian(100'000)) +
                             bytes.substr(bytes.find("IDAT") - 4);
  CHECK(values(decoded(bytes)) == Values(3, 64));
  CHECK(values(decoded(linear)) == Values(3, std::round(255 * std::pow(64.0 / 255, 1 / 2.2))));
}

TEST_CASE("an image file is readable as long as its pixels are intact") {
  const std::string jpeg = jpeg_bytes(scene(0, 40, 56));
  const std::size_t scan = jpeg.find("\xFF\xDA");
  for (const std::string& bytes : {jpeg + "a video follows", jpeg.substr(0, jpeg.size() - 2),
                                   jpeg.substr(0, scan) + "stray" + jpeg.substr(scan)})
    CHECK(levels_apart(decoded(bytes), decoded(jpeg)) == 0);
  const std::string png = sample("alpha.png");
  CHECK(levels_apart(decoded(png.substr(0, png.size() - 12)), decoded(png)) == 0);

  CHECK(fault_of(jpeg.substr(0, jpeg.size() / 2) + std::string(100'000, 0)) == has("cut off"));
  const std::string progressive = sample("progressive.jpg");
  CHECK(fault_of(progressive.substr(0, progressive.rfind("\xFF\xC4"))) == has("cut off"));
  for (const std::string& whole : {jpeg, png, sample("restarts.jpg"), sample("progressive.jpg")}) {
    for (std::size_t size = 8; size + 24 < whole.size(); size += 3) {
      CAPTURE(size);
      CHECK(fault_of(whole.substr(0, size)) == has("image: it is cut off"));
    }
  }
}

TEST_CASE("other formats are named, and limits are stated") {
  CHECK(fault_of("") == has("empty"));
  CHECK(fault_of(big_endian(24) + "ftypavif") == has("it is AVIF"));
  CHECK(fault_of("GIF89a") == has("it is GIF"));
  CHECK(fault_of("<html>Not found") == has("HTML"));

  const auto claiming = [](std::uint32_t side) {
    const std::string png = sample("alpha.png");
    return png.substr(0, 8) +
           chunk("IHDR", big_endian(side) + big_endian(side) + png.substr(24, 5)) + png.substr(33);
  };
  CHECK(fault_of(claiming(20'000)) == has("20000 by 20000", "limit"));
  CHECK(fault_of(claiming(16'000)) == has("cannot hold"));
  std::string jpeg = sample("progressive.jpg");
  const std::size_t first = jpeg.find("\xFF\xDA");
  const std::size_t second = jpeg.find("\xFF\xC4", first);
  std::string endless = jpeg;
  for (int i = 0; i < 300; ++i) endless.insert(second, jpeg, first, second - first);
  CHECK(fault_of(endless) == has("scans", "limit"));
  CHECK(fault_of(jpeg.replace(jpeg.find("\xFF\xC2") + 5, 4, big_endian(0xF000F000))) ==
        has("limit"));
}

TEST_CASE("centre crops are torchvision's") {
  const NamedTensors expected = under(fixture("images"), "crops.");
  for (const std::string name : {"wide", "tall"}) {
    for (const int size : {5, 11, 16, 30})
      CHECK(levels_apart(centre_of(expected.at(name), size),
                         expected.at(name + "." + std::to_string(size))) <= 1);
  }
}

TEST_CASE("decoding a rotated, downscaled part of a JPEG gives the same views as the whole") {
  const TemporaryFolder folder;
  for (char orientation = 1; orientation <= 8; ++orientation) {
    const std::string path = folder / "photo.jpg";
    write_file(path, jpeg_bytes(scene(3, 301, 419), orientation));
    const Tensor whole = datasets::read_image(path);
    CHECK(levels_apart(centre_of(std::filesystem::path(path), 12), centre_of(whole, 12)) <= 2);
    // At 160 nothing is shrunk in the decoder. Then it is by 2, 4 and 8.
    for (const int size : {160, 60, 30, 12}) {
      const datasets::LoaderOptions options{
          .batch = 1, .size = size, .views = {{datasets::crop_and_flip({0.2, 0.25}), 1}}};
      datasets::Loader from_file(datasets::Images(std::vector{path}), options);
      datasets::Loader from_pixels(datasets::Images(unsqueeze(whole, 0)), options);
      for (int step = 0; step < 6; ++step)
        CHECK(255 * levels_apart(from_file.next().views[0], from_pixels.next().views[0]) <
              (size == 160 ? 1.1 : 8));
    }
  }
}

}  // namespace weft::test
