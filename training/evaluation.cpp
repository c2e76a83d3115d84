#include <weft/autograd/backward.h>
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/dataset.h>
#include <weft/losses/cross_entropy.h>
#include <weft/nn/batch_norm.h>
#include <weft/optim/optimizer.h>
#include <weft/optim/schedules.h>
#include <weft/training/evaluation.h>

#include <cmath>
#include <queue>
#include <span>

#include "autograd/tape.h"
#include "tensor/fail.h"

namespace weft::training {
namespace {

/// Up to `count` rows from `begin` on.
Tensor rows_from(const Tensor& x, std::int64_t begin, std::int64_t count) {
  return slice(x, 0, begin, std::min(begin + count, x.shape()[0]));
}

/// Calls `body(row number, its values)` for each row of an f32 matrix, on the host.
void for_each_row(const Tensor& matrix, const auto& body) {
  const Array host = array_of(matrix).to(Device::cpu()).contiguous();
  const std::int64_t width = host.shape()[1];
  for (std::int64_t row = 0; row < host.shape()[0]; ++row) {
    body(row, std::span<const float>(host.data<float>() + row * width, width));
  }
}

/// Returns the number of classes.
std::int64_t check_labelled(const char* op, const Labelled& train, const Labelled& test) {
  std::int64_t classes = 0;
  for (const auto& [features, labels] : {train, test}) {
    if (features.ndim() != 2 || features.size() == 0 ||
        features.shape()[1] != train.features.shape()[1] ||
        labels.shape() != Shape{features.shape()[0]} || labels.dtype() != DType::i64) {
      fail(
          "{}: needs features [n, width] of one width and i64 labels [n], none empty; got {} and "
          "{} {}",
          op, features.shape(), labels.dtype(), labels.shape());
    }
    if (!std::isfinite(sum(detach(features)).item<double>()))
      fail("{}: the features are not all finite", op);
    for (const std::int64_t label : labels.to_vector<std::int64_t>()) {
      constexpr std::int64_t most = 1'000'000;
      if (label < 0 || label >= most)
        fail("{}: labels must be from 0 to {}, got {}", op, most - 1, label);
      classes = std::max(classes, label + 1);
    }
  }
  return classes;
}

Tensor unit_rows(const Tensor& features) {
  const Tensor x = detach(features).to(DType::f32);
  return x / (sqrt(sum(square(x), 1, {.keepdims = true})) + 1e-12);
}

/// The k most similar rows seen so far.
class Neighbours {
 public:
  explicit Neighbours(std::int64_t k) {
    for (std::int64_t i = 0; i < k; ++i) nearest_.emplace(-INFINITY, 0);
  }

  void consider(std::span<const float> similarities, const std::int64_t* labels) {
    float least = nearest_.top().first;
    for (std::size_t i = 0; i < similarities.size(); ++i) {
      if (similarities[i] <= least) continue;
      nearest_.pop();
      nearest_.emplace(similarities[i], labels[i]);
      least = nearest_.top().first;
    }
  }

  std::int64_t vote(double temperature) && {
    std::vector<Neighbour> all;
    for (; !nearest_.empty(); nearest_.pop()) all.push_back(nearest_.top());
    std::map<std::int64_t, double> votes;
    for (const auto& [similarity, label] : all) {
      votes[label] += std::exp((similarity - all.back().first) / temperature);  // cannot overflow
    }
    const auto fewer = [](const auto& a, const auto& b) { return a.second < b.second; };
    return std::max_element(votes.begin(), votes.end(), fewer)->first;
  }

