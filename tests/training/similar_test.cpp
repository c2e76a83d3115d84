#include <numbers>

#include "tests/support/support.h"

namespace weft::test {
namespace {

using Matches = std::vector<std::vector<training::Match>>;
using Rows = std::vector<std::int64_t>;

/// Points around a circle, of several lengths. Two rows' similarity is the cosine of their angle.
Tensor at_angles(const Values& degrees) {
  const Tensor angles = tensor<double>(degrees) * (std::numbers::pi / 180);
  const Tensor lengths = 2 + sin(arange(std::ssize(degrees)).to(DType::f64));
  return stack({lengths * cos(angles), lengths * sin(angles)}, 1).to(DType::f32);
}

Rows numbers_in(const std::vector<training::Match>& matches) {
  Rows rows;
  for (const training::Match& match : matches) rows.push_back(match.row);
  return rows;
}

/// Random directions, of which rows 7, 1500 and 3299 are close, and so are rows 1023 and 1024.
Tensor with_planted_copies() {
  manual_seed(0);
  Rows sources = arange(3300).to_vector<std::int64_t>();
  sources[1500] = sources[3299] = 7;
  sources[1024] = 1023;
  return index_select(randn({3300, 48}), 0, tensor<std::int64_t>(sources)) +
         0.05 * randn({3300, 48});
}

}  // namespace

TEST_CASE("the nearest rows come in order of their cosines, and equal ones in their own order") {
  const Tensor points = at_angles({90, 10, 180, 60, 35});
  const Matches nearest = training::nearest_rows(at_angles({0, 170}), points, 3);
  CHECK(numbers_in(nearest[0]) == Rows{1, 4, 3});
  CHECK(numbers_in(nearest[1]) == Rows{2, 0, 3});
  CHECK(std::abs(nearest[0][2].similarity - 0.5) < 1e-6);
  CHECK(training::nearest_rows(at_angles({0}), points, 9)[0].size() == 5);
  CHECK(numbers_in(training::nearest_rows(ones({1, 4}), ones({2500, 4}), 3)[0]) == Rows{0, 1, 2});
}

TEST_CASE("a search by blocks finds what a whole matrix of similarities does") {
  const Tensor rows = with_planted_copies();
  const Tensor queries = randn({1030, 48});
  const Matches nearest = training::nearest_rows(queries, rows, 4);
  const auto unit = [](const Tensor& x) { return losses::unit_rows(x.to(DType::f64)); };
  const Sorted expected = topk(linear(unit(slice(queries, 0, 1018, 1030)), unit(rows)), 4);
  for (std::int64_t i = 0; i < 12; ++i)
    CHECK(numbers_in(nearest[1018 + i]) ==
          select(expected.indices, 0, i).to_vector<std::int64_t>());

  const Matches groups = training::duplicate_groups(rows, 0.95);
  REQUIRE(groups.size() == 2);
  CHECK(numbers_in(groups[0]) == Rows{7, 1500, 3299});
  CHECK(numbers_in(groups[1]) == Rows{1023, 1024});
  const auto cosine = sum(select(unit(rows), 0, 7) * select(unit(rows), 0, 3299)).item<double>();
  CHECK(std::abs(groups[0][2].similarity - cosine) < 1e-6);
}

TEST_CASE("a chain of near-duplicates is one group, with similarities to its first row") {
  const Matches groups = training::duplicate_groups(at_angles({200, 0, 60, 120, 201, 30}), 0.8);
  REQUIRE(groups.size() == 2);
  CHECK(numbers_in(groups[0]) == Rows{1, 2, 5});
  CHECK(std::abs(groups[0][1].similarity - 0.5) < 1e-6);
  CHECK(numbers_in(groups[1]) == Rows{0, 4});
  CHECK(training::duplicate_groups(zeros({0, 2}), 0.8).empty());
  CHECK(training::duplicate_groups(zeros({3, 2}), 0.8).empty());
}

TEST_CASE("identical rows reach a threshold of 1, and thousands of them are one group") {
  const Tensor rows = randn({200, 512});
  CHECK(training::duplicate_groups(cat({rows, rows}), 1).size() == 200);
  const Matches groups = training::duplicate_groups(broadcast_to(randn({1, 8}), {3000, 8}), 1);
  REQUIRE(groups.size() == 1);
  CHECK(groups[0].size() == 3000);
}

TEST_CASE("a search refuses what is no matrix of finite embeddings") {
  CHECK(error_of([] { training::duplicate_groups(ones({3}), 0.5); }) == has("[n, width]"));
  CHECK(error_of([] { training::duplicate_groups(ones({3, 2}), 95); }) == has("-1 to 1", "95"));
  CHECK(error_of([] { training::duplicate_groups(ones({3, 2}) / 0.0, 0.5); }) == has("finite"));
  CHECK(error_of([] { training::nearest_rows(ones({1, 3}), ones({3, 2}), 1); }) == has("width"));
}

TEST_CASE("searches and confusion matrices are the same on any ranks, with any shares") {
  on_ranks({3}, [](const dist::Group& world) {
    const Tensor rows = with_planted_copies();
    const Tensor queries = slice(rows, 0, 1020, 1026);
    const Tensor own = rows_of(rows, {1100, 0, 2200}, world);
    CHECK(training::nearest_rows(queries, own, 5, world) ==
          training::nearest_rows(queries, rows, 5));
    for (const double threshold : {0.95, 0.5})  // the second joins hundreds of chance pairs
      CHECK(training::duplicate_groups(own, threshold, world) ==
            training::duplicate_groups(rows, threshold));
    const Matches pair =
        training::duplicate_groups(rows_of(ones({2, 4}), {1, 1, 0}, world), 1, world);
    CHECK(numbers_in(pair.at(0)) == Rows{0, 1});

    const auto share = [&](const Rows& all) {
      return rows_of(tensor<std::int64_t>(all), {3, 0, 1}, world);
    };
    const training::Confusion confusion =
        training::confusion_of(share({0, 0, 1, 1}), share({0, 1, 1, 1}), {}, world);
    CHECK(confusion.images() == 4);
    CHECK(confusion.classes[1].correct == 2);
  });
}

TEST_CASE("balanced accuracy is the mean recall of the classes that have images") {
  const training::Confusion confusion =
      training::confusion_of(tensor<std::int64_t>({0, 0, 0, 0, 2}),
                             tensor<std::int64_t>({0, 0, 0, 3, 0}), {"cat", "dog", "fox"});
  CHECK(confusion.accuracy() == 0.6);
  CHECK(confusion.balanced_accuracy() == 0.375);
  CHECK(confusion.classes[0].mistakes == std::map<std::int64_t, std::int64_t>{{3, 1}});
  CHECK(std::isnan(confusion.classes[1].accuracy()));
  CHECK(confusion.classes[3].name == "3");
  CHECK(error_of([] { training::confusion_of(arange(2), arange(3)); }) == has("[2]", "[3]"));
  CHECK(error_of([] { training::confusion_of(arange(2) - 1, arange(2)); }) == has("got -1"));
}

}  // namespace weft::test
