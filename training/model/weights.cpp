#include "training/model/weights.h"

#include <weft/autograd/image_ops.h>
#include <weft/autograd/ops.h>

#include <cmath>

#include "autograd/name_mismatch.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::training {
namespace {

/// What comes before `suffix` in the name, if that is empty or ends in a dot.
std::optional<std::string> prefix_before(const std::string& name, const std::string& suffix) {
  if (!name.ends_with(suffix)) return std::nullopt;
  std::string prefix = name.substr(0, name.size() - suffix.size());
  return prefix.empty() || prefix.ends_with('.') ? std::optional(prefix) : std::nullopt;
}

bool belongs_to_head(std::string_view name) {
  constexpr std::array starts{"fc.",     "head.",      "classifier.", "project",
                              "predict", "prototypes", "decoder",     "mask_token"};
  return std::ranges::any_of(starts, [&](const char* start) { return name.starts_with(start); });
}

/// The side of the square grid of patches that position embeddings are for, or 0.
std::int64_t grid_side(const Shape& positions) {
  if (positions.size() != 3 || positions[0] != 1 || positions[1] < 2 || positions[2] < 1) return 0;
  const std::int64_t side = std::llround(std::sqrt(positions[1] - 1));
  return side * side == positions[1] - 1 ? side : 0;
}

Tensor adapted(const std::string& name, const Tensor& given, const Shape& wanted) {
  const Shape& shape = given.shape();
  if (shape == wanted || !is_floating(given.dtype())) return given;
  if (shape.size() == 4 && shape[1] == 3 && wanted == Shape{shape[0], 1, shape[2], shape[3]})
    return sum(given, 1, {.keepdims = true});
  const std::int64_t side = grid_side(shape);
  if (name != "pos_embed" || side == 0 || grid_side(wanted) == 0) return given;
  const Tensor grid = reshape(transpose(slice(given, 1, 1, shape[1]), 1, 2), {1, -1, side, side});
  const Tensor resized =
      resize(grid, grid_side(wanted), {.mode = Interpolation::bicubic, .antialias = true});
  return cat({slice(given, 1, 0, 1), transpose(flatten(resized, 2), 1, 2)}, 1);
}

std::string list_of(const char* what, std::vector<std::string> names) {
  constexpr std::size_t shown = 4;
  const std::size_t count = names.size();
  names.resize(std::min(count, shown));
  for (std::string& name : names) name = io::excerpt(name);
  return count == 0 ? ""
                    : fmt::format("; {} {} ({}{})", count, what, fmt::join(names, ", "),
                                  count > shown ? ", ..." : "");
}

}  // namespace

Weights::Weights(const WeightsSource& source) : path_(source.path()), tensors_(source.tensors()) {}

std::optional<std::int64_t> Weights::kernel_side(const std::string& name) const {
  // Later convolutions may end in the same name, but their whole names are longer.
  std::map<std::size_t, std::int64_t> sides;
  for (const auto& [stored, value] : tensors_) {
    if (prefix_before(stored, name) && value.ndim() == 4 && !belongs_to_head(stored))
      sides.emplace(stored.size(), value.shape()[2]);
  }
  return sides.empty() ? std::nullopt : std::optional(sides.begin()->second);
}

/// The prefix under which the most names match.
std::string Weights::prefix_for(const NamedTensors& expected) const {
  std::vector<std::string> best;
  std::int64_t most = 0;
  for (const auto& [stored, value] : tensors_) {
    const std::optional<std::string> prefix = prefix_before(stored, expected.begin()->first);
    if (!prefix) continue;
    const std::int64_t found = std::ranges::count_if(
        expected, [&](const auto& entry) { return tensors_.contains(*prefix + entry.first); });
    if (found > most) best.clear();
    if (found >= most) best.push_back(*prefix);
    most = std::max(most, found);
  }
  if (std::ranges::count(best, "encoder.") > 0) return "encoder.";  // a checkpoint's student
  if (best.size() > 1 && most == std::ssize(expected)) {
    fail<InputError>("{} holds several encoders, under '{}' and '{}'; keep one", path_.string(),
                     io::excerpt(best[0]), io::excerpt(best[1]));
  }
  return best.empty() ? "" : best.front();
}

void Weights::load_into(nn::Module& encoder, const std::string& model) const {
  const NamedTensors expected = encoder.state_dict();
  const std::string prefix = prefix_for(expected);
  NamedTensors given;
  for (const auto& [stored, value] : tensors_) {
    if (!stored.starts_with(prefix)) continue;
    const std::string name = stored.substr(prefix.size());
    if (!belongs_to_head(name))
      given.add(name,
                expected.contains(name) ? adapted(name, value, expected.at(name).shape()) : value);
  }
  for (const auto& [name, value] : expected) {
    if (name.ends_with("num_batches_tracked") && !given.contains(name)) given.add(name, value);
  }
  const Differences differences(expected, given);
  const std::string problems = list_of("missing", differences.missing) +
                               list_of("unexpected", differences.unexpected) +
                               list_of("of another shape", differences.misshapen);
  if (!problems.empty())
    fail<InputError>("the weights in {} are not those of --model {}{}{}", path_.string(), model,
                     model == "small" ? " at this --size" : "", problems);
  for (const auto& [name, value] : given) {
    if (!std::isfinite(sum(value).item<double>()))
      fail<InputError>("in {}, {}{} is not finite; give finite weights", path_.string(),
                       io::excerpt(prefix), name);
  }
  encoder.load_state_dict(given);
}

}  // namespace weft::training
