#include <weft/autograd/backward.h>
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/dataset.h>
#include <weft/dist/collectives.h>
#include <weft/losses/cross_entropy.h>
#include <weft/losses/similarity.h>
#include <weft/optim/optimizer.h>
#include <weft/optim/schedules.h>
#include <weft/training/evaluation.h>

#include <cmath>
#include <queue>

#include "autograd/engine/tape.h"
#include "dist/collectives/counted.h"
#include "dist/collectives/long_timeout.h"
#include "tensor/fail.h"

namespace weft::training {
namespace {

/// The rows that are processed at a time, since there may be thousands of features or classes.
constexpr std::int64_t block_rows = 1024;

/// Up to `count` rows from `begin` on.
Tensor rows_from(const Tensor& x, std::int64_t begin, std::int64_t count) {
  return slice(x, 0, begin, std::min(begin + count, x.shape()[0]));
}

void check_labelled(const char* op, const Labelled& train, const Labelled& test) {
  for (const auto& [features, labels] : {train, test}) {
    if (features.ndim() != 2 || features.shape()[1] == 0 ||
        features.shape()[1] != train.features.shape()[1] ||
        labels.shape() != Shape{features.shape()[0]} || labels.dtype() != DType::i64) {
      fail("{}: needs features [n, width] of one width and i64 labels [n]; got {} and {} {}", op,
           features.shape(), labels.dtype(), labels.shape());
    }
    if (!std::isfinite(sum(detach(features)).item<double>()))
      fail("{}: the features are not all finite", op);
    for (const std::int64_t label : labels.to_vector<std::int64_t>()) {
      constexpr std::int64_t most = 1'000'000;
      if (label < 0 || label >= most)
        fail("{}: labels must be from 0 to {}, got {}", op, most - 1, label);
    }
  }
}

/// Every rank's training rows, with features in f32 and labels on the CPU.
Labelled gathered(const char* op, const Labelled& train, const Labelled& test,
                  const dist::Group& group) {
  check_labelled(op, train, test);
  const Tensor own = detach(train.features).to(DType::f32);
  Labelled all{group.size() == 1 ? own : dist::all_gather(own, group),
               dist::all_gather(train.labels.to(Device::cpu()), group)};
  if (all.labels.size() == 0) fail("{}: the training rows are empty", op);
  return all;
}

/// The fraction of all ranks' test rows that are predicted correctly.
double accuracy(const char* op, const Tensor& predicted, const Tensor& truth,
                const dist::Group& group) {
  const Tensor right = sum(equal(predicted.to(Device::cpu()), truth.to(Device::cpu())));
  const auto [total, count] = dist::all_reduce_counted(op, right, truth.size(), group);
  if (count == 0) fail("{}: the test rows are empty", op);
  return total.item<double>() / static_cast<double>(count);
}

/// The k most similar rows seen so far.
class Neighbours {
 public:
  explicit Neighbours(std::int64_t k) {
    for (std::int64_t i = 0; i < k; ++i) nearest_.emplace(-INFINITY, 0);
  }

