#include "training/unreadable.h"

#include <fmt/core.h>
#include <weft/autograd/factories.h>
#include <weft/dist/collectives.h>

#include <sstream>
#include <utility>

#include "io/text.h"

namespace weft::training {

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
