// Images whose values do not fit in 8 bits.
#include "datasets/value_range.h"
#include "tests/support/pictures.h"

namespace weft::test {
namespace {

Tensor all_pixels(const datasets::Images& images, Size2d size) {
  Tensor pixels;
  datasets::centre_crops(images, {.size = size},
                         [&](const datasets::Crops& crops) { pixels = crops.pixels; });
  return pixels;
}

datasets::Images in_files(const TemporaryFolder& folder, const Tensor& values) {
  for (std::int64_t i = 0; i < values.shape()[0]; ++i)
    write_file(folder / (std::to_string(i) + ".png"), png16_bytes(select(values, 0, i)));
  return datasets::discover(folder.path()).train.images;
}

}  // namespace

TEST_CASE("12-bit values in 16-bit PNG files fill the range, and every level stays distinct") {
  const TemporaryFolder folder;
  const Tensor values = reshape(arange(4 * 3 * 16 * 20), {4, 3, 16, 20});
  const datasets::Images images = in_files(folder, values);
  CHECK(images.range() == datasets::Range{0, 4095});
  CHECK(gap(all_pixels(images, {16, 20}), values.to(DType::f64) / 4095) < 1e-6);
  CHECK(gap(all_pixels(images.select({2}).with_range({1000, 3000}), {16, 20}),
            (slice(values, 0, 2, 3).to(DType::f64) - 1000) / 2000) < 1e-6);

  // A file of 8 bits among them keeps its own white.
  datasets::save_png(folder / "4.png", full({3, 16, 20}, 51, {DType::u8}));
  const Tensor mixed = all_pixels(datasets::discover(folder.path()).train.images, {16, 20});
  CHECK(gap(select(mixed, 0, 4), full({3, 16, 20}, 0.2)) < 1e-6);
}

TEST_CASE("values in a narrow band, negative ones, tiny ones and masks get a range of their own") {
  const TemporaryFolder folder;
  const Tensor steps = reshape(arange(1024), {4, 1, 16, 16});
  CHECK(in_files(folder, steps + 29'000).range() == datasets::Range{29'000, 30'023});
  const Tensor fractions = steps.to(DType::f64) / 1023;
  for (const Tensor& array :
       {steps, steps - 500, fractions, fractions * 1e-6, fractions * 7e4 - 3}) {
    io::save_npy(folder / "x.npy", array);
    CHECK(gap(datasets::discover(folder / "x.npy").train.images.pixels(), fractions) < 1e-6);
  }
  const TemporaryFolder masks;
  const Tensor mask = (scene(0, 8, 8) > 128).to(DType::u8);
  datasets::save_png(masks / "mask.png", mask);
  CHECK(gap(all_pixels(datasets::discover(masks.path()).train.images, 8), unsqueeze(mask, 0)) == 0);
}

TEST_CASE("an array is scaled once, from its stored values, by the range that is asked for") {
  const TemporaryFolder folder;
  const auto read = [&](const Tensor& array, const datasets::RangeChoice& choice) {
    io::save_npy(folder / "x.npy", array);
    return datasets::discover(folder / "x.npy", datasets::Wanted::labelled, {}, choice)
        .train.images.pixels();
  };
  const Tensor dark = reshape(arange(256), {1, 1, 16, 16});
  const Tensor levels = dark.to(DType::f64);
  const Tensor bytes = dark.to(DType::u8);
  CHECK(gap(read(dark, {.of_encoder = {{0, 4095}}}), levels / 4095) < 1e-6);
  CHECK(read(bytes, {.of_encoder = {{0, 4095}}}).dtype() == DType::u8);
  CHECK(gap(read(bytes, {.of_encoder = {{0, 100}}}), clamp(levels / 100, 0, 1)) < 1e-6);
  CHECK(gap(read(levels / 255, {.given = {{0, 1}}}), levels / 255) < 1e-6);
  CHECK(gap(read(levels / 1000, {.rounds_to_bytes = true}),
            (levels / 1000 * 255 + 0.5).to(DType::u8)) == 0);
  for (const double missing : {-9999.0, -3.4e38}) {
    const Tensor holed = masked_fill(levels / 1000, dark < 1, missing);
    CHECK(error_of<InputError>([&] { read(holed, {}); }) ==
          has("missing data", "--value-range 0.001,0.255"));
    CHECK(gap(read(holed, {.given = {{0, 0.255}}}), levels / 255) < 1e-6);
  }
}

TEST_CASE("values outside the range are clipped for scoring, as they are for training") {
  const Tensor pixels = tensor<float>({-2, 0.25, 16}, {1, 1, 1, 3});
  CHECK(values(datasets::normalize(pixels, {{0.5}, {0.25}})) == Values{-2, -1, 2});
}

TEST_CASE(
    "views of f32 images are those of the same images in bytes, from a tensor or from files") {
  const Tensor bytes = stack({scene(0, 24, 24), scene(1, 24, 24)});
  const Tensor floats = bytes.to(DType::f32) / 255;
  for (datasets::Augmentation augmentation :
       {datasets::Augmentation(), datasets::photo_augmentation()}) {
    for (const std::int64_t size : {10, 32}) {
      augmentation.size = size;
      const Tensor expected = datasets::augment(bytes, arange(2), augmentation);
      CHECK(gap(datasets::augment(floats.to(device()), arange(2), augmentation), expected) < 1e-4);
      const TemporaryFolder folder;
      const datasets::Images files = in_files(folder, bytes.to(DType::i64) * 257);
      datasets::Loader loader(files,
                              {.batch = 2, .views = {{augmentation, 2}}, .device = device()});
      const datasets::Batch batch = loader.next();
      CHECK(gap(batch.views[0], datasets::augment(bytes, batch.samples, augmentation)) < 1e-4);
    }
  }
}

}  // namespace weft::test
