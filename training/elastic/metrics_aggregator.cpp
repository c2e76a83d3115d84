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

/// The mean of the finite values, or NaN if there are none.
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

/// `each` holds one round as each worker saw it.
optim::Round merged(const std::map<int, optim::Round>& each) {
  optim::Round all = each.begin()->second;
  all.bytes_sent = std::llround(
      mean_of(each, [](const optim::Round& one) { return static_cast<double>(one.bytes_sent); }));
  for (const auto& [worker, one] : each)
    all.seconds_waited = std::max(all.seconds_waited, one.seconds_waited);
  return all;
}

}  // namespace

dist::Message step_message(const StepRecord& record) {
  dist::Json fields{{"step", record.step}, {"seconds", record.seconds}, {"rounds", record.rounds}};
  if (record.knn) fields["knn"] = *record.knn;
  if (record.report) fields["report"] = *record.report;
  if (record.report && record.report->embeddings) fields["embeddings"] = *record.report->embeddings;
  return {"step", std::move(fields)};
}

dist::Message state_message(std::int64_t step, const NamedTensors& state) {
  return {"checkpoint", {{"step", step}}, dist::pack(state)};
}

void MetricsAggregator::add(int worker, const dist::Message& message) {
  const dist::Json& fields = message.fields;
  const std::int64_t step = fields.at("step");
  furthest_ = std::max(furthest_, step);
  last_complete_[worker] = message.kind == "checkpoint" ? step : step - 1;
  Entry& entry = entries_[step][worker];
  if (message.kind == "checkpoint") {
    entry.state = message.body;
    return;
  }
  fields.at("seconds").get_to(entry.seconds);
  fields.at("rounds").get_to(entry.rounds);
  if (fields.contains("knn")) entry.knn = fields["knn"].get<double>();
  if (fields.contains("report")) entry.report = fields["report"].get<StepReport>();
  if (fields.contains("embeddings"))
    entry.report.value().embeddings = fields["embeddings"].get<EmbeddingHealth>();
}

std::int64_t MetricsAggregator::last_complete(const std::vector<int>& members) const {
  std::int64_t last = members.empty() ? -1 : furthest_;
  for (const int member : members)
    last = std::min(last, last_complete_.contains(member) ? last_complete_.at(member) : -1);
  return last;
}

std::optional<MergedStep> MetricsAggregator::take(std::int64_t last,
                                                  const std::vector<int>& members) {
  if (entries_.empty() || entries_.begin()->first > last) return std::nullopt;
  auto node = entries_.extract(entries_.begin());
  std::map<int, Entry>& entries = node.mapped();
  std::map<int, StepReport> reports;
  std::map<std::int64_t, std::map<int, optim::Round>> rounds;
  for (const auto& [worker, entry] : entries) {
    if (entry.report) reports.emplace(worker, *entry.report);
    for (const optim::Round& round : entry.rounds) rounds[round.number].emplace(worker, round);
  }

  MergedStep all{{node.key()}};
  StepRecord& record = all.record;
  if (!reports.empty()) record.report = merged(reports);
  record.seconds =
      mean_of(entries, [](const Entry& one) { return one.report ? one.seconds : NAN; });
  for (const auto& [number, each] : rounds) record.rounds.push_back(merged(each));
  const double knn = mean_of(entries, [](const Entry& one) { return one.knn.value_or(NAN); });
  if (!std::isnan(knn)) record.knn = knn;

  // At a scheduled checkpoint, a member without a state has been restarted since that step.
  const bool is_scheduled = checkpoint_every_ > 0 && record.step % checkpoint_every_ == 0;
  const auto lacks_state = [&](int member) {
    return reports.contains(member) && entries.at(member).state.empty();
  };
  if (!is_scheduled && std::ranges::any_of(members, lacks_state)) return all;
  for (auto& [worker, entry] : entries) {
    if (!entry.state.empty()) all.states.push_back(dist::unpack(std::move(entry.state)));
  }
  return all;
}

}  // namespace weft::training
