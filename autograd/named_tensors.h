#pragma once

#include <weft/autograd/tensor.h>

#include <initializer_list>
#include <map>
#include <string>

namespace weft {

/// Tensors by name, in the order in which they were added: a module's state, or a file of weights.
class WEFT_API NamedTensors {
 public:
  using Entry = std::pair<std::string, Tensor>;

  NamedTensors() = default;
  NamedTensors(std::initializer_list<Entry> entries);
  NamedTensors(const std::map<std::string, Tensor>& entries);

  /// Throws if the name is taken.
  void add(const std::string& name, const Tensor& tensor);
  bool contains(const std::string& name) const { return indices_.contains(name); }
  /// Throws if there is no such name.
  Tensor at(const std::string& name) const;

  std::size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t> indices_;
};

}  // namespace weft
