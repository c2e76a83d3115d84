#include "dist/rendezvous/rank_env.h"

#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <regex>
#include <utility>

namespace weft::dist {
namespace {

/// The environment variables in which a launcher describes a rank.
struct LauncherVariables {
  const char* size;
  const char* rank;
  const char* local_rank;
  const char* local_size;
  std::array<const char*, 2> job;
};

// An inner launcher comes first, since srun may start any of the others. A batch script has most of
// Slurm's variables too, but not those of a step.
constexpr std::array<LauncherVariables, 5> launchers{{
    {size_variable, rank_variable, local_rank_variable, "", {job_variable, rendezvous_variable}},
    {"WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", {"TORCHELASTIC_RUN_ID", ""}},
    {"OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", ""}},
    {"PMI_SIZE",
     "PMI_RANK",
     "MPI_LOCALRANKID",
     "MPI_LOCALNRANKS",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"SLURM_STEP_NUM_TASKS",
     "SLURM_PROCID",
     "SLURM_LOCALID",
     "SLURM_STEP_TASKS_PER_NODE",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
}};

/// The first host of a list such as "gpu[03-05,9],login".
std::string first_host(const std::string& list) {
  const std::string plain = std::regex_replace(list, std::regex(R"(\[(\d+)[^\]]*\])"), "$1");
  return plain.substr(0, plain.find(','));
}

std::optional<Address> address_for(const RankEnv& job, bool is_wefts) {
  if (const std::string given = env_text(address_variable); !given.empty())
    return Address::parse(address_variable, given);
  if (is_wefts) return std::nullopt;
  const std::optional<int> port = env_number("MASTER_PORT", 1, 65535);
  if (const std::string host = env_text("MASTER_ADDR"); port && !host.empty())
    return Address{host, *port};
  const std::string hosts = env_text("SLURM_STEP_NODELIST");
  if (hosts.empty() || env_text("SLURM_PROCID") != std::to_string(job.rank)) return std::nullopt;
  return Address{first_host(hosts), 20'000 + static_cast<int>(fingerprint(job.name) % 10'000)};
}

std::vector<std::string> own_command() {
  std::vector<std::string> words;
  std::ifstream file("/proc/self/cmdline");
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

/// Whether this process was started from the shell of `srun --pty bash`, whose other tasks run no
/// rank. A step that is started there may inherit the port, but its task has no terminal.
bool is_in_interactive_shell() {
  if (env_text("SLURM_PTY_PORT").empty() || env_text("SLURM_PROCID") != "0") return false;
  const std::string task = env_text("SLURM_TASK_PID");
  if (task.empty()) return true;
  std::error_code error;
  const std::string input = std::filesystem::read_symlink("/proc/" + task + "/fd/0", error);
  return task != std::to_string(getpid()) && input.starts_with("/dev/pts/");
}

/// Whether srun has set the launcher's variables. It may set PMI's, but not MPICH's local ones.
bool is_set_by_srun(const LauncherVariables& launcher) {
  return &launcher == &launchers.back() ||
         (std::string_view(launcher.size) == "PMI_SIZE" && env_text(launcher.local_size).empty());
}

RankEnv job_under(const LauncherVariables& launcher, int rank, int size) {
  const bool is_wefts = &launcher == launchers.data();
  // Under srun, Slurm's variables stand in for those that another launcher does not set.
  const LauncherVariables& slurm = launchers.back();
  const bool is_slurms = !is_wefts && !is_in_interactive_shell() &&
                         env_text(slurm.rank) == std::to_string(rank) &&
                         env_text(slurm.size) == std::to_string(size);
  const auto chosen = [&](const char* LauncherVariables::*part) {
    return is_slurms && env_text(launcher.*part).empty() ? slurm.*part : launcher.*part;
  };
  RankEnv job{
      rank, size,
      env_number(chosen(&LauncherVariables::local_rank), 0, is_wefts ? most_ranks : size - 1)
          .value_or(rank)};
  if (!is_wefts)
    job.variables = fmt::format("{}={} and {}={}", launcher.size, size, launcher.rank, rank);
  job.name = env_text(job_variable);
  for (const char* part : is_slurms ? slurm.job : launcher.job) {
    const std::string text = env_text(part);
    if (!text.empty() && text != "none") job.name.append("/").append(text);  // torchrun's default
  }
  job.address = address_for(job, is_wefts);
  job.is_on_one_machine =
      is_wefts ? !job.address
               : env_text(chosen(&LauncherVariables::local_size)) == std::to_string(size);
  if (!job.address && (job.name.empty() || !job.is_on_one_machine)) {
    fail<InputError>(
        "dist::init: {} is {}, but the rendezvous has no address; set {} to HOST:PORT on rank "
        "0's machine",
        launcher.size, size, address_variable);
  }

  job.uses_agent_store = !is_wefts && job.address &&
                         env_text("TORCHELASTIC_USE_AGENT_STORE") == "True" &&
                         env_text(address_variable).empty();
  if (job.uses_agent_store) {
    job.name += env_text("TORCHELASTIC_RESTART_COUNT");  // since its keys outlast a restart
    return job;
  }
  if (job.name.empty()) job.name = job_name_for(own_command());
  if (job.is_on_one_machine && job.address)
    job.name += std::exchange(job.address, std::nullopt)->text();
  return job;
}

}  // namespace

std::string env_text(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? "" : text;
}

std::chrono::milliseconds default_timeout() {
  const double seconds = env_number("WEFT_TIMEOUT", 1e-3, longest_timeout).value_or(300);
  return std::chrono::milliseconds(static_cast<std::int64_t>(seconds * 1e3));
}

Address Address::parse(std::string_view source, const std::string& text) {
  std::smatch parts;
  if (text.size() > 300 ||
      !std::regex_match(text, parts, std::regex(R"((?:\[(.+)\]|([^:\s]+)):(\d{1,5}))")) ||
      std::stoi(parts[3]) < 1 || std::stoi(parts[3]) > 65535)
    fail<InputError>("{} must be HOST:PORT, with a port from 1 to 65535, got '{}'", source, text);
  return {parts[1].str() + parts[2].str(), std::stoi(parts[3])};
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

RankEnv RankEnv::from_environment() {
  const LauncherVariables* incomplete = nullptr;
  for (const LauncherVariables& launcher : launchers) {
    const std::optional<int> size = env_number(launcher.size, 1, most_ranks);
    if (!size || (is_set_by_srun(launcher) && is_in_interactive_shell())) continue;
    // Images and scripts often set WORLD_SIZE for other purposes.
    const bool may_be_stray =
        std::string_view(launcher.size) == "WORLD_SIZE" && env_text(launcher.job[0]).empty();
    if (*size == 1 && &launcher == launchers.data())  // an elastic worker has a GPU of its own too
      return {.local_rank = env_number(local_rank_variable, 0, most_ranks).value_or(0)};
    if (*size == 1 && !may_be_stray) return {};
    if (*size == 1) continue;
    if (const std::optional<int> rank = env_number(launcher.rank, 0, *size - 1))
      return job_under(launcher, *rank, *size);
    incomplete = &launcher;
  }
  if (incomplete == nullptr) return {};
  fail<InputError>(
      "dist::init: {} is {}, but {} is not set; start ranks with `weft run`, or unset it to run "
      "alone",
      incomplete->size, env_text(incomplete->size), incomplete->rank);
}

bool is_launched() {
  return !env_text(rank_variable).empty() || RankEnv::from_environment().size > 1;
}

std::string job_name_for(std::vector<std::string> command) {
  if (!command.empty()) command[0].erase(0, command[0].rfind('/') + 1);
  return fmt::format("{:x}", fingerprint(fmt::format("{}", fmt::join(command, " "))));
}

std::uint64_t fingerprint(std::string_view text) {  // FNV-1a
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash;
}

}  // namespace weft::dist
