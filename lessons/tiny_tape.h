// Reverse-mode autograd on single numbers, with nothing from weft.
#pragma once

#include <cmath>
#include <cstddef>
#include <functional>
#include <vector>

namespace tiny {

/// Takes the gradient at an op's output, and returns a contribution for each of its inputs.
using Rule = std::function<std::vector<double>(double)>;

/// What the tape stores for one op.
struct Record {
  std::vector<std::size_t> inputs;  ///< their indices on the tape
  Rule rule;
};

/// Every record so far, oldest first.
inline std::vector<Record> tape;

/// A value, and the index on the tape of the record that made it.
struct Number {
  double value;
  std::size_t place;
};

inline Number record(double value, const std::vector<std::size_t>& inputs, const Rule& rule) {
  tape.push_back({inputs, rule});
  return {value, tape.size() - 1};
}

/// A number that we want a gradient for. It has no inputs, and so needs no rule.
inline Number variable(double value) { return record(value, {}, nullptr); }

inline Number operator+(Number a, Number b) {
  return record(a.value + b.value, {a.place, b.place}, [](double g) { return std::vector{g, g}; });
}

inline Number operator*(Number a, Number b) {
  const Rule rule = [=](double g) { return std::vector{g * b.value, g * a.value}; };
  return record(a.value * b.value, {a.place, b.place}, rule);
}

inline Number exp(Number x) {
  const double y = std::exp(x.value);
  return record(y, {x.place}, [=](double g) { return std::vector{g * y}; });
}

/// The derivative of the loss with respect to each number on the tape, in the tape's order.
inline std::vector<double> backward(Number loss) {
  std::vector<double> gradients(tape.size(), 0.0);
  gradients[loss.place] = 1;
  for (std::size_t place = loss.place + 1; place-- > 0;) {  // from the loss down to 0
    const Record& each = tape[place];
    if (each.inputs.empty()) continue;
    const std::vector<double> contributions = each.rule(gradients[place]);
    for (std::size_t i = 0; i < each.inputs.size(); ++i)
      gradients[each.inputs[i]] += contributions[i];
  }
  return gradients;
}

}  // namespace tiny
