#include "inspect/explain.h"

#include <fmt/ranges.h>
#include <weft/autograd/backward.h>
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>
#include <weft/dist/placements.h>

#include <cmath>

#include "inspect/problem.h"
#include "inspect/text.h"
#include "io/files.h"
#include "io/outputs.h"
#include "tensor/fail.h"

namespace weft::inspect {
namespace {

using Unknown = Problem::Unknown;

/// With more elements, only the first of the second passes is shown.
constexpr std::int64_t most_second_passes = 4;

Problem problem_of(const Question& question, int ranks) {
  if (!question.expression)
    fail<InputError>("give an expression and its values, as in: weft explain 'x*x + y' x=2 y=3");
  Problem problem(*question.expression, question.values, ranks);
  if (const std::int64_t most = question.order == 1 ? 1000 : 32; problem.size() > most) {
    fail<InputError>("the values have {} elements, and with --order {} the most is {}",
                     problem.size(), question.order, most);
  }
  if (question.html.empty()) return problem;
  io::check_output({"--html", question.html, "a page of a tape",
                    io::has_signature(question.html, "<title>A tape</title>")});
  const io::AtomicFile can_be_written(question.html);
  return problem;
}

/// The engine's side: one rank's variables, and the passes over its tape.
class Run {
 public:
  Run(const Problem& problem, int order, const dist::Group& group)
      : problem_(problem), group_(group), is_second_due_(order == 2) {
    for (const Unknown& unknown : problem.unknowns()) {
      if (!unknown.is_on(group.rank())) continue;
      variables_[unknown.name] = variable(unknown.value);
      if (!unknown.owner && !is_second_due_) dist::replicate({variables_[unknown.name]}, group);
    }
    recorder_.emplace(group);
    for (const auto& [name, x] : variables_) recorder_->name(x, name);
    Tensor result = problem.expression().evaluate({variables_}, group).front();
    if (result.size() != 1) result = sum(result);
    const Gradients first = vjp(result, ones_like(result), {.differentiable = is_second_due_});
    for (const Unknown& unknown : problem.unknowns())
      gradients.push_back(
          collected(unknown, first, is_second_due_ ? problem.scale_of(unknown) : 0));
    for (const Unknown& unknown : problem.unknowns()) {
      if (is_second_due_) differentiate_again(unknown, first[variables_[unknown.name]]);
    }
    stop_recording();
  }

  std::vector<Tensor> gradients;           // by unknown
  std::vector<Tensor> second_derivatives;  // by pairs of them
  std::vector<std::string> second_passes;  // what each starts from
  Transcript transcript;

 private:
  /// An unknown's gradient, on every rank. That of a shared one is the sum of the ranks' times
  /// `scale`, or with 0 has been averaged already.
  Tensor collected(const Unknown& unknown, const Gradients& all, double scale) const {
    const Tensor& x = variables_.at(unknown.name);
    const bool counts = unknown.is_on(group_.rank()) && all.contains(x);
    Tensor own = counts ? detach(all[x]) : zeros_like(unknown.value);
    if (scale == 0 && !unknown.owner) return own;
    return dist::all_reduce(own, group_) * (scale == 0 ? 1 : scale);
  }

  /// A pass for each element of the gradient, from a seed that is 1 there and 0 elsewhere.
  void differentiate_again(const Unknown& unknown, const Tensor& gradient) {
    std::vector<std::vector<Tensor>> rows(problem_.unknowns().size());
    for (std::int64_t element = 0; element < unknown.value.size(); ++element) {
      std::vector<double> seed(gradient.size());
      if (unknown.is_on(group_.rank())) seed[element] = 1;
      Gradients second;
      if (gradient.is_tracked()) {
        second = vjp(gradient, tensor(seed, gradient.shape()), {.keep_tape = true});
        const std::string part =
            unknown.value.size() > 1 ? fmt::format("element {} of ", element) : "";
        if (recorder_) second_passes.push_back(part + "the gradient of " + unknown.label());
        if (problem_.size() > most_second_passes) stop_recording();
      }
      for (std::size_t by = 0; by < rows.size(); ++by)
        rows[by].push_back(collected(problem_.unknowns()[by], second, problem_.scale_of(unknown)));
    }
    for (const std::vector<Tensor>& row : rows)
      second_derivatives.push_back(
          reshape(stack(row), joined(unknown.value.shape(), row[0].shape())));
  }

