#include <weft/autograd/factories.h>
#include <weft/losses/clustering.h>
#include <weft/losses/similarity.h>

#include <cmath>

#include "losses/embeddings.h"
#include "losses/teacher_targets.h"

namespace weft::losses {
namespace {

/// The mean cross-entropy of each target and each view but its own, of which it has the number.
Tensor across_views(const char* op, const std::vector<Tensor>& targets,
                    const std::vector<Operand>& views, double temperature,
                    const dist::Group& group) {
  check_positive(op, "a temperature", temperature);
  if (views.size() < std::max<std::size_t>(targets.size(), 2) ||
      views[0].shape() != targets[0].shape()) {
    fail("{}: needs two or more views, and one like each of {} targets {}; got {} of shape {}", op,
         targets.size(), targets[0].shape(), views.size(), views[0].shape());
  }
  const Tensor all = add_all(targets);
  std::vector<Tensor> terms(views.size());
  for (std::size_t v = 0; v < views.size(); ++v) {
    const Tensor others = v < targets.size() ? all - targets[v] : all;
    terms[v] = sum(others * log_softmax(views[v] / temperature, 1), 1);
  }
  const auto pairs = static_cast<double>(targets.size() * (views.size() - 1));
  return dist::batch_mean({add_all(terms) / -pairs, views[0].where()}, group);
}

void check_centre(const char* op, const Tensor& centre, const Tensor& view) {
  if (centre.shape() != Shape{view.shape()[1]})
    fail("{}: needs a centre of shape [{}], got {}", op, view.shape()[1], centre.shape());
}

}  // namespace

Tensor sinkhorn(const Operand& scores, const dist::Group& group, SinkhornOptions options) {
  check_positive("sinkhorn", "epsilon", options.epsilon);
  if (options.iterations < 1)
    fail("sinkhorn: needs at least one iteration, got {}", options.iterations);
  const NoGrad no_grad;
  const OwnViews rows("sinkhorn", {scores}, group, scores.where());
  Tensor q = rows.views[0] / options.epsilon;
  Tensor use;
  for (std::int64_t i = 0; i < options.iterations; ++i) {
    const Tensor own = q.shape()[0] == 0 ? q : logsumexp(q, 0, {.keepdims = true});
    use = logsumexp(dist::all_gather({own, scores.where()}, rows.ranks), 0);
    q = log_softmax(q - use, 1);
  }
  return rows.as_given(rows.of_all_rows(exp(q), use));
}

Tensor swav(const std::vector<Tensor>& views, const dist::Group& group, const SwavOptions& options,
            Source where) {
  const OwnViews own("swav", views, group, where);
  const std::vector<Operand>& scores = own.views;
  const std::int64_t count = options.global_views;
  if (count < 1 || count > std::ssize(views))
    fail("swav: needs from 1 to {} global views, got {}", views.size(), count);
  if (!options.queues.empty() && std::ssize(options.queues) != count)
    fail("swav: needs a queue for each of {} global views, got {}", count, options.queues.size());

  std::vector<Tensor> assignments(count);
  for (std::int64_t v = 0; v < count; ++v) {
    Tensor rows = detach(scores[v]);
    if (!options.queues.empty()) {  // each rank takes a share, so that a row counts once
      const Tensor queue = detach(checked_views("swav", {own.whole(options.queues[v])}, where)[0]);
      const dist::Share share = own.ranks.share(queue.shape()[0]);
      rows = cat({rows, slice(queue, 0, share.begin, share.end)}, 0, where);
    }
    assignments[v] =
        slice(sinkhorn({rows, where}, own.ranks, options.sinkhorn), 0, 0, scores[v].shape()[0]);
  }
  return across_views("swav", assignments, scores, options.temperature, own.ranks);
}

Tensor teacher_targets(const char* op, const Operand& scores, const Tensor& centre,
                       const dist::Group& group, DinoOptions options) {
  check_positive(op, "a temperature", options.teacher_temperature);
  if (options.sinkhorn_iterations != 0)
    return sinkhorn(scores, group, {options.sinkhorn_iterations, options.teacher_temperature});
  check_centre(op, centre, scores);
  const NoGrad no_grad;
  return softmax((scores - widened(centre)) / options.teacher_temperature, 1);
}

Tensor dino(const std::vector<Tensor>& teacher, const std::vector<Tensor>& student,
            const Tensor& centre, const dist::Group& group, DinoOptions options, Source where) {
  const std::vector<Operand> views = checked_views("dino", teacher, where);
  const Operand scores(cat({views.begin(), views.end()}), where);
  const std::vector<Tensor> targets =
      split_sizes(teacher_targets("dino", scores, centre, group, options),
                  std::vector(views.size(), views[0].shape()[0]));
  return across_views("dino", targets, checked_views("dino", student, where),
                      options.student_temperature, group);
}

Tensor moved_centre(const Tensor& centre, const std::vector<Tensor>& teacher,
                    const dist::Group& group, double momentum, Source where) {
  if (!(momentum >= 0 && momentum <= 1))
    fail("moved_centre: the momentum must be from 0 to 1, got {}", momentum);
  const NoGrad no_grad;
  const std::vector<Operand> views = checked_views("moved_centre", teacher, where);
  check_centre("moved_centre", centre, views[0]);
  const Tensor middle = dist::batch_mean({cat({views.begin(), views.end()}), where}, group);
  return momentum * widened(centre) + (1 - momentum) * middle;
}

Tensor msn(const std::vector<Tensor>& anchors, const Tensor& target, const Tensor& prototypes,
           const dist::Group& group, MsnOptions options, Source where) {
  check_positive("msn", "the temperature", options.temperature);
  check_positive("msn", "the sharpening", options.sharpening);
  if (anchors.empty()) fail("msn: needs at least one anchor view");
  std::vector<Tensor> all = anchors;
  all.push_back(detach(target));
  const OwnViews own("msn", all, group, where);
  const std::int64_t features = target.shape()[1];
  if (prototypes.ndim() != 2 || prototypes.size() == 0 || prototypes.shape()[1] != features)
    fail("msn: needs some prototypes [any, {}], got {}", features, prototypes.shape());
  const MixedPrecision in_full(false);
  const Tensor directions = unit_rows({own.whole(prototypes), where});
  const auto log_probabilities = [&](const Operand& z, double temperature) {
    return log_softmax(linear({unit_rows(z), where}, directions) / temperature, 1);
  };

  const Operand sharp(
      detach(log_probabilities(own.views.back(), options.temperature * options.sharpening)), where);
  const Tensor targets = options.sinkhorn_iterations == 0
                             ? exp(sharp)
                             : sinkhorn(sharp, own.ranks, {options.sinkhorn_iterations, 1});
  const Tensor log_p = log_probabilities({cat({own.views.begin(), own.views.end() - 1}), where},
                                         options.temperature);
  const Tensor cross_entropy = -sum(cat(std::vector(anchors.size(), targets)) * log_p, 1);
  const Tensor use = dist::batch_mean({exp(log_p), where}, own.ranks);
  const Tensor divergence =
      sum(use * log(clamp(use, 1e-30, 1))) + std::log(static_cast<double>(use.size()));
  return own.of_all_rows(dist::batch_mean({cross_entropy, where}, own.ranks) +
                         options.me_max * divergence);
}

}  // namespace weft::losses
