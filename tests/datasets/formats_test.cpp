// WebP, TIFF and HEIC. Where a library is missing, its files must get an error that names it.
#include "datasets/image/decoder.h"
#include "datasets/value_range.h"
#include "optional_libraries.h"
#include "tests/support/pictures.h"

namespace weft::test {
namespace {

std::string path_of(const std::string& name) { return fixtures_folder() / "formats" / name; }

bool can_read(const std::string& name) {
  const auto [library, is_built] = name.ends_with(".webp")  ? std::pair("libwebp", WEFT_HAS_WEBP)
                                   : name.ends_with(".tif") ? std::pair("libtiff", WEFT_HAS_TIFF)
                                                            : std::pair("libheif", WEFT_HAS_HEIF);
  const std::string error = error_of<InputError>([&] { datasets::open_image(path_of(name)); });
  if (is_built && error != has("no HEVC decoder")) return true;
  CHECK(error == has(library));
  CHECK(error_of<InputError>([&] { datasets::discover(path_of(name)); }) == has(library, name));
  return false;
}

std::string decoding_fault(const std::string& bytes) {
  const auto file = std::as_bytes(std::span(bytes));
  return error_of<InputError>(
      [&] { datasets::open_image(std::vector(file.begin(), file.end()))->decode({}, 1); });
}

datasets::Crops all_crops(const datasets::Images& images, Size2d size) {
  datasets::Crops all;
  datasets::centre_crops(images, {.size = size},
                         [&](const datasets::Crops& crops) { all = crops; });
  return all;
}

/// Changes the value of a tag in a little-endian TIFF that Pillow wrote.
std::string with_tag(std::string tiff, char tag, char type, std::uint32_t value) {
  const std::size_t entry = tiff.find(std::string{tag, 1, type, 0, 1, 0, 0, 0});
  return tiff.replace(entry + 8, 4, reinterpret_cast<const char*>(&value), 4);
}

}  // namespace

TEST_CASE("WebP, TIFF and HEIC files of every kind decode as they do in Pillow") {
  const NamedTensors shown = under(fixture("formats"), "shown.");
  CHECK(shown.size() == 24);
  for (const auto& entry : shown) {
    const std::string& name = entry.first;
    INFO(name);
    if (!can_read(name)) continue;
    const bool is_converted =
        name.starts_with("p3") || name.starts_with("cmyk") || name.starts_with("pre");
    // libheif's versions round differently from YCbCr to RGB.
    const int tolerance = name.ends_with(".heic") ? 2 : is_converted ? 1 : 0;
    CHECK(levels_apart(datasets::read_image(path_of(name)), entry.second) <= tolerance);
  }
}

TEST_CASE("a TIFF's bands keep their values, in strips or tiles and planar or not") {
  if (!can_read("strips.tif")) return;
  const NamedTensors stored = under(fixture("formats"), "stored.");
  CHECK(stored.size() == 12);
  for (const auto& entry : stored) {
    INFO(entry.first);
    const Shape& shape = entry.second.shape();
    const datasets::Images file(std::vector{path_of(entry.first)}, shape[0]);
    const Tensor pixels = all_crops(file.with_range({0, 1}), {shape[1], shape[2]}).pixels;
    CHECK(gap(pixels, unsqueeze(entry.second, 0)) == 0);
  }
}

TEST_CASE("a folder of multi-band TIFFs gets their bands and range, and reports other images") {
  if (!can_read("strips.tif")) return;
  const TemporaryFolder folder;
  write_file(folder / "a.TIF", read_file(path_of("planar-tiles.tif")));
  write_file(folder / "b", read_file(path_of("strips.tif")));
  write_file(folder / "c.tiff", read_file(path_of("pages.tif")));
  const datasets::Collection data = datasets::discover(folder.path());
  REQUIRE(data.notes.size() == 2);
  CHECK(data.notes[0] == has("first page", "c.tiff"));
  CHECK(data.notes[1] == has("5 bands"));
  CHECK(data.train.images.range() == datasets::Range{0, 4095});
  const datasets::Crops crops = all_crops(data.train.images, {18, 21});
  const Tensor bands = fixture("formats").at("stored.strips.tif") / 4095;
  CHECK(gap(crops.pixels, stack({bands, bands})) < 1e-6);
  REQUIRE(crops.skipped.size() == 1);
  CHECK(crops.skipped[0].cause == has("3 bands, and not 5"));

  datasets::Loader loader(data.train.images, {.batch = 3, .size = 8, .views = {{{}, 2}}});
  CHECK(loader.next().views[0].shape() == Shape{6, 5, 8, 8});
  const datasets::Images infrared = datasets::discover(path_of("infrared.tif")).train.images;
  CHECK(gap(select(all_crops(infrared, {18, 21}).pixels, 0, 0),
            fixture("formats").at("stored.infrared.tif")) == 0);
}

TEST_CASE("a TIFF whose lowest value marks missing data needs a range") {
  if (!can_read("missing.tif")) return;
  const auto range = [](const datasets::RangeChoice& choice) {
    return datasets::discover(path_of("missing.tif"), datasets::Wanted::all_images, {}, choice)
        .train.images.range();
  };
  CHECK(error_of<InputError>([&] { range({}); }) ==
        has("missing.tif", "-9999", "--value-range 310,1054"));
  CHECK(range({.given = {{0, 2000}}}) == datasets::Range{0, 2000});
  CHECK(range({.of_encoder = {{0, 2000}}}) == datasets::Range{0, 2000});
}

TEST_CASE("a TIFF's range whitens no other image, and without a range it is not clipped") {
  if (!can_read("infrared.tif")) return;
  const TemporaryFolder folder;
  write_file(folder / "depth.tif", read_file(path_of("doubles.tif")));
  write_file(folder / "damaged.jpg", "no image");
  CHECK(datasets::discover(folder.path()).train.images.range()->high < 255);
  write_file(folder / "photo.tif", read_file(path_of("lzw.tif")));
  CHECK(error_of<InputError>([&] { datasets::discover(folder.path()); }) ==
        has("depth.tif", "other images have 8 bits"));
  CHECK(error_of<InputError>([] { datasets::read_image(path_of("missing.tif")); }) ==
        has("not from 0 to 1"));
}

TEST_CASE("a WebP, TIFF or HEIC file that is cut off is never read in part") {
  for (const std::string name : {"lossy.webp", "lossless.webp", "alpha.webp", "planar-tiles.tif",
                                 "strips.tif", "palette.tif", "plain.heic"}) {
    if (!can_read(name)) continue;
    const std::string whole = read_file(path_of(name));
    INFO(name);
    CHECK(decoding_fault(whole + "a video follows") == "no error");
    CHECK(decoding_fault(whole.substr(0, whole.size() - 9)) == has("cut off"));
    for (std::size_t size = 12; size < whole.size(); size += 7) {
      CAPTURE(size);
      CHECK(decoding_fault(whole.substr(0, size)) != "no error");
    }
  }
}

TEST_CASE("a damaged TIFF is refused, and so is one past a limit") {
  if (!can_read("lzw.tif")) return;
  std::string jpeg = read_file(path_of("jpeg.tif"));
  CHECK(decoding_fault(jpeg.replace(jpeg.find("\xFF\xDA") + 30, 2, "\xFF\xD9")) == has("damaged"));
  CHECK(decoding_fault(read_file(path_of("strips.tif")).replace(500, 9, 9, 'x')) == has("damaged"));

  const auto claiming = [](std::uint32_t width, std::uint32_t height) {
    constexpr char long_type = 4;
    const std::string tiff = with_tag(read_file(path_of("alpha.tif")), 0x16, long_type, height);
    return with_tag(with_tag(tiff, 0, long_type, width), 1, long_type, height);
  };
  CHECK(decoding_fault(claiming(20'000, 20'000)) == has("20000 by 20000", "limit"));
  CHECK(decoding_fault(claiming(16'000, 16'000)) == has("cannot hold"));
}

}  // namespace weft::test
