// Working with labels: class weights, each row's loss, and the folds of a cross-validation.
#pragma once

#include <weft/training/evaluation.h>

namespace weft::training {

/// How many of the labels each class has, from class 0 to the largest. It skips negative labels.
std::vector<std::int64_t> class_counts(const Tensor& labels);

/// For each class, the weight that gives it an equal share of the loss: as f64 on the CPU, with a
/// mean of 1 over the labels. A class with no label gets 0.
Tensor balanced_weights(const Tensor& labels);

/// Each row's cross-entropy, for the class weights to multiply.
Tensor row_losses(const Tensor& logits, const Tensor& labels);

/// The indices at which a mask of one dimension is true, as i64 on the CPU.
Tensor indices_where(const Tensor& mask);

/// Those rows, whose indices are on the CPU, as the labels are.
Labelled rows_at(const Labelled& all, const Tensor& rows);

/// This rank's rows on each side of a split, as indices.
struct Fold {
  Tensor kept;
  Tensor held_out;
};

/// A collective: stratified folds of all ranks' rows. Each holds out every fifth row of each class,
/// but never a class's only row. Of those five, it returns as many as hold out `enough` rows
/// together, and none that would hold out nothing.
std::vector<Fold> stratified_folds(const Tensor& own_labels, std::int64_t enough,
                                   const dist::Group& group);

}  // namespace weft::training
