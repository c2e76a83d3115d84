#include <cmath>

#include "tests/support/support.h"

namespace weft::test {
namespace {

constexpr std::int64_t side = 20;
constexpr std::int64_t draws = 400;

const datasets::Augmentation nothing{.crop_area = {1, 1},
                                     .crop_aspect = {1, 1},
                                     .flip_probability = 0,
                                     .gamma = {1, 1},
                                     .brightness = {1, 1},
                                     .erase_probability = 0};

Tensor random_images(std::int64_t count, std::int64_t channels) {
  manual_seed(0);
  return (256 * rand({count, channels, side, side})).to(DType::u8);
}

Tensor flat_image(double level) { return full({1, 1, side, side}, level, {.dtype = DType::u8}); }

/// Calls `measure` on each of many views of one image, and returns the results in rising order.
Values measured(const Tensor& image, const datasets::Augmentation& augmentation,
                const std::function<double(const Values&)>& measure) {
  const Tensor views = datasets::augment(image, arange(1), augmentation, {.views = draws});
  Values results;
  for (std::int64_t i = 0; i < draws; ++i)
    results.push_back(measure(values(slice(views, 0, i, i + 1))));
  std::sort(results.begin(), results.end());
  return results;
}

/// Checks that sorted samples are uniform from `low` to `high`, by Kolmogorov's test at 0.1%.
void check_uniform(const Values& sorted, double low, double high) {
  double distance = 0;
  for (std::int64_t i = 0; i < draws; ++i) {
    const double quantile = (static_cast<double>(i) + 0.5) / draws;
    distance = std::max(distance, std::abs((sorted[i] - low) / (high - low) - quantile));
  }
  CHECK(distance < 1.95 / std::sqrt(draws));
}

}  // namespace

TEST_CASE("with no augmentation a view is the normalised image, or its mirror image") {
  const Tensor images = random_images(3, 3);
  datasets::Augmentation augmentation = nothing;
  augmentation.statistics = {{0.1, 0.5, 0.9}, {0.2, 0.4, 2}};
  const Tensor expected =
      (images.to(DType::f64) / 255 - tensor<double>({0.1, 0.5, 0.9}, {3, 1, 1})) /
      tensor<double>({0.2, 0.4, 2}, {3, 1, 1});
  CHECK(gap(datasets::normalize(images, augmentation.statistics), expected) < 1e-6);
  CHECK(gap(datasets::augment(images, arange(3), augmentation, {.views = 1}), expected) < 1e-6);
  augmentation.flip_probability = 1;
  CHECK(gap(datasets::augment(images, arange(3), augmentation, {.views = 1}),
            index_select(expected, 3, side - 1 - arange(side))) < 1e-6);
}

TEST_CASE("a view depends on its seed, epoch, sample and number, and not on its batch") {
  const Tensor images = random_images(200, 1);
  const Tensor all = datasets::augment(images, arange(200), {}, {.seed = 5, .epoch = 2});
  const auto of_sample_7 = [&](std::uint64_t seed, std::int64_t epoch) {
    return datasets::augment(images, tensor<std::int64_t>({7}), {}, {.seed = seed, .epoch = epoch});
  };
  CHECK(gap(of_sample_7(5, 2), index_select(all, 0, tensor<std::int64_t>({7, 207}))) == 0);
  CHECK(gap(of_sample_7(5, 2), of_sample_7(5, 3)) > 0.1);
  CHECK(gap(of_sample_7(5, 2), of_sample_7(6, 2)) > 0.1);
  CHECK(gap(slice(all, 0, 7, 8), slice(all, 0, 207, 208)) > 0.1);
  CHECK(datasets::augment(images, arange(0), {}).shape() == Shape{0, 1, side, side});
}

TEST_CASE("the crops of a wide image stay in their range of aspect ratios") {
  // Each pixel holds its column, or its row, so a view's range of values is its crop's size.
  const Tensor columns = expand(arange(200), {50, 200});
  const Tensor rows = expand(unsqueeze(arange(50), 1), {50, 200});
  datasets::Augmentation crop = nothing;
  crop.crop_area = {0.2, 1};
  crop.crop_aspect = {0.75, 4.0 / 3};
  const Tensor views = 255 * datasets::augment(unsqueeze(stack({columns, rows}), 0).to(DType::u8),
                                               zeros({1}, {DType::i64}), crop, {.views = 200});
  const Tensor sizes = max(views, {2, 3}) - min(views, {2, 3});
  CHECK(max(select(sizes, 1, 0) / select(sizes, 1, 1)).item<double>() < 1.4);
}

TEST_CASE("a crop has the area and aspect ratio asked for, anywhere in the image") {
  // Bilinear sampling keeps a ramp a ramp, and its slopes give the crop's width and height.
  const Tensor steps = arange(side) * 6;
  const Tensor ramp = reshape(steps + reshape(steps, {side, 1}), {1, 1, side, side}).to(DType::u8);
  constexpr std::int64_t middle = side * side / 2 + side / 2;
  const auto width = [](const Values& v) { return (v[middle + 1] - v[middle]) * 255 / 6; };
  const auto height = [](const Values& v) { return (v[middle + side] - v[middle]) * 255 / 6; };

  datasets::Augmentation crop = nothing;
  crop.crop_area = {0.1, 0.4};
  crop.crop_aspect = {0.5, 2};
  check_uniform(measured(ramp, crop, [&](auto& v) { return width(v) * height(v); }), 0.1, 0.4);
  check_uniform(measured(ramp, crop, [&](auto& v) { return std::log2(width(v) / height(v)); }), -1,
                1);

  crop.crop_area = {0.5, 0.5};  // the whole width and half the height, so only its top edge varies
  crop.crop_aspect = {1.99999, 1.99999};
  check_uniform(measured(ramp, crop, [](auto& v) { return v[middle] * 255 / 6 - 10 - 4.75; }), 0,
                10);
}

TEST_CASE("flips, gamma and brightness are drawn as stated") {
  datasets::Augmentation tone = nothing;
  tone.gamma = datasets::Augmentation().gamma;
  check_uniform(measured(flat_image(51), tone,
                         [](auto& v) { return std::log(std::log(v[0]) / std::log(0.2)); }),
                -0.7, 0.7);
  CHECK(measured(flat_image(0), tone, [](auto& v) { return v[0]; }).back() < 1e-7);

  tone = nothing;
  tone.brightness = {0.6, 1.4};
  check_uniform(measured(flat_image(51), tone, [](auto& v) { return v[0] / 0.2; }), 0.6, 1.4);
  CHECK(measured(flat_image(255), tone, [](auto& v) { return v[0]; }).back() == 1);

  tone = nothing;
  tone.flip_probability = 0.25;
  const Tensor ramp = broadcast_to(arange(side), {1, 1, side, side}).to(DType::u8);
  const Values flipped = measured(ramp, tone, [](auto& v) { return v[0] > v[1] ? 1 : 0; });
  CHECK(std::abs(std::count(flipped.begin(), flipped.end(), 1) - draws / 4) < 30);
}

TEST_CASE("vertical flips and quarter turns reorient views, and change no other draw") {
  const Tensor image = random_images(1, 3);
  datasets::Augmentation augmentation = datasets::photo_augmentation();
  const auto views = [&] {
    return datasets::augment(image, arange(1), augmentation, {.views = draws});
  };
  const auto count_equal = [](const Tensor& a, const Tensor& b) {
    return sum(equal(max(abs(a - b), {1, 2, 3}), 0).to(DType::i64)).item<std::int64_t>();
  };
  const Tensor upright = views();
  augmentation.vertical_flip_probability = 0.25;
  const std::int64_t flipped = count_equal(views(), flip(upright, 2));
  CHECK(std::abs(flipped - draws / 4) < 30);
  CHECK(count_equal(views(), upright) == draws - flipped);

  Tensor expected = views();
  augmentation.quarter_turns = true;
  const Tensor turned = views();
  std::int64_t total = 0;
  for (int turns = 0; turns < 4; ++turns, expected = flip(transpose(expected, 2, 3), 2)) {
    CHECK(std::abs(count_equal(turned, expected) - draws / 4) < 30);
    total += count_equal(turned, expected);
  }
  CHECK(total == draws);
  CHECK(gap(datasets::augment(image, arange(1), augmentation, {.views = 9, .first_view = 50}),
            slice(turned, 0, 50, 59)) == 0);
  CHECK(datasets::augment(image, arange(0), augmentation).size() == 0);
  augmentation.size = {8, 12};
  CHECK(error_of<InputError>(views) == has("square", "8 by 12"));
}

TEST_CASE("erasing sets a box of the stated area to 0, before normalising") {
  datasets::Augmentation erase = nothing;
  erase.erase_probability = 1;
  erase.statistics = {{0.5}, {0.25}};
  const auto erased = [](const Values& v) {
    return static_cast<double>(std::count(v.begin(), v.end(), -2)) / static_cast<double>(v.size());
  };
  // On a small image, whole pixels would allow only a few areas.
  const Tensor large = full({1, 1, 150, 150}, 255, {.dtype = DType::u8});
  check_uniform(measured(large, erase, erased), 0.05, 0.25);
}

TEST_CASE("resizing, greyscale, blur and solarising are torchvision's") {
  for (const std::string kind : {"colour/", "grey/"}) {
    const NamedTensors data = under(fixture("ssl"), kind);
    const auto check = [&](const std::string& name,
                           const std::function<void(datasets::Augmentation&)>& change) {
      datasets::Augmentation augmentation = nothing;
      change(augmentation);
      INFO(kind, name);
      CHECK(gap(datasets::augment(data.at("image"), arange(1), augmentation, {.views = 1}),
                data.at(name)) < 1e-5);
    };
    check("shrunk", [](auto& a) { a.size = {3, 4}; });
    check("stretched", [](auto& a) { a.size = {12, 5}; });
    check("enlarged", [](auto& a) { a.size = {10, 20}; });
    check("grey", [](auto& a) { a.grey_probability = 1; });
    check("blurred", [](auto& a) { a.blur = {1, {1.3, 1.3}, 5}; });
    check("solarized", [](auto& a) { a.solarize_probability = 1; });
    check("all", [](auto& a) {
      a.grey_probability = a.solarize_probability = 1;
      a.blur = {1, {0.6, 0.6}};
      a.statistics = {{0.25}, {0.5}};
    });
  }
}

TEST_CASE("colour jitter matches torchvision's, in each of the 24 orders") {
  for (const std::string kind : {"colour/", "grey/"}) {
    const NamedTensors data = under(fixture("ssl"), kind);
    datasets::Augmentation jitter = nothing;
    jitter.jitter = {1, {1.3, 1.3}, {1.5, 1.5}, {1.4, 1.4}, {-0.2, -0.2}};
    const Tensor views =
        datasets::augment(data.at("image"), arange(1), jitter, {.views = 200}).to(Device::cpu());
    const Tensor distances =
        max(abs(unsqueeze(views, 1) - data.at("jittered").to(Device::cpu())), {2, 3, 4});
    CHECK(max(min(distances, 0)).item<double>() < 1e-5);
    CHECK(max(min(distances, 1)).item<double>() < 1e-5);
  }
}

TEST_CASE("colour augmentations occur with the stated probabilities, and before erasing") {
  datasets::Augmentation some = nothing;
  some.solarize_probability = 0.25;
  const Values solarized =
      measured(flat_image(255), some, [](auto& v) { return std::round(v[0]); });
  CHECK(std::abs(std::count(solarized.begin(), solarized.end(), 0) - draws / 4) < 30);

  some = nothing;
  some.jitter = {.probability = 1, .contrast = {1, 1}};
  check_uniform(measured(flat_image(51), some, [](auto& v) { return v[0] / 0.2; }), 0.6, 1.4);

  some = nothing;
  some.erase_probability = 1;
  const Tensor erased = datasets::augment(flat_image(255), arange(1), some);
  some.blur.probability = 1;
  CHECK(gap(datasets::augment(flat_image(255), arange(1), some), erased) < 1e-6);
}

TEST_CASE("multi-crop numbers its views consecutively, and a patch mask follows its sample") {
  const Tensor images = random_images(3, 1);
  const datasets::Augmentation local{.size = 8};
  const std::vector<Tensor> crops = datasets::multi_crop(images, arange(3), {{{}, 2}, {local, 4}});
  CHECK(gap(crops[0], datasets::augment(images, arange(3), {})) == 0);
  CHECK(gap(crops[1], slice(datasets::augment(images, arange(3), local, {.views = 6}), 0, 6, 18)) ==
        0);

  const Tensor orders = datasets::shuffled_patches(arange(draws), 16, {.epoch = 2, .views = 1});
  CHECK(gap(sort(orders).values, broadcast_to(arange(16), {draws, 16})) == 0);
  CHECK(std::abs(mean(select(orders, 1, 0).to(DType::f64)).item<double>() - 7.5) < 0.8);
  const Tensor seventh = tensor<std::int64_t>({7});
  CHECK(gap(datasets::shuffled_patches(seventh, 16, {.epoch = 2, .views = 1}),
            slice(orders, 0, 7, 8)) == 0);
  CHECK(gap(datasets::shuffled_patches(seventh, 16, {.epoch = 3, .views = 1}),
            slice(orders, 0, 7, 8)) > 0);
}

TEST_CASE("augment names the argument that is invalid") {
  const Tensor images = random_images(2, 1);
  CHECK(error_of([&] { values(datasets::augment(images, arange(3), {})); }) ==
        has("augment", "index 2"));
  CHECK(error_of([&] { datasets::augment(images.to(DType::f64), arange(1), {}); }) ==
        has("u8", "f64"));
  CHECK(error_of([&] {
          datasets::augment(images, arange(1), {.crop_area = {0.5, 2}});
        }) == has("crop_area", "2"));
  CHECK(error_of([&] { datasets::augment(images, arange(1), {.blur = {.size = 4}}); }) ==
        has("blur", "odd", "4"));
  CHECK(error_of([&] {
          datasets::augment(random_images(1, 2), arange(1), {.grey_probability = 1});
        }) == has("1 or 3 channels"));
  CHECK(error_of([&] { datasets::normalize(images, {{0, 0}, {1}}); }) == has("normalize", "got 2"));
}

}  // namespace weft::test