  void consider(const float* similarities, const std::int64_t* labels, std::int64_t count) {
    float least = nearest_.top().first;
    for (std::int64_t i = 0; i < count; ++i) {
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
    for (const auto& [similarity, label] : all)
      votes[label] += std::exp((similarity - all.back().first) / temperature);  // cannot overflow
    const auto fewer = [](const auto& a, const auto& b) { return a.second < b.second; };
    return std::max_element(votes.begin(), votes.end(), fewer)->first;
  }

 private:
  using Neighbour = std::pair<float, std::int64_t>;
  std::priority_queue<Neighbour, std::vector<Neighbour>, std::greater<>> nearest_;
};

/// Calls `body(the first query, the first row of the bank, their cosine similarities)` for a block
/// of each at a time, since all similarities would take gigabytes. The bank's blocks come in order.
void for_each_block(const Tensor& queries, const Tensor& bank,
                    const std::function<void(std::int64_t, std::int64_t, const Tensor&)>& body) {
  for (std::int64_t first = 0; first < bank.shape()[0]; first += block_rows) {
    const Tensor columns = transpose(losses::unit_rows(rows_from(bank, first, block_rows)), 0, 1);
    for (std::int64_t begin = 0; begin < queries.shape()[0]; begin += block_rows) {
      const Tensor rows = rows_from(queries, begin, block_rows).to(DType::f32);
      body(begin, first, matmul(losses::unit_rows(rows), columns));
    }
  }
}

/// For each block of queries, the `count` most similar rows of the bank, in the bank's order. Of
/// equally similar rows it keeps the first. All of this stays on the device.
std::vector<Sorted> most_similar(const Tensor& queries, const Tensor& bank, std::int64_t count) {
  const Tensor numbers = arange(bank.shape()[0]).to(bank.device());
  std::vector<Sorted> best;
  for_each_block(queries, bank, [&](std::int64_t begin, std::int64_t first, const Tensor& block) {
    const Tensor rows = broadcast_to(rows_from(numbers, first, block_rows), block.shape());
    Sorted& kept = first == 0 ? best.emplace_back(Sorted{block, rows}) : best[begin / block_rows];
    if (first > 0) kept = {cat({kept.values, block}, 1), cat({kept.indices, rows}, 1)};
    const Sorted top = topk(kept.values, std::min(count, kept.values.shape()[1]));
    kept = {top.values, gather(kept.indices, 1, top.indices)};
  });
  for (Sorted& kept : best) {
    const Sorted by_row = sort(kept.indices);
    kept = {gather(kept.values, 1, by_row.indices), by_row.values};
  }
  return best;
}

/// The rows of `all` that a classifier is fitted to. They are read a block at a time, so that the
/// features are never copied whole.
struct FittedRows {
  FittedRows(const Labelled& all, const Tensor& chosen)
      : features(all.features),
        labels(all.labels.to(features.device())),
        rows(chosen.to(features.device())) {
    const auto count = static_cast<double>(rows.size());
    mean = total([](const Tensor& x) { return x; }) / count;
    const Tensor variance = total([&](const Tensor& x) { return square(x - mean); });
    scale = 1 / sqrt(variance / std::max(count - 1, 1.0) + 1e-5);
  }

  Tensor standardized(const Tensor& x) const { return (x - mean) * scale; }

  Tensor total(const std::function<Tensor(const Tensor&)>& term) const {
    Tensor all = zeros({features.shape()[1]}, like(features));
    for (std::int64_t begin = 0; begin < rows.size(); begin += block_rows)
      all = all + sum(term(index_select(features, 0, rows_from(rows, begin, block_rows))), 0);
    return all;
  }

