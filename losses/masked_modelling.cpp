#include <weft/autograd/factories.h>
#include <weft/losses/masked_modelling.h>
#include <weft/losses/regression.h>
#include <weft/losses/similarity.h>

#include "losses/embeddings.h"
#include "losses/teacher_targets.h"

namespace weft::losses {

Tensor ibot_patches(const Operand& teacher, const Tensor& student, const Tensor& mask,
                    const Tensor& centre, const dist::Group& group, DinoOptions options) {
  check_positive("ibot_patches", "a temperature", options.student_temperature);
  const auto [scores, logits] = checked_pair("ibot_patches", teacher, student);
  if (mask.dtype() != DType::boolean || mask.ndim() != 2)
    fail("ibot_patches: needs a bool mask [images, patches], got {} {}", mask.dtype(),
         mask.shape());
  const std::vector<std::int64_t> counts = sum(mask, 1).to_vector<std::int64_t>();
  std::vector<std::int64_t> images;
  std::vector<double> weights;
  for (std::int64_t image = 0; const std::int64_t count : counts) {
    images.insert(images.end(), count, image++);
    weights.resize(images.size(), -1 / static_cast<double>(std::max<std::int64_t>(count, 1)));
  }
  if (std::ssize(images) != scores.shape()[0])
    fail("ibot_patches: needs a row of scores for each of the {} masked patches, got shape {}",
         images.size(), scores.shape());

  const Tensor targets = teacher_targets("ibot_patches", scores, centre, group, options);
  const Tensor terms = sum(targets * log_softmax(logits / options.student_temperature, 1), 1) *
                       tensor(weights).to(logits.dtype()).to(logits.device());
  const Tensor by_image = scatter_add({zeros({counts.size()}, like(logits)), teacher.where()}, 0,
                                      tensor(images).to(logits.device()), terms);
  return dist::batch_mean({by_image, teacher.where()}, group);
}

Tensor ibot(const TokenScores& teacher, const TokenScores& student, const Tensor& mask,
            const Centres& centres, const dist::Group& group, IbotOptions options, Source where) {
  const Operand of_views(
      dino(teacher.views, student.views, centres.views, group, options.views, where), where);
  return of_views + ibot_patches({teacher.patches, where}, student.patches, mask, centres.patches,
                                 group, options.patches);
}

Tensor dinov2(const TokenScores& teacher, const TokenScores& student,
              const std::vector<Tensor>& features, const Tensor& mask, const Centres& centres,
              const dist::Group& group, DinoV2Options options, Source where) {
  Tensor loss =
      ibot(teacher, student, mask, centres, group, {options.scores, options.scores}, where);
  for (const Tensor& view : features)
    loss = Operand(loss, where) + options.koleo * koleo({view, where}, group);
  return loss;
}

Tensor ijepa(const Operand& predictions, const Tensor& teacher, const dist::Group& group) {
  const Operand tokens = widened({detach(teacher), predictions.where()});
  return huber(predictions, layer_norm(tokens, {}, {}), group);
}

}  // namespace weft::losses
