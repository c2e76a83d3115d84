#include "autograd/name_mismatch.h"

#include "tensor/fail.h"

namespace weft {

Differences::Differences(const NamedTensors& expected, const NamedTensors& given) {
  for (const auto& [name, value] : expected) {
    if (!given.contains(name)) {
      missing.push_back(name);
    } else if (const Shape found = given.at(name).shape(); found != value.shape()) {
      misshapen.push_back(fmt::format("'{}' has shape {}, not {}", name, found, value.shape()));
    }
  }
  for (const auto& [name, value] : given) {
    if (!expected.contains(name)) unexpected.push_back(name);
  }
  if (missing.empty() || missing.size() < expected.size()) return;
  for (const std::string& name : unexpected) {
    if (!name.ends_with(missing.front())) continue;
    const std::string start = name.substr(0, name.size() - missing.front().size());
    if (std::all_of(missing.begin(), missing.end(),
                    [&](const std::string& rest) { return given.contains(start + rest); }))
      prefix = start;
  }
}

void Differences::refuse(std::string_view op) const {
  std::vector<std::string> faults;
  faults.reserve(missing.size() + misshapen.size() + unexpected.size());
  for (const std::string& name : missing) faults.push_back(fmt::format("'{}' is missing", name));
  faults.insert(faults.end(), misshapen.begin(), misshapen.end());
  for (const std::string& name : unexpected)
    faults.push_back(fmt::format("'{}' is unexpected", name));
  if (faults.empty()) return;
  fail<InputError>(
      "{}: {}{}", op,
      prefix.empty() ? "" : fmt::format("the names would match without the prefix '{}'; ", prefix),
      fmt::join(faults, "; "));
}

}  // namespace weft