  void stop_recording() {
    if (recorder_) transcript = Transcript::of(recorder_->finish());
    recorder_.reset();
  }

  const Problem& problem_;
  const dist::Group& group_;
  bool is_second_due_;
  Bindings variables_;
  std::optional<Recorder> recorder_;
};

/// The table that sets the tape's derivatives beside finite differences.
class Comparison {
 public:
  void add(const std::string& label, const Tensor& exact, const Problem::Estimate& estimate,
           int digits) {
    const auto size = max(maximum(abs(exact), abs(estimate.value))).item<double>();
    const auto gap = max(abs(exact - estimate.value)).item<double>();
    const bool agrees = std::isfinite(size) && gap <= 1e-5 * size + estimate.rounding + 1e-7;
    const bool is_lost = gap > 1e-3 * size + 1e-7 && size > 1e-3 && agrees;
    all_agree &= agrees && !is_lost;
    if (is_lost) verdict_ = "The result is so large that rounding hides a small change in it.";
    if (!std::isfinite(size))
      verdict_ = "The function is not finite at these values, or just beside them.";
    // Digits that are only rounding would differ from machine to machine.
    const Tensor shown = where(abs(estimate.value) <= estimate.rounding, 0, estimate.value);
    rows_.push_back({label, value_text(exact, 64), value_text(shown, 64, digits),
                     agrees && !is_lost ? "" : "they differ"});
  }

  std::string text() const {
    return in_columns(rows_) + (all_agree ? "They agree." : verdict_) + '\n';
  }

  bool all_agree = true;

 private:
  std::vector<std::vector<std::string>> rows_{{"For", "From the tape", "From differences", ""}};
  std::string verdict_ = "The function has a kink, an edge or very fine detail at these values.";
};

void print_passes(const Run& run) {
  const Transcript& transcript = run.transcript;
  fmt::print("Forward, the tape:\n{}\n", table_text(transcript, 0, 0));
  fmt::print(
      "Backward, newest record first. In a rule, x is the only input, or a and b the first and\n"
      "second; y is the output, g the gradient there, and da the contribution to a.\n{}",
      steps_text(transcript, 1));
  if (run.second_passes.empty()) return;
  fmt::print("\nThe rules are made of ops, so that pass was recorded too:\n{}",
             table_text(transcript, 0, 1));
  for (int pass = 2; const std::string& start : run.second_passes)
    fmt::print("\nBackward again, from {}:\n{}", start, steps_text(transcript, pass++));
}

}  // namespace

void check_question(const Question& question, int ranks) { problem_of(question, ranks); }

bool explain(const Question& question, const dist::Group& group) {
  const Problem problem = problem_of(question, group.size());
  Run run(problem, question.order, group);
  if (group.rank() > 0) return true;
  run.transcript.title =
      fmt::format("{}, at {}", question.expression.value_or(""), fmt::join(question.values, " "));
  run.transcript.shows_lines = false;
  print_passes(run);

  const std::vector<Unknown>& unknowns = problem.unknowns();
  Comparison comparison;
  for (std::size_t i = 0; i < unknowns.size(); ++i)
    comparison.add(unknowns[i].label(), run.gradients[i], problem.gradient(i), 6);
  for (std::size_t pair = 0; pair < run.second_derivatives.size(); ++pair) {
    const std::size_t i = pair / unknowns.size();
    const std::size_t j = pair % unknowns.size();
    comparison.add(fmt::format("{}, then {}", unknowns[i].label(), unknowns[j].label()),
                   run.second_derivatives[pair], problem.second_derivative(i, j), 5);
  }
  fmt::print("\nThe check, by finite differences{}:\n{}",
             group.size() == 1 ? ""
                               : " in one process. A shared variable has the gradient of the\nmean "
                                 "of the ranks' results, and a rank's own that of their sum",
             comparison.text());
  if (!question.html.empty()) {
    io::write_whole(question.html, Transcript::make(run.transcript).html());
    fmt::print("The page is in {}\n", question.html);
  }
  return comparison.all_agree;
}

}  // namespace weft::inspect
