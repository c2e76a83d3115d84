#pragma once

#include <weft/autograd/named_tensors.h>

#include <mutex>
#include <vector>

namespace weft::inspect {

/// An optimizer knows only variables. This remembers the outermost module that has listed each, so
/// that a parameter has a name, and its module's buffers can be found.
class MemberNames {
 public:
  /// Takes all members of one module.
  void note(const std::vector<NamedTensors::Entry>& members);

  /// Such as "'0.weight'", or "'0.weight' of module 2" where a program steps several separate
  /// modules. It is empty for a variable that no module has listed.
  std::string name_of(const Tensor& variable);
  /// By name, the other members of the modules that `parameters` belong to.
  std::map<std::string, Tensor> others_beside(const std::vector<Tensor>& parameters);
  /// The variables that are still in use.
  std::vector<Tensor> all();

 private:
  struct Member {
    Tensor variable;
    std::string name;
    std::uint64_t module = 0;  // the number of its first member
    std::size_t module_size = 0;
  };

  std::string shown(const Member& member);
  void forget_unused();

  std::mutex mutex_;                         // any thread may use a module
  std::map<std::uint64_t, Member> members_;  // by their records' numbers
  std::map<std::uint64_t, std::size_t> module_numbers_;
};

}  // namespace weft::inspect
