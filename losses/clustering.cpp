#include <weft/autograd/factories.h>
#include <weft/losses/clustering.h>

#include "losses/embeddings.h"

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

Tensor dino(const std::vector<Tensor>& teacher, const std::vector<Tensor>& student,
            const Tensor& centre, const dist::Group& group, DinoOptions options, Source where) {
  check_positive("dino", "a temperature", options.teacher_temperature);
  std::vector<Tensor> targets;
  targets.reserve(teacher.size());
  for (const Operand& view : checked_views("dino", teacher, where)) {
    check_centre("dino", centre, view);
    const NoGrad no_grad;
    targets.push_back(softmax((view - widened(centre)) / options.teacher_temperature, 1));
  }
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

}  // namespace weft::losses
