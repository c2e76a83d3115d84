#include "inspect/verify/member_names.h"

#include <set>

#include "autograd/engine/tape.h"
#include "tensor/fail.h"

namespace weft::inspect {
namespace {

std::uint64_t number_of(const Tensor& variable) { return TensorImpl::of(variable).record->number; }

}  // namespace

void MemberNames::note(const std::vector<NamedTensors::Entry>& members) {
  const std::lock_guard lock(mutex_);
  forget_unused();
  std::optional<std::uint64_t> module;
  std::set<std::uint64_t> seen;  // a tied variable keeps its first name
  for (const auto& [name, variable] : members) {
    if (!variable.is_variable() || !seen.insert(number_of(variable)).second) continue;
    if (!module) module = number_of(variable);
    // A module around another has more members, or else longer names for them.
    Member& known = members_[number_of(variable)];
    if (std::pair(members.size(), name.size()) >= std::pair(known.module_size, known.name.size()))
      known = {variable, name, *module, members.size()};
  }
}

std::string MemberNames::name_of(const Tensor& variable) {
  const std::lock_guard lock(mutex_);
  const auto found = members_.find(number_of(variable));
  return found == members_.end() ? "" : shown(found->second);
}

std::map<std::string, Tensor> MemberNames::others_beside(const std::vector<Tensor>& parameters) {
  const std::lock_guard lock(mutex_);
  forget_unused();
  std::set<std::uint64_t> given;
  std::set<std::uint64_t> modules;
  for (const Tensor& parameter : parameters) {
    given.insert(number_of(parameter));
    if (const auto found = members_.find(number_of(parameter)); found != members_.end())
      modules.insert(found->second.module);
  }
  std::map<std::string, Tensor> others;
  for (const auto& [number, member] : members_) {
    if (modules.contains(member.module) && !given.contains(number))
      others[shown(member)] = member.variable;
  }
  return others;
}

std::vector<Tensor> MemberNames::all() {
  const std::lock_guard lock(mutex_);
  forget_unused();
  std::vector<Tensor> variables;
  variables.reserve(members_.size());
  for (const auto& [number, member] : members_) variables.push_back(member.variable);
  return variables;
}

std::string MemberNames::shown(const Member& member) {
  const std::size_t number =
      module_numbers_.emplace(member.module, module_numbers_.size() + 1).first->second;
  return fmt::format("'{}'{}", member.name, number > 1 ? fmt::format(" of module {}", number) : "");
}

void MemberNames::forget_unused() {
  std::erase_if(members_,
                [](const auto& entry) { return TensorImpl::is_only_copy(entry.second.variable); });
}

}  // namespace weft::inspect
