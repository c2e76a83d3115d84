// The language of `weft explain`.
#pragma once

#include <weft/dist/group.h>

#include <map>
#include <vector>

namespace weft::inspect {

/// Each variable's value on one rank.
using Bindings = std::map<std::string, Tensor>;

/// Arithmetic on named tensors. A mistake is an `InputError` with a caret under its place.
class WEFT_API Expression {
 public:
  explicit Expression(std::string text);

  /// Its value on each of the ranks that this process stands for: either one of the group's, or
  /// else all of them, among which a collective is a plain sum or concatenation.
  std::vector<Tensor> evaluate(const std::vector<Bindings>& ranks, const dist::Group& group) const;

  bool uses(const std::string& variable) const;

  /// In the order of evaluation, as on a stack machine.
  struct Term {
    std::size_t place;
    std::string name;  ///< of a function or a variable; empty for a number
    std::size_t arguments = 0;
    double number = 0;
  };

 private:
  std::string text_;
  std::vector<Term> terms_;
};

/// "x=2", "A=[[1,2],[3,4]]", or with a value for each rank "x=1,3".
struct WEFT_API Assignment {
  Assignment(const std::string& text, int ranks);

  std::string name;
  std::vector<Tensor> values;
};

WEFT_API std::vector<std::string> function_names();

}  // namespace weft::inspect
