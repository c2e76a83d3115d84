// The labelled images of `weft fit`, and the order of their classes.
#pragma once

#include <weft/training/classify.h>

namespace weft::training {

/// Only the images that have a label, with `order_classes` applied.
datasets::Collection labelled_images(const FitOptions& options, const Pretrained& model);

/// Renumbers the classes: first those with a training image, by name, and then the others, which a
/// classifier cannot predict. Throws an `InputError` unless at least two have one.
void order_classes(datasets::Collection& data);

/// The images with these indices, and their labels.
datasets::Part subset(const datasets::Part& part, const Tensor& indices);

}  // namespace weft::training
