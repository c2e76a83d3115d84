#include "training/elastic/metrics_aggregator.h"

#include <cmath>

namespace weft::optim {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Round, number, step, members, left_out, bytes_sent,
                                   seconds_waited)
}
namespace weft::datasets {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Unreadable, index, cause)
}

namespace weft::training {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EmbeddingHealth, spread, effective_rank)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepTimes, views, forward, backward, update)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepReport, step, epoch, loss, grad_norm, lr, skipped, times,
                                   unreadable)

namespace {

/// Of the values that are finite, or NaN.
double mean_of(const auto& by_worker, const auto& value_of) {
  double total = 0;
  double count = 0;
  for (const auto& [worker, item] : by_worker) {
    const double value = std::invoke(value_of, item);
    total += std::isfinite(value) ? value : 0;
    count += std::isfinite(value) ? 1 : 0;
  }
  return count > 0 ? total / count : NAN;
}

StepReport merged(const std::map<int, StepReport>& reports) {
  StepReport all = reports.begin()->second;
  all.loss = mean_of(reports, &StepReport::loss);
  all.grad_norm = mean_of(reports, &StepReport::grad_norm);
  for (const auto part :
       {&StepTimes::views, &StepTimes::forward, &StepTimes::backward, &StepTimes::update})
    all.times.*part = mean_of(reports, [&](const StepReport& one) { return one.times.*part; });
  for (const auto part : {&EmbeddingHealth::spread, &EmbeddingHealth::effective_rank}) {
    if (!all.embeddings) break;
    (*all.embeddings).*part = mean_of(reports, [&](const StepReport& one) {
      return one.embeddings ? (*one.embeddings).*part : NAN;
    });
  }
  all.unreadable.clear();
  for (const auto& [worker, one] : reports) {
    all.skipped &= one.skipped;
    all.unreadable.insert(all.unreadable.end(), one.unreadable.begin(), one.unreadable.end());
  }
  return all;
}

std::vector<optim::Round> merged(const std::map<int, StepExtras>& sequels) {
  std::map<std::int64_t, std::map<int, optim::Round>> by_number;
  for (const auto& [worker, sequel] : sequels) {
    for (const optim::Round& round : sequel.rounds) by_number[round.number].emplace(worker, round);
  }
  std::vector<optim::Round> rounds;
  for (const auto& [number, each] : by_number) {
    optim::Round& all = rounds.emplace_back(each.begin()->second);
    all.bytes_sent = std::llround(
        mean_of(each, [](const optim::Round& one) { return static_cast<double>(one.bytes_sent); }));
    for (const auto& [worker, one] : each)
      all.seconds_waited = std::max(all.seconds_waited, one.seconds_waited);
  }
  return rounds;
}

}  // namespace

dist::Message step_note(const StepReport& report, double seconds) {
  dist::Message note{"step", report};
  note.fields["seconds"] = seconds;
  if (report.embeddings) note.fields["embeddings"] = *report.embeddings;
  return note;
}

dist::Message sequel_note(StepExtras sequel) {
  dist::Message note{
      "sequel",
      {{"step", sequel.step}, {"rounds", sequel.rounds}, {"seconds", sequel.seconds}},
      std::move(sequel.state)};
  if (sequel.knn) note.fields["knn"] = *sequel.knn;
  return note;
}

void MetricsAggregator::add(int worker, const dist::Message& note) {
  const dist::Json& facts = note.fields;
  const std::int64_t step = facts.at("step");
  const double seconds = facts.at("seconds");
  Entry& entry = entries_[step];
  if (note.kind == "step") {
    StepReport& report = entry.reports[worker] = facts.get<StepReport>();
    if (facts.contains("embeddings"))
      report.embeddings = facts["embeddings"].get<EmbeddingHealth>();
    entry.seconds[worker] = seconds;
    settled_[worker] = step - 1;
  } else {
    StepExtras& sequel = entry.sequels[worker] = {step, facts.at("rounds"), seconds, {}, note.body};
    if (facts.contains("knn")) sequel.knn = facts["knn"].get<double>();
    if (entry.seconds.contains(worker)) entry.seconds[worker] += seconds;
    settled_[worker] = step;
  }
  furthest_ = std::max(furthest_, step);
}

std::int64_t MetricsAggregator::settled_by(const std::vector<int>& members) const {
  std::int64_t last = members.empty() ? -1 : furthest_;
  for (const int member : members)
    last = std::min(last, settled_.contains(member) ? settled_.at(member) : -1);
  return last;
}

std::optional<Account> MetricsAggregator::take(std::int64_t last, const std::vector<int>& members) {
  if (entries_.empty() || entries_.begin()->first > last) return std::nullopt;
  auto node = entries_.extract(entries_.begin());
  Entry& entry = node.mapped();
  Account account{node.key()};
  if (!entry.reports.empty()) account.report = merged(entry.reports);
  account.seconds = mean_of(entry.seconds, std::identity());
  account.rounds = merged(entry.sequels);
  const double knn =
      mean_of(entry.sequels, [](const StepExtras& one) { return one.knn.value_or(NAN); });
  if (!std::isnan(knn)) account.knn = knn;

  const auto owes_state = [&](int member) {
    return entry.reports.contains(member) && entry.sequels[member].state.empty();
  };
  // Where none is needed, one that has sent nothing has been started again since that step.
  const bool needs_order = checkpoint_every_ == 0 || account.step % checkpoint_every_ != 0;
  if (needs_order && std::ranges::any_of(members, owes_state)) return account;
  for (auto& [worker, sequel] : entry.sequels) {
    if (!sequel.state.empty()) account.states.push_back(dist::unpack(std::move(sequel.state)));
  }
  return account;
}

}  // namespace weft::training
