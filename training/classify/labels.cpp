#include "training/classify/labels.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>

#include <algorithm>
#include <numeric>

namespace weft::training {

std::vector<std::int64_t> class_counts(const Tensor& labels) {
  std::vector<std::int64_t> counts;
  for (const std::int64_t label : labels.to_vector<std::int64_t>()) {
    if (label >= std::ssize(counts)) counts.resize(label + 1);
    if (label >= 0) ++counts[label];
  }
  return counts;
}

Tensor balanced_weights(const Tensor& labels) {
  const Tensor counts = tensor(class_counts(labels)).to(DType::f64);
  return where(counts > 0, sum(counts) / sum(counts > 0).to(DType::f64) / counts, 0);
}

Tensor row_losses(const Tensor& logits, const Tensor& labels) {
  return -squeeze(gather(log_softmax(logits, 1), 1, unsqueeze(labels, 1)), {1});
}

Tensor indices_where(const Tensor& mask) {
  std::vector<std::int64_t> indices;
  for (std::int64_t index = 0; const bool is_set : mask.to_vector<bool>()) {
    if (is_set) indices.push_back(index);
    ++index;
  }
  return tensor(indices);
}

Labelled rows_at(const Labelled& all, const Tensor& rows) {
  return {index_select(all.features, 0, rows.to(all.features.device())),
          index_select(all.labels, 0, rows)};
}

std::vector<Fold> stratified_folds(const Tensor& own_labels, std::int64_t enough,
                                   const dist::Group& group) {
  constexpr std::int64_t most = 5;
  const Tensor labels = dist::all_gather(own_labels, group);
  const std::vector<std::int64_t> counts = class_counts(labels);
  std::vector<std::int64_t> seen(counts.size());
  std::vector<std::int64_t> fold_of;
  for (const std::int64_t label : labels.to_vector<std::int64_t>())
    fold_of.push_back(counts[label] > 1 ? seen[label]++ % most : -1);

  const auto sizes =
      dist::all_gather(tensor<std::int64_t>({own_labels.size()}), group).to_vector<std::int64_t>();
  const std::int64_t first = std::reduce(sizes.begin(), sizes.begin() + group.rank());
  const Tensor own = slice(tensor(fold_of), 0, first, first + own_labels.size());
  std::vector<Fold> folds;
  for (std::int64_t fold = 0; enough > 0 && std::ranges::count(fold_of, fold) > 0; ++fold) {
    folds.push_back({indices_where(not_equal(own, fold)), indices_where(equal(own, fold))});
    enough -= std::ranges::count(fold_of, fold);
  }
  return folds;
}

}  // namespace weft::training
