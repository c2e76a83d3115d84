#include "training/report/geometry.h"

#include <Eigen/Eigenvalues>

#include "tensor/kernels/philox.h"

namespace weft::training {
namespace {

using Eigen::ArrayXf;
using Eigen::Index;
using Eigen::MatrixXf;

/// A column for each embedding.
MatrixXf columns_of(const Tensor& embeddings) {
  return MatrixXf::Map(embeddings.to_vector<float>().data(), embeddings.shape()[1],
                       embeddings.shape()[0]);
}

MatrixXf directions_of(const Tensor& embeddings) {
  MatrixXf x = columns_of(embeddings);
  for (Index i = 0; i < x.cols(); ++i) x.col(i).normalize();
  return x;
}

/// The conditional probabilities p(j | i). The Gaussian's bandwidth is found by bisection, so that
/// they have the given perplexity.
ArrayXf conditionals(ArrayXf distances, Index i, float perplexity) {
  distances[i] = distances.maxCoeff();
  distances -= distances.minCoeff();
  ArrayXf weights;
  float low = -10;  // the logarithm of the precision
  float high = 20;
  for (int halving = 0; halving < 16; ++halving) {
    const float middle = (low + high) / 2;
    const ArrayXf energies = (std::exp(middle) * distances).min(40);
    weights = (-energies).exp();
    weights[i] = 0;
    const float entropy = std::log(weights.sum()) + (weights * energies).sum() / weights.sum();
    (entropy > std::log(perplexity) ? low : high) = middle;
  }
  return weights / weights.sum();
}

MatrixXf affinities(const MatrixXf& directions) {
  const auto count = static_cast<float>(directions.cols());
  MatrixXf p = directions.transpose() * directions;
  for (Index i = 0; i < p.cols(); ++i)
    p.col(i) = conditionals(2 - 2 * p.col(i).array(), i, std::clamp(count / 4, 1.5F, 30.0F));
  return (p + p.transpose()) / (2 * count);
}

/// The gradient of the KL divergence between `p` and the affinities of the map `y`.
MatrixXf gradient(const MatrixXf& p, const MatrixXf& y, float exaggeration) {
  MatrixXf attraction(y.rows(), 2);
  MatrixXf repulsion(y.rows(), 2);
  ArrayXf kernel;
  float total = 0;
  for (Index i = 0; i < y.rows(); ++i) {
    const auto dx = y(i, 0) - y.col(0).array();
    const auto dy = y(i, 1) - y.col(1).array();
    kernel = (1 + dx.square() + dy.square()).inverse();
    kernel[i] = 0;
    total += kernel.sum();
    attraction.row(i) << (p.col(i).array() * kernel * dx).sum(),
        (p.col(i).array() * kernel * dy).sum();
    repulsion.row(i) << (kernel.square() * dx).sum(), (kernel.square() * dy).sum();
  }
  return exaggeration * attraction - repulsion / total;
}

}  // namespace

std::vector<Neighbour> nearest_to(const Tensor& embeddings, std::size_t row, std::size_t count) {
  const MatrixXf x = directions_of(embeddings);
  std::vector<Neighbour> all;
  for (std::size_t i = 0; i < static_cast<std::size_t>(x.cols()); ++i)
    all.push_back({i, x.col(i).dot(x.col(row))});
  std::swap(all[0], all[row]);
  std::stable_sort(all.begin() + 1, all.end(),
                   [](Neighbour a, Neighbour b) { return a.cosine > b.cosine; });
  all.resize(std::min(all.size(), count + 1));
  return all;
}

std::vector<double> spectrum_of(const Tensor& embeddings) {
  Eigen::MatrixXd x = columns_of(embeddings).cast<double>();
  x.colwise() -= Eigen::VectorXd(x.rowwise().mean());
  const Index directions = std::min(x.rows(), x.cols() - 1);
  if (directions < 1 || x.squaredNorm() == 0) return {};
  if (x.rows() > x.cols()) x.transposeInPlace();  // the smaller product has the same eigenvalues
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(Eigen::MatrixXd(x * x.transpose()),
                                                              Eigen::EigenvaluesOnly);
  const Eigen::VectorXd shares =
      solver.eigenvalues().reverse().head(directions).cwiseMax(0) / x.squaredNorm();
  return {shares.begin(), shares.end()};
}

std::vector<Point> map_of(const Tensor& embeddings) {
  const Index count = embeddings.shape()[0];
  if (count < 2) return std::vector<Point>(count, {0.5, 0.5});
  const MatrixXf p = affinities(directions_of(embeddings));
  MatrixXf y(count, 2);
  const RandomKey key(0, Purpose::directions);
  for (Index i = 0; i < y.size(); ++i) y(i) = static_cast<float>(1e-2 * key.normal(i));
  MatrixXf velocity = MatrixXf::Zero(count, 2);
  for (int step = 0; step < 400; ++step) {
    const bool is_early = step < 100;
    const float exaggeration =
        is_early ? std::clamp(static_cast<float>(count) / 100, 1.0F, 8.0F) : 1;
    velocity = (is_early ? 0.5F : 0.8F) * velocity -
               static_cast<float>(count) / exaggeration * gradient(p, y, exaggeration);
    y += velocity;
  }
  std::vector<Point> points(count);
  for (const int axis : {0, 1}) {
    const float low = y.col(axis).minCoeff();
    const float span = y.col(axis).maxCoeff() - low;
    for (Index i = 0; i < count; ++i)
      (axis == 0 ? points[i].x : points[i].y) = span > 0 ? (y(i, axis) - low) / span : 0.5;
  }
  return points;
}

}  // namespace weft::training
