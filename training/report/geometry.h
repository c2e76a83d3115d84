// Nearest neighbours, the PCA spectrum and t-SNE, of f32 embeddings [rows, width].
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

/// That row, and then up to `count` others in order of decreasing cosine similarity.
WEFT_API std::vector<Neighbour> nearest_to(const Tensor& embeddings, std::size_t row,
                                           std::size_t count);

/// Each principal direction's fraction of the variance, in decreasing order.
WEFT_API std::vector<double> spectrum_of(const Tensor& embeddings);

/// A point in the unit square for each row, by t-SNE (van der Maaten and Hinton, 2008) of their
/// directions. Its time is quadratic in the number of rows.
WEFT_API std::vector<Point> map_of(const Tensor& embeddings);

}  // namespace weft::training
