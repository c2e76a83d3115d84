#include "training/run_data.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>

#include <tuple>

#include "autograd/tape.h"
#include "datasets/layouts.h"
#include "io/files.h"
#include "tensor/fail.h"
#include "training/recipe.h"

namespace weft::training {
namespace {

using datasets::Part;

/// The rows that are not marked, and those that are.
std::pair<Part, Part> divided(const Part& part, const std::vector<bool>& marks) {
  const auto those = [&](bool mark) {
    std::vector<std::int64_t> rows;
    for (std::int64_t row = 0; row < std::ssize(marks); ++row) {
      if (marks[row] == mark) rows.push_back(row);
    }
    const bool has_labels = part.labels.defined() && !rows.empty();
    return Part{part.images.select(rows),
                has_labels ? index_select(part.labels, 0, tensor(rows)) : Tensor()};
  };
  return {those(false), those(true)};
}

Part only_labelled(const Part& part) {
  if (!part.labels.defined()) return {};
  std::vector<bool> has_label;
  for (const std::int64_t label : part.labels.to_vector<std::int64_t>())
    has_label.push_back(label >= 0);
  return std::ranges::count(has_label, false) == 0 ? part : divided(part, has_label).second;
}

std::vector<bool> held_out(const datasets::Images& images, std::int64_t count) {
  const std::int64_t all = images.size();
  if (count < 0 || count > all - 2)
    fail<InputError>("--hold-out {} must leave 2 of the data's {} training images; give fewer",
                     count, all);
  std::vector<bool> marks(all);
  if (images.pixels().defined()) {
    std::fill(marks.end() - count, marks.end(), true);
  } else {  // the last files would be those of the last class
    for (const std::int64_t row : sample_of(images, count)) marks[row] = true;
  }
  return marks;
}

/// Of each class, the second image and every fifth after it.
std::vector<bool> every_fifth(const Tensor& labels) {
  std::map<std::int64_t, std::int64_t> seen;
  std::vector<bool> marks;
  for (const std::int64_t label : labels.to_vector<std::int64_t>())
    marks.push_back(seen[label]++ % 5 == 1);
  return marks;
}

std::uint32_t checksum_of_files(const datasets::Images& images) {
  const std::size_t start =
      datasets::end_of_shared_folders(images.name(0), images.name(images.size() - 1));
  std::uint32_t sum = 0;
  for (std::int64_t i = 0; i < images.size(); ++i)
    sum = io::checksum(images.name(i).substr(start) + "\n", sum);
  for (const std::int64_t i : sample_of(images, 100))
    sum = io::checksum(io::first_bytes(images.name(i), 1 << 16), sum);
  return sum;
}

}  // namespace

RunData::RunData(const std::string& name_or_path, bool with_labels, std::int64_t hold_out) {
  datasets::Collection found = datasets::discover(
      name_or_path, with_labels ? datasets::Wanted::labelled : datasets::Wanted::training_images);
  classes = std::move(found.classes);
  notes = std::move(found.notes);
  if (hold_out != 0)
    std::tie(found.train, found.test) =
        divided(found.train, held_out(found.train.images, hold_out));
  train = found.train;
  fit = only_labelled(found.train);
  if (!fit.labels.defined()) return;
  test = only_labelled(found.test);
  is_held_out = hold_out != 0 || !has_labels();
  if (has_labels()) return;
  std::tie(fit, test) = divided(fit, every_fifth(fit.labels));
  notes.push_back(has_labels()
                      ? fmt::format("There are no test images, so {} of the labelled ones are "
                                    "scored. The encoder trains on those too, "
                                    "without their labels; --hold-out keeps images from it.",
                                    test.images.size())
                      : "No class has two images, so the labels cannot be scored.");
}

std::string RunData::fingerprint() const {
  const datasets::Images& images = train.images;
  if (!images.pixels().defined())
    return fmt::format("{} files, CRC {:08x}", images.size(), checksum_of_files(images));
  const Array pixels = array_of(images.pixels()).contiguous();
  return fmt::format("{} pixels, CRC {:08x}", pixels.shape(),
                     io::checksum({pixels.data<char>(), static_cast<std::size_t>(pixels.bytes())}));
}

}  // namespace weft::training
