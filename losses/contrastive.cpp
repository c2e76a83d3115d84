#include <weft/autograd/factories.h>
#include <weft/losses/contrastive.h>
#include <weft/losses/similarity.h>

#include "losses/embeddings.h"
#include "losses/partition.h"

namespace weft::losses {
namespace {

/// For each of this rank's samples.
struct Contrast {
  Tensor cosine;     ///< of its two views
  Tensor partition;  ///< the logarithm of the denominator, as the mean over its two views
};

Contrast contrast(const char* op, const OwnViews& views, double temperature, bool with_positive) {
  check_positive(op, "the temperature", temperature);
  const auto [x, y] = views.pair();
  const std::int64_t n = x.shape()[0];
  const Operand z(unit_rows({cat({x, y}), x.where()}), x.where());
  const auto [all, own] = dist::all_gather_placed(op, z, views.ranks);
  if (const int least = with_positive ? 1 : 2; all.shape()[0] < 2 * least)
    fail("{}: needs {} or more rows in the global batch, got {}", op, least, all.shape()[0] / 2);

  const Tensor self = unsqueeze(arange(2 * n, z.device()), 1) + static_cast<double>(own.begin);
  const Tensor left_out =
      with_positive ? self : cat({self, cat({slice(self, 0, n, 2 * n), slice(self, 0, 0, n)})}, 1);
  const bool is_mutual =
      views.ranks.size() == 1 && with_positive && temperature >= least_mutual_temperature;
  const Tensor partition = is_mutual ? mutual_log_partition(z, temperature)
                                     : log_partition({z / temperature, x.where()}, all, left_out);
  return {sum(slice(z, 0, 0, n) * slice(z, 0, n, 2 * n), 1), mean(reshape(partition, {2, n}), 0)};
}

Tensor mean_loss(const OwnViews& views, const Tensor& terms) {
  return views.of_all_rows(dist::batch_mean({terms, views.views[0].where()}, views.ranks));
}

/// The cross-entropy of finding each row of the second view from that row of the first.
Tensor matching_loss(const char* op, const OwnViews& views, double temperature) {
  check_positive(op, "the temperature", temperature);
  const auto [x, y] = views.pair();
  const Operand queries(unit_rows(x) / temperature, x.where());
  const Operand keys(unit_rows(y), x.where());
  const Tensor all = dist::all_gather_placed(op, keys, views.ranks).all;
  const Tensor none = zeros({x.shape()[0], 0}, {DType::i64, x.device()});
  return mean_loss(views, log_partition(queries, all, none) - sum(queries * keys, 1));
}

void check_queue(const char* op, const char* name, const Tensor& queue, const Tensor& view) {
  if (queue.ndim() != 2 || queue.size() == 0 || queue.shape()[1] != view.shape()[1])
    fail("{}: needs {} [any, {}], got {}", op, name, view.shape()[1], queue.shape());
}

}  // namespace

Tensor nt_xent(const Operand& a, const Tensor& b, const dist::Group& group, NtXentOptions options) {
  const OwnViews views("nt_xent", {a, b}, group, a.where());
  const auto [cosine, partition] =
      contrast("nt_xent", views, options.temperature, /*with_positive=*/true);
  return mean_loss(views, partition - cosine / options.temperature);
}

Tensor dcl(const Operand& a, const Tensor& b, const dist::Group& group, DclOptions options) {
  const OwnViews views("dcl", {a, b}, group, a.where());
  const auto [cosine, partition] =
      contrast("dcl", views, options.temperature, /*with_positive=*/false);
  return mean_loss(views, partition - cosine / options.temperature);
}

Tensor weighted_dcl(const Operand& a, const Tensor& b, const dist::Group& group,
                    WeightedDclOptions options) {
  check_positive("weighted_dcl", "sigma", options.sigma);
  const OwnViews views("weighted_dcl", {a, b}, group, a.where());
  const auto [cosine, partition] =
      contrast("weighted_dcl", views, options.temperature, /*with_positive=*/false);
  const auto [all, own] =
      dist::all_gather_placed("weighted_dcl", {detach(cosine), a.where()}, views.ranks);
  const Tensor shares = slice(softmax(all / options.sigma, 0), 0, own.begin, own.end);
  const Tensor weights = 2 - static_cast<double>(all.size()) * shares;
  return mean_loss(views, partition - weights * cosine / options.temperature);
}

Tensor info_nce(const Operand& queries, const Tensor& keys, const Tensor& negatives,
                const dist::Group& group, NtXentOptions options) {
  check_positive("info_nce", "the temperature", options.temperature);
  const auto [x, y] = checked_pair("info_nce", queries, keys);
  check_queue("info_nce", "some negatives", negatives, x);
  const Operand q(unit_rows(x) / options.temperature, queries.where());
  const Tensor none = zeros({x.shape()[0], 0}, {DType::i64, x.device()});
  const Tensor margin = log_partition(q, widened(negatives), none) - sum(q * unit_rows(y), 1);
  return dist::batch_mean({softplus(margin), queries.where()}, group);
}

Tensor mocov3(const Operand& queries, const Tensor& keys, const dist::Group& group,
              MocoV3Options options) {
  const OwnViews views("mocov3", {queries, detach(keys)}, group, queries.where());
  return 2 * options.temperature * matching_loss("mocov3", views, options.temperature);
}

Tensor nnclr(const Operand& embeddings, const Tensor& predictions, const Tensor& queue,
             const dist::Group& group, NnclrOptions options) {
  const Source where = embeddings.where();
  const Operand z = checked_pair("nnclr", embeddings, predictions).first;
  check_queue("nnclr", "a queue", queue, z);
  const Tensor neighbours = [&] {
    const NoGrad no_grad;
    const MixedPrecision in_full(false);
    const Operand rows = widened({queue, where});
    return index_select(rows, 0, argmax(linear(z, rows), 1));
  }();
  if (options.symmetric)
    return nt_xent({neighbours, where}, predictions, group, {options.temperature});
  const OwnViews views("nnclr", {neighbours, predictions}, group, where);
  return matching_loss("nnclr", views, options.temperature);
}

Tensor enqueued(const Tensor& queue, const Operand& rows, const dist::Group& group) {
  if (queue.ndim() != 2 || rows.ndim() != 2 || queue.shape()[1] != rows.shape()[1])
    fail("enqueued: needs a queue and rows of one width, got {} and {}", queue.shape(),
         rows.shape());
  const Operand own(detach(rows), rows.where());
  const Tensor arrived =
      dist::all_gather({gathered(own), rows.where()}, dist::group_left_for("enqueued", own, group))
          .to(queue.dtype());
  const std::int64_t count = arrived.shape()[0];
  return slice(cat({gathered(detach(queue)), arrived}), 0, count, count + queue.shape()[0]);
}

}  // namespace weft::losses
