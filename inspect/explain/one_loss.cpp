// Whether an expression is one loss on several ranks. This follows weft's rules from the terms
// alone, so that a mistake is shown once, with a caret, before any rank starts.
#include "inspect/explain/expression.h"
#include "inspect/explain/lexer.h"

namespace weft::inspect {
namespace {

/// What the ranks hold of a value. An op's result has the last kind among its arguments'.
enum class Kind : std::uint8_t {
  number,
  shared,
  global,
  means,  ///< a linear function of the means of each rank's own rows
  own,
};

struct Held {
  Kind kind;
  std::vector<Expression::Term*> means = {};
};

bool is_linear(const std::string& name, std::span<const Held> in) {
  if (name == "*") return in[0].kind == Kind::number || in[1].kind == Kind::number;
  if (name == "/") return in[1].kind == Kind::number;
  return name == "+" || name == "-" || name == "negate" || name == "sum" || name == "mean";
}

Held result_of(Expression::Term& term, std::span<const Held> in, const Lexer& text) {
  Held result{Kind::number};
  for (const Held& argument : in) {
    result.kind = std::max(result.kind, argument.kind);
    result.means.insert(result.means.end(), argument.means.begin(), argument.means.end());
  }
  const bool has_global = std::ranges::count(in, Kind::global, &Held::kind) > 0;
  const bool differs = result.kind >= Kind::means;
  if (is_collective(term.name)) {
    if (has_global)
      text.fail(term.offset, "a global tensor stands for the whole already; leave this out");
    return {term.name == "from_local" ? Kind::global : Kind::shared};
  }
  if (differs && (has_global || term.name == "distribute"))
    text.fail(term.offset, "this needs the same on all ranks; pass a rank's own to from_local");
  if (term.name == "distribute") return {Kind::global};
  if (has_global && (term.name == "sum" || term.name == "mean")) return {Kind::shared};
  if (result.kind == Kind::own && term.name == "mean") return {Kind::means, {&term}};
  if (result.kind == Kind::means && !is_linear(term.name, in)) return {Kind::own};
  return result;
}

}  // namespace

void Expression::make_one_loss(const std::set<std::string>& own_variables) {
  const Lexer text(text_);
  std::vector<Held> stack;
  bool joins_ranks = false;
  for (Term& term : terms_) {
    Held result{term.name.empty()                   ? Kind::number
                : own_variables.contains(term.name) ? Kind::own
                                                    : Kind::shared};
    if (term.arguments > 0) result = result_of(term, std::span(stack).last(term.arguments), text);
    joins_ranks |= result.kind == Kind::shared || result.kind == Kind::global;
    stack.resize(stack.size() - term.arguments);
    stack.push_back(std::move(result));
  }
  if (stack.back().kind == Kind::own || !joins_ranks) {
    text.fail(terms_.back().offset,
              joins_ranks ? "the ranks must have one loss, but this differs between them; put "
                            "all_reduce or mean around it"
                          : "the ranks share no variable and no collective; put all_reduce around "
                            "this, or from_local around a rank's own values");
  }
  for (Term* mean : stack.back().means) mean->covers_all_ranks = true;
}

}  // namespace weft::inspect
