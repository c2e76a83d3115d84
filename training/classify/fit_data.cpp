#include "training/classify/fit_data.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>

#include "io/text.h"
#include "tensor/fail.h"
#include "training/classify/labels.h"
#include "training/eval/pretrained_features.h"
#include "training/run/run_data.h"

namespace weft::training {

datasets::Part subset(const datasets::Part& part, const Tensor& indices) {
  return {part.images.select(indices.to_vector<std::int64_t>()),
          index_select(part.labels, 0, indices)};
}

void order_classes(datasets::Collection& data) {
  const std::vector<std::string> names = data.classes;
  std::vector<std::int64_t> counts = class_counts(data.train.labels);
  counts.resize(names.size());
  auto order = arange(std::ssize(names)).to_vector<std::int64_t>();
  std::ranges::stable_sort(order, {}, [&](std::int64_t label) {
    return std::pair(counts[label] == 0, io::lowercase(names[label]));
  });
  if (order.size() < 2 || counts[order[1]] == 0) {
    fail<InputError>("the only class with training images is '{}'; label images of two or more",
                     io::excerpt(names[order[0]]));
  }
  std::ranges::transform(order, data.classes.begin(),
                         [&](std::int64_t label) { return io::printable(names[label]); });
  const Tensor renumbered = argsort(tensor(order));
  for (datasets::Part* part : {&data.train, &data.test})
    part->labels = index_select(renumbered, 0, part->labels);
}

datasets::Collection labelled_images(const FitOptions& options, const Pretrained& model) {
  datasets::Collection data =
      datasets::discover(options.data, datasets::Wanted::labelled, options.labels,
                         range_for(model, options.pretrained.value_range));
  if (!data.train.labels.defined()) {
    fail<InputError>(
        "the data {} has no labelled training images; give a folder for each class, or --labels{}",
        io::printable(options.data), data.notes.empty() ? "" : ". " + data.notes.back());
  }
  if (const auto& range = data.train.images.range()) data.notes.push_back(note_on_range(*range));
  std::int64_t unlabelled = data.train.images.size() + data.test.images.size();
  for (datasets::Part* part : {&data.train, &data.test}) {
    *part = part->labels.defined() ? subset(*part, indices_where(part->labels >= 0))
                                   : datasets::Part{{}, arange(0)};
    unlabelled -= part->images.size();
  }
  if (unlabelled > 0)
    data.notes.push_back(
        fmt::format("Left out {} with no label.", io::counted(unlabelled, "image")));
  order_classes(data);
  return data;
}

}  // namespace weft::training
