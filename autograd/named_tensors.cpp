#include <weft/autograd/named_tensors.h>

#include "tensor/fail.h"

namespace weft {

NamedTensors::NamedTensors(std::initializer_list<Entry> entries) {
  for (const auto& [name, tensor] : entries) add(name, tensor);
}

NamedTensors::NamedTensors(const std::map<std::string, Tensor>& entries) {
  for (const auto& [name, tensor] : entries) add(name, tensor);
}

void NamedTensors::add(const std::string& name, const Tensor& tensor) {
  if (!indices_.emplace(name, entries_.size()).second) fail("two tensors are named '{}'", name);
  entries_.emplace_back(name, tensor);
}

Tensor NamedTensors::at(const std::string& name) const {
  if (const auto found = indices_.find(name); found != indices_.end()) {
    return entries_[found->second].second;
  }
  constexpr std::size_t shown = 8;
  std::string names;
  for (std::size_t i = 0; i < std::min(size(), shown); ++i) names += " '" + entries_[i].first + "'";
  fail("no tensor is named '{}' among these {}:{}{}", name, size(), names,
       size() > shown ? " ..." : "");
}

}  // namespace weft
