// The shape of a cloud of embeddings, f32 [rows, width].
#pragma once

#include <weft/autograd/tensor.h>

namespace weft::training {

struct Point {
  double x;
  double y;
};

struct Neighbour {
  std::size_t row;
  double cosine;
};

/// That row, and then up to `count` others, from the nearest on.
WEFT_API std::vector<Neighbour> nearest_to(const Tensor& embeddings, std::size_t row,
                                           std::size_t count);

/// Each principal direction's share of the variance, from the largest on.
WEFT_API std::vector<double> spectrum_of(const Tensor& embeddings);

/// A place in the unit square for each row, by t-SNE (van der Maaten and Hinton, 2008) of their
/// directions. It takes time in the square of the rows.
WEFT_API std::vector<Point> map_of(const Tensor& embeddings);

}  // namespace weft::training
