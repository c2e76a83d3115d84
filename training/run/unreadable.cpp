#include "training/run/unreadable.h"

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

/// Whether an entry's cause lies with the storage, and not with the file's contents.
bool has_vanished(const std::pair<const std::string, std::string>& entry) {
  return std::ranges::any_of(std::array{ENOENT, EIO, ESTALE, ENOTCONN},
                             [&](int code) { return entry.second == std::strerror(code); });
}

}  // namespace

std::string all_gather_text(const std::string& own, const dist::Group& group) {
  const Tensor bytes = tensor(std::vector<std::uint8_t>(own.begin(), own.end()));
  const auto all = dist::all_gather(bytes, group).to_vector<std::uint8_t>();
  return {all.begin(), all.end()};
}

void UnreadableImages::restore(const std::map<std::string, std::string>& saved) {
  known = saved;
  std::erase_if(known, has_vanished);
}

void UnreadableImages::check_few_vanished(std::int64_t count) const {
  const std::int64_t gone = std::ranges::count_if(known, has_vanished);
  if (are_few(gone, count)) return;
  const auto& [name, cause] = *std::ranges::find_if(known, has_vanished);
  fail<InputError>(
      "{} images have gone since the run started, such as {} ({}); restore them, and --resume",
      gone, name, cause);
}

void UnreadableImages::check_few(std::int64_t missing, std::int64_t count) const {
  if (missing < count && are_few(missing, count)) return;
  const auto& all = unshared_.empty() ? known : unshared_;
  fail<TooManyUnreadable>(
      "{} of {} cannot be read{}; restore or remove them", missing, io::counted(count, "image"),
      all.empty() ? "" : fmt::format(", such as {} ({})", all.begin()->first, all.begin()->second));
}

void UnreadableImages::add(const datasets::Images& images,
                           const std::vector<datasets::Unreadable>& found) {
  for (const auto& [index, cause] : found) {
    const std::string name = io::printable(images.name(index));
    if (!known.contains(name)) unshared_.emplace(name, io::printable(cause));
  }
}

std::vector<std::string> UnreadableImages::share(const dist::Group& group) {
  std::string own;
  for (const auto& [name, cause] : std::exchange(unshared_, {}))
    own += fmt::format("{}\n{}\n", name, cause);
  std::istringstream lines(all_gather_text(own, group));
  std::vector<std::string> warnings;
  for (std::string name, cause; std::getline(lines, name) && std::getline(lines, cause);) {
    if (known.emplace(name, cause).second)
      warnings.push_back(fmt::format("skipping {}: {}", name, cause));
  }
  return warnings;
}

}  // namespace weft::training
