#include "training/run/run_data.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/dataset.h>

#include <set>
#include <tuple>

#include "autograd/engine/tape.h"
#include "datasets/formats/readers.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::training {
namespace {

using datasets::Part;

/// The rows where the mask is false, and those where it is true.
std::pair<Part, Part> partition(const Part& part, const std::vector<bool>& mask) {
  const auto rows_where = [&](bool is_set) {
    std::vector<std::int64_t> rows;
    for (std::int64_t row = 0; row < std::ssize(mask); ++row) {
      if (mask[row] == is_set) rows.push_back(row);
    }
    const bool has_labels = part.labels.defined() && !rows.empty();
    return Part{part.images.select(rows),
                has_labels ? index_select(part.labels, 0, tensor(rows)) : Tensor()};
  };
  return {rows_where(false), rows_where(true)};
}

Part only_labelled(const Part& part) {
  if (!part.labels.defined()) return {};
  std::vector<bool> has_label;
  for (const std::int64_t label : part.labels.to_vector<std::int64_t>())
    has_label.push_back(label >= 0);
  return std::ranges::count(has_label, false) == 0 ? part : partition(part, has_label).second;
}

std::vector<bool> mask_to_hold_out(const datasets::Images& images, std::int64_t count) {
  const std::int64_t all = images.size();
  if (count < 0 || count > all - 2)
    fail<InputError>("--hold-out {} must leave 2 of the data's {} training images; give fewer",
                     count, all);
  std::vector<bool> mask(all);
  if (images.pixels().defined()) {
    std::fill(mask.end() - count, mask.end(), true);
  } else {  // the last files would be those of the last class
    for (const std::int64_t row : fixed_sample(images, count)) mask[row] = true;
  }
  return mask;
}

std::vector<std::string> relative_names(const datasets::Images& images, const std::string& data) {
  std::vector<std::string> names;
  const auto normalized = [](const std::string& path) {
    return std::filesystem::absolute(path).lexically_normal();
  };
  for (std::int64_t i = 0; !images.pixels().defined() && i < images.size(); ++i)
    names.push_back(
        io::printable(normalized(images.name(i)).lexically_relative(normalized(data)).string()));
  return names;
}

std::vector<bool> mask_of_held_out(const std::vector<std::string>& names,
                                   const std::set<std::string>& chosen) {
  std::vector<bool> mask(names.size());
  for (std::size_t i = 0; i < names.size(); ++i) mask[i] = chosen.contains(names[i]);
  if (std::ranges::count(mask, true) == 0)
    fail<InputError>("the data has none of the images that the run held out, such as {}",
                     *chosen.begin());
  return mask;
}

/// Marks the second image of each class, and every fifth after it.
std::vector<bool> every_fifth(const Tensor& labels) {
  std::map<std::int64_t, std::int64_t> seen;
  std::vector<bool> mask;
  for (const std::int64_t label : labels.to_vector<std::int64_t>())
    mask.push_back(seen[label]++ % 5 == 1);
  return mask;
}

/// "The training images are in 2 classes (cat: 30, dog: 28), and 300 have no label."
std::string describe_classes(const Part& part, const std::vector<std::string>& classes) {
  constexpr std::size_t most_shown = 12;
  std::map<std::int64_t, std::int64_t> counts;
  for (const std::int64_t label : part.labels.to_vector<std::int64_t>()) ++counts[label];
  const auto unlabelled = counts.extract(-1);
  std::vector<std::string> shown;
  for (const auto& [label, count] : counts) {
    if (shown.size() == most_shown) break;
    const std::string name = label < std::ssize(classes) ? classes[label] : std::to_string(label);
    shown.push_back(fmt::format("{}: {}", io::excerpt(name), count));
  }
  return fmt::format("The training images are in {} ({}{}){}.",
                     io::counted(std::ssize(counts), "class"), fmt::join(shown, ", "),
                     counts.size() > most_shown ? ", ..." : "",
                     unlabelled ? fmt::format(", and {} have no label", unlabelled.mapped()) : "");
}

std::uint32_t checksum_of_files(const datasets::Images& images) {
  const std::size_t start =
      datasets::common_folder_length(images.name(0), images.name(images.size() - 1));
  std::uint32_t sum = 0;
  for (std::int64_t i = 0; i < images.size(); ++i)
    sum = io::checksum(images.name(i).substr(start) + "\n", sum);
  for (const std::int64_t i : fixed_sample(images, 100))
    sum = io::checksum(io::first_bytes(images.name(i), 1 << 16), sum);
  return sum;
}

}  // namespace

datasets::RangeChoice range_choice(const std::vector<double>& given,
                                   const std::vector<double>& of_encoder, bool rounds_to_bytes) {
  const auto checked = [](const std::vector<double>& range) -> std::optional<datasets::Range> {
    if (range.empty()) return std::nullopt;
    if (range.size() != 2 || !(range[0] < range[1]))
      fail<InputError>("--value-range is {}; give the values of black and white, as in 0,4095",
                       fmt::join(range, ","));
    return datasets::Range{range[0], range[1]};
  };
  return {checked(given), checked(of_encoder), rounds_to_bytes};
}

std::string note_on_range(datasets::Range range) {
  return fmt::format("The images keep their precision, with {:g} as black and {:g} as white.",
                     range.low, range.high);
}

std::vector<std::int64_t> fixed_sample(const datasets::Images& images, std::int64_t most) {
  return slice(datasets::shuffled(images.size(), 0, 0), 0, 0, std::min(most, images.size()))
      .to_vector<std::int64_t>();
}

RunData::RunData(const RunOptions& options, bool with_labels, const datasets::RangeChoice& range,
                 const std::vector<std::string>& before) {
  datasets::Collection found = datasets::discover(
      options.data, with_labels ? datasets::Wanted::labelled : datasets::Wanted::training_images,
      options.labels, range);
  classes = std::move(found.classes);
  notes = std::move(found.notes);
  if (const std::optional<datasets::Range>& used = found.train.images.range()) {
    value_range = {used->low, used->high};
    notes.push_back(note_on_range(*used));
  }
  rounds_to_bytes = range.rounds_to_bytes && value_range.empty();
  if (options.hold_out != 0) {
    const datasets::Images all = found.train.images;
    std::tie(found.train, found.test) =
        partition(found.train, before.empty() ? mask_to_hold_out(all, options.hold_out)
                                              : mask_of_held_out(relative_names(all, options.data),
                                                                 {before.begin(), before.end()}));
    held_out = before.empty() ? relative_names(found.test.images, options.data) : before;
  }
  train = found.train;
  fit = only_labelled(found.train);
  if (!fit.labels.defined()) return;
  notes.insert(notes.begin(), describe_classes(train, classes));
  test = only_labelled(found.test);
  is_held_out = options.hold_out != 0 || !has_labels();
  if (has_labels()) return;
  std::tie(fit, test) = partition(fit, every_fifth(fit.labels));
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
