#include "tests/support/support.h"
#include "training/report/geometry.h"

namespace weft::test {

TEST_CASE("the spectrum is each principal direction's share of the variance" * cpu_only()) {
  const Tensor points = tensor<float>({3, 3, 0, -3, -3, 0, 1, -1, 0, -1, 1, 0}, {4, 3}) + 5;
  CHECK(gap(training::spectrum_of(points), Values{0.9, 0.1, 0}) < 1e-12);
  CHECK(gap(training::spectrum_of(pad(points, 1, 0, 6)), Values{0.9, 0.1, 0}) < 1e-12);
  CHECK(training::spectrum_of(ones({4, 3})).empty());
}

TEST_CASE("neighbours and the map keep clusters together" * cpu_only()) {
  manual_seed(0);
  const Tensor points =
      reshape(randn({4, 16}) + 0.2 * randn({25, 4, 16}), {100, 16});  // row i is of cluster i % 4
  const std::vector<training::Point> places = training::map_of(points);
  for (std::size_t i = 0; i < 100; ++i) {
    const std::vector<training::Neighbour> nearest = training::nearest_to(points, i, 25);
    CHECK(nearest[0].row == i);
    CHECK(nearest[24].row % 4 == i % 4);
    CHECK(nearest[25].row % 4 != i % 4);
    const auto distance = [&](const training::Point& p) {
      return &p == &places[i] ? 9 : std::hypot(p.x - places[i].x, p.y - places[i].y);
    };
    CHECK((std::ranges::min_element(places, {}, distance) - places.begin()) % 4 == i % 4);
  }
  for (const training::Point& place : training::map_of(zeros({3, 2})))
    CHECK((place.x >= 0 && place.x <= 1));
}

}  // namespace weft::test