 private:
  using Neighbour = std::pair<float, std::int64_t>;
  std::priority_queue<Neighbour, std::vector<Neighbour>, std::greater<>> nearest_;
};

}  // namespace

Tensor embed(nn::Module& encoder, const Tensor& images,
             const datasets::PixelStatistics& statistics) {
  struct Modes {
    std::vector<std::pair<nn::Module*, bool>> before;
    ~Modes() {
      for (const auto& [module, was_training] : before) module->train(was_training);
    }
  } modes;
  for (nn::Module* module : encoder.modules())
    modes.before.emplace_back(module, module->is_training());
  encoder.eval();

  const NoGrad no_grad;
  const std::vector<Tensor> parameters = encoder.parameters();
  const TensorOptions input =
      parameters.empty() ? TensorOptions{.device = images.device()} : like(parameters.front());
  constexpr std::int64_t batch = 256;
  std::vector<Tensor> parts;
  for (std::int64_t begin = 0; begin == 0 || begin < images.shape()[0]; begin += batch) {
    const Tensor pixels =
        datasets::normalize(rows_from(images, begin, batch).to(input.device), statistics);
    parts.push_back(flatten(encoder(pixels.to(input.dtype)), 1).to(DType::f32));
  }
  return cat(parts);
}

double knn_accuracy(const Labelled& train, const Labelled& test, KnnOptions options) {
  check_labelled("knn_accuracy", train, test);
  if (options.k < 1 || !(options.temperature > 0)) {
    fail("knn_accuracy: k and the temperature must be positive, got {} and {}", options.k,
         options.temperature);
  }
  const std::vector<std::int64_t> known = train.labels.to_vector<std::int64_t>();
  const std::vector<std::int64_t> truth = test.labels.to_vector<std::int64_t>();
  const Tensor queries = unit_rows(test.features);
  std::vector<Neighbours> neighbours(truth.size(),
                                     Neighbours(std::min(options.k, std::ssize(known))));

  // A block of the similarities at a time: all of them would take gigabytes.
  constexpr std::int64_t block = 2048;
  for (std::int64_t first = 0; first < std::ssize(known); first += block) {
    const Tensor bank = transpose(unit_rows(rows_from(train.features, first, block)), 0, 1);
    for (std::int64_t begin = 0; begin < std::ssize(truth); begin += block) {
      for_each_row(matmul(rows_from(queries, begin, block), bank),
                   [&](std::int64_t row, auto values) {
                     neighbours[begin + row].consider(values, &known[first]);
                   });
    }
  }
  double right = 0;
  for (std::size_t i = 0; i < truth.size(); ++i) {
    right += std::move(neighbours[i]).vote(options.temperature) == truth[i] ? 1 : 0;
  }
  return right / static_cast<double>(truth.size());
}

double linear_probe_accuracy(const Labelled& train, const Labelled& test,
                             LinearProbeOptions options) {
  const std::int64_t classes = check_labelled("linear_probe_accuracy", train, test);
  if (options.epochs < 1 || options.batch < 1) {
    fail("linear_probe_accuracy: epochs and batch must be positive, got {} and {}", options.epochs,
         options.batch);
  }
  const Recording recording(true);
  const Tensor features = detach(train.features).to(DType::f32);
  const Tensor labels = train.labels.to(features.device());
  const std::int64_t count = features.shape()[0];

  // A batch norm that has seen one batch, the whole of `train`, standardises both splits alike.
  nn::BatchNorm standardized(features.shape()[1], {.momentum = 1, .affine = false});
  standardized.to(features.device());
  if (count > 1) standardized(features);
  standardized.eval();

  const Tensor weight = variable(zeros({features.shape()[1], classes}, like(features)));
  const Tensor bias = variable(zeros({classes}, like(features)));
  const auto logits = [&](const Tensor& x) { return matmul(standardized(x), weight) + bias; };
  optim::AdamW optimizer({weight}, {.weight_decay = options.weight_decay});
  optimizer.add_group({bias}, {.weight_decay = 0});

  const std::int64_t steps_per_epoch = (count + options.batch - 1) / options.batch;
  const std::int64_t epochs =
      std::max(options.epochs, (500 + steps_per_epoch - 1) / steps_per_epoch);
  const optim::WarmupCosine schedule{.lr = options.lr, .steps = epochs * steps_per_epoch};
  for (std::int64_t epoch = 0; epoch < epochs; ++epoch) {
    const Tensor order = datasets::shuffled(count, options.seed, epoch).to(features.device());
    for (std::int64_t step = 0; step < steps_per_epoch; ++step) {
      const Tensor rows = rows_from(order, step * options.batch, options.batch);
      optimizer.set_lr(schedule(epoch * steps_per_epoch + step));
      optimizer.step(backward(losses::cross_entropy(logits(index_select(features, 0, rows)),
                                                    index_select(labels, 0, rows))));
    }
  }

  const std::vector<std::int64_t> truth = test.labels.to_vector<std::int64_t>();
  double right = 0;
  for_each_row(logits(detach(test.features).to(DType::f32)), [&](std::int64_t row, auto scores) {
    right += std::max_element(scores.begin(), scores.end()) - scores.begin() == truth[row] ? 1 : 0;
  });
  return right / static_cast<double>(truth.size());
}

}  // namespace weft::training