  Tensor features;
  Tensor labels;
  Tensor rows;
  Tensor mean;
  Tensor scale;
};

/// The weights [features, classes] of a linear classifier, with its biases as one more row.
Tensor fit(const FittedRows& train, std::int64_t classes, const LinearProbeOptions& options) {
  const Recording recording(true);
  const Tensor& features = train.features;
  const std::int64_t count = train.rows.size();

  const Tensor weight = variable(zeros({features.shape()[1], classes}, like(features)));
  const Tensor bias = variable(zeros({classes}, like(features)));
  const auto logits = [&](const Tensor& x) { return matmul(train.standardized(x), weight) + bias; };
  optim::AdamW optimizer({weight}, {.weight_decay = options.weight_decay});
  optimizer.add_group({bias}, {.weight_decay = 0});

  const std::int64_t steps_per_epoch = (count + options.batch - 1) / options.batch;
  const std::int64_t epochs =
      std::max(options.epochs, (500 + steps_per_epoch - 1) / steps_per_epoch);
  const optim::WarmupCosine schedule{.lr = options.lr, .steps = epochs * steps_per_epoch};
  for (std::int64_t epoch = 0; epoch < epochs; ++epoch) {
    const Tensor order = index_select(
        train.rows, 0, datasets::shuffled(count, options.seed, epoch).to(features.device()));
    for (std::int64_t step = 0; step < steps_per_epoch; ++step) {
      const Tensor rows = rows_from(order, step * options.batch, options.batch);
      optimizer.set_lr(schedule(epoch * steps_per_epoch + step));
      optimizer.step(backward(losses::cross_entropy(logits(index_select(features, 0, rows)),
                                                    index_select(train.labels, 0, rows))));
    }
  }

  return detach(cat({weight, unsqueeze(bias, 0)}));
}

/// Fits to the `chosen` rows of `train`, which every rank passes in full, and predicts the classes
/// of this rank's test rows. The steps are too small to split, so rank 0 takes them.
Tensor probe(const char* op, const Labelled& train, const Tensor& chosen, const Labelled& test,
             const LinearProbeOptions& options, const dist::Group& group) {
  if (options.epochs < 1 || options.batch < 1)
    fail("{}: epochs and batch must be positive, got {} and {}", op, options.epochs, options.batch);
  const std::int64_t width = train.features.shape()[1];
  const std::int64_t classes = max(train.labels).item<std::int64_t>() + 1;
  const FittedRows fitted(train, chosen);
  const Tensor weights =
      dist::broadcast(group.rank() == 0 ? fit(fitted, classes, options)
                                        : zeros({width + 1, classes}, like(train.features)),
                      group);
  std::vector<Tensor> predicted;
  for (std::int64_t begin = 0; begin == 0 || begin < test.labels.size(); begin += options.batch) {
    const Tensor rows =
        fitted.standardized(rows_from(detach(test.features), begin, options.batch).to(DType::f32));
    predicted.push_back(
        argmax(matmul(rows, slice(weights, 0, 0, width)) + select(weights, 0, width), 1));
  }
  return cat(predicted);
}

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

double knn_accuracy(const Labelled& train, const Labelled& test, KnnOptions options,
                    const dist::Group& group) {
  const dist::LongTimeout timeout(group);
  const Labelled all = gathered("knn_accuracy", train, test, group);
  if (options.k < 1 || !(options.temperature > 0)) {
    fail("knn_accuracy: k and the temperature must be positive, got {} and {}", options.k,
         options.temperature);
  }
  const std::vector<std::int64_t> known = all.labels.to_vector<std::int64_t>();
  const std::int64_t count = test.labels.size();
  const std::int64_t k = std::min(options.k, std::ssize(known));
  std::vector<Neighbours> neighbours(count, Neighbours(k));

  // The labels of successive queries are `stride` apart.
  const auto consider = [&](std::int64_t begin, const Tensor& similarities,
                            const std::int64_t* labels, std::int64_t stride) {
    const Array block = array_of(similarities).to(Device::cpu()).contiguous();
    const std::int64_t width = block.shape()[1];
    for (std::int64_t row = 0; row < block.shape()[0]; ++row)
      neighbours[begin + row].consider(block.data<float>() + row * width, labels + row * stride,
                                       width);
  };
  const Tensor queries = detach(test.features);
  if (queries.device().is_cpu()) {
    for_each_block(queries, all.features, [&](auto begin, auto first, const Tensor& block) {
      consider(begin, block, &known[first], 0);
    });
  } else {
    // Fewer than k rows are more similar than the k-th, and `Neighbours` admits at most the first k
    // that tie with it. So with these candidates it ends as it would with all rows.
    for (std::int64_t begin = 0;
         const Sorted& best : most_similar(queries, all.features, 2 * k - 1)) {
      std::vector<std::int64_t> labels = best.indices.to_vector<std::int64_t>();
      for (std::int64_t& row : labels) row = known[row];
      consider(begin, best.values, labels.data(), best.values.shape()[1]);
      begin += block_rows;
    }
  }
  std::vector<std::int64_t> predicted(count);
  for (std::int64_t i = 0; i < count; ++i)
    predicted[i] = std::move(neighbours[i]).vote(options.temperature);
  return accuracy("knn_accuracy", tensor(predicted), test.labels, group);
}

double linear_probe_accuracy(const Labelled& train, const Labelled& test,
                             LinearProbeOptions options, const dist::Group& group) {
  const dist::LongTimeout timeout(group);
  constexpr const char* op = "linear_probe_accuracy";
  const Labelled all = gathered(op, train, test, group);
  return accuracy(op, probe(op, all, arange(all.labels.size()), test, options, group), test.labels,
                  group);
}

Tensor linear_probe_predictions(const Labelled& train, const Labelled& test,
                                LinearProbeOptions options, const dist::Group& group) {
  const dist::LongTimeout timeout(group);
  constexpr const char* op = "linear_probe_predictions";
  const Labelled all = gathered(op, train, test, group);
  return probe(op, all, arange(all.labels.size()), test, options, group);
}

double few_label_accuracy(const Labelled& train, const Labelled& test, FewLabelOptions options,
                          const dist::Group& group) {
  const dist::LongTimeout timeout(group);
  constexpr const char* op = "few_label_accuracy";
  if (options.per_class < 1) fail("{}: per_class must be positive, got {}", op, options.per_class);
  const Labelled all = gathered(op, train, test, group);
  const std::vector<std::int64_t> labels = all.labels.to_vector<std::int64_t>();
  std::map<std::int64_t, std::int64_t> taken;
  std::vector<std::int64_t> chosen;
  for (const std::int64_t row :
       datasets::shuffled(all.labels.size(), options.probe.seed, 0).to_vector<std::int64_t>()) {
    if (taken[labels[row]]++ < options.per_class) chosen.push_back(row);
  }
  return accuracy(op, probe(op, all, tensor(chosen), test, options.probe, group), test.labels,
                  group);
}

}  // namespace weft::training
