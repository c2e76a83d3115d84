#pragma once

#include "inspect/expression.h"

namespace weft::inspect {

/// An expression with its values on all ranks, as one process sees it. What it computes owes
/// nothing to the tape or to a collective, so it can check both.
class Problem {
 public:
  /// Throws an `InputError` unless the expression can be evaluated.
  Problem(const std::string& expression, const std::vector<std::string>& values, int ranks);

  /// A variable that all ranks share, or one rank's own.
  struct Unknown {
    std::string name;
    Tensor value;
    std::optional<int> owner;

    bool is_on(int rank) const { return owner.value_or(rank) == rank; }
    /// "x", or "x on rank 1".
    std::string label() const;
  };

  const Expression& expression() const { return expression_; }
  const std::vector<Unknown>& unknowns() const { return unknowns_; }
  /// The number of elements in all the unknowns.
  std::int64_t size() const;

  /// Central differences, and a bound on what rounding does to them.
  struct Estimate {
    Tensor value;
    double rounding = 0;
  };
  /// Of the sum of the ranks' results, or for a shared variable of their mean.
  Estimate gradient(std::size_t unknown) const;
  /// The derivative of that gradient by another unknown. Its shape is theirs, joined.
  Estimate second_derivative(std::size_t unknown, std::size_t by) const;

  /// What turns the sum of the ranks' results into an unknown's objective.
  double scale_of(const Unknown& unknown) const { return unknown.owner ? 1.0 : 1.0 / ranks_; }

 private:
  struct Nudge {
    std::size_t unknown;
    std::int64_t element;
    double by;
  };

  double step_for(std::size_t unknown, std::int64_t element, double share) const;
  double total(const std::vector<Nudge>& nudges) const;

  Expression expression_;
  int ranks_;
  std::vector<Unknown> unknowns_;
};

/// `first`'s dimensions, and then `second`'s.
Shape joined(Shape first, const Shape& second);

}  // namespace weft::inspect
