#include "training/loop/unreadable.h"

#include <fmt/format.h>
#include <weft/autograd/factories.h>
#include <weft/dist/collectives.h>

#include <cstring>
#include <sstream>
#include <utility>

#include "io/text.h"
#include "tensor/fail.h"

namespace weft::training {
namespace {

bool are_few(std::int64_t some, std::int64_t all) {
  return some <= std::max<std::int64_t>(3, all / 100);
}

}  // namespace

bool has_vanished(const std::string& cause) {
  return std::ranges::any_of(std::array{ENOENT, EIO, ESTALE, ENOTCONN},
                             [&](int code) { return cause == std::strerror(code); });
}

void UnreadableImages::check_few_vanished(std::int64_t count) const {
  const auto is_gone = [](const auto& entry) { return has_vanished(entry.second); };
  const std::int64_t gone = std::ranges::count_if(known, is_gone);
  if (are_few(gone, count)) return;
  const auto& [name, cause] = *std::ranges::find_if(known, is_gone);
  fail<InputError>(
      "{} images have gone since the run started, such as {} ({}); bring them back, and --resume",
      gone, name, cause);
}

void UnreadableImages::check_few(std::int64_t missing, std::int64_t count) const {
  if (missing < count && are_few(missing, count)) return;
  const auto& all = news_.empty() ? known : news_;
  fail<TooManyUnreadable>(
      "{} of {} cannot be read{}; restore or remove them", missing, io::counted(count, "image"),
      all.empty() ? "" : fmt::format(", such as {} ({})", all.begin()->first, all.begin()->second));
}

void UnreadableImages::add(const datasets::Images& images,
                           const std::vector<datasets::Unreadable>& found) {
  for (const auto& [index, cause] : found) {
    const std::string name = io::printable(images.name(index));
    if (!known.contains(name)) news_.emplace(name, io::printable(cause));
  }
}

std::vector<std::string> UnreadableImages::share(const dist::Group& group) {
  std::string own;
  for (const auto& [name, cause] : std::exchange(news_, {}))
    own += fmt::format("{}\n{}\n", name, cause);
  const auto all =
      dist::all_gather(tensor(std::vector<std::uint8_t>(own.begin(), own.end())), group)
          .to_vector<std::uint8_t>();
  std::istringstream lines(std::string(all.begin(), all.end()));
  std::vector<std::string> warnings;
  for (std::string name, cause; std::getline(lines, name) && std::getline(lines, cause);) {
    if (known.emplace(name, cause).second)
      warnings.push_back(fmt::format("skipping {}: {}", name, cause));
  }
  return warnings;
}

}  // namespace weft::training
