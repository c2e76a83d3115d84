#include "training/run/metrics.h"

#include <unistd.h>

#include <chrono>
#include <fstream>

#include "io/json.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;

std::int64_t resident_bytes() {
  std::int64_t size = 0;
  std::int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

Metrics numbers_in(const nlohmann::ordered_json& line) {
  Metrics numbers;
  for (const auto& [key, value] : line.items()) {
    if (value.is_number()) numbers[key] = value;
  }
  return numbers;
}

fs::path without_events(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (is_event_file(entry)) fs::remove(entry);
  }
  return folder;
}

}  // namespace

std::int64_t read_metrics(const fs::path& path, std::int64_t last_step,
                          const std::function<void(const Metrics&)>& use) {
  std::ifstream file(path);
  std::int64_t bytes = 0;
  // A last line without a newline was cut off. Other invalid lines are skipped, and kept.
  for (std::string text; std::getline(file, text).good(); bytes += std::ssize(text) + 1) {
    Metrics line;
    try {
      line = numbers_in(io::parse_json(text));
    } catch (const std::exception&) {
      continue;
    }
    if (!line.contains("step") || line["step"] < 1) continue;
    if (line["step"] > static_cast<double>(last_step)) break;
    use(line);
  }
  return bytes;
}

bool is_event_file(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with("events.out.tfevents.") && name.find(".weft.") != std::string::npos;
}

MetricsLog::MetricsLog(const fs::path& path, std::int64_t steps_done)
    : events_(without_events(path.parent_path())),
      lines_(path, read_metrics(path, steps_done, [&](const Metrics& line) { add_event(line); })) {
  lines_.lock();
}

void MetricsLog::add_event(Metrics line) {
  const auto step = static_cast<std::int64_t>(line.extract("step").mapped());
  const auto time = line.extract("time");
  events_.add(step, line, time ? std::optional(time.mapped()) : std::nullopt);
}

void MetricsLog::add(const StepRecord& record, std::int64_t batch) {
  const StepReport& report = *record.report;
  const auto now = std::chrono::duration_cast<std::chrono::milliseconds>(
      std::chrono::system_clock::now().time_since_epoch());
  nlohmann::ordered_json line{{"step", report.step},
                              {"epoch", report.epoch},
                              {"loss", report.loss},
                              {"grad_norm", report.grad_norm},
                              {"lr", report.lr},
                              {"skipped", report.skipped},
                              {"images_per_second", static_cast<double>(batch) / record.seconds},
                              {"resident_bytes", resident_bytes()},
                              {"time", static_cast<double>(now.count()) / 1000}};
  if (report.embeddings) {
    line["spread"] = report.embeddings->spread;
    line["effective_rank"] = report.embeddings->effective_rank;
  }
  if (record.knn) line["knn"] = *record.knn;
  for (const optim::Round& round : record.rounds) {  // a run's last step may end two
    line["round"] = round.number;
    line["members"] = round.members.size();
    line["left_out"] = round.left_out.size();
    line["bytes_sent"] = line.value("bytes_sent", std::int64_t{0}) + round.bytes_sent;
    line["seconds_waited"] = line.value("seconds_waited", 0.0) + round.seconds_waited;
  }
  lines_.write(line.dump() + "\n");
  add_event(numbers_in(line));
}

}  // namespace weft::training
