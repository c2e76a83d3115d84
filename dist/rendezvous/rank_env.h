// A process's rank and job, from the environment variables that its launcher has set.
#pragma once

#include <charconv>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "tensor/fail.h"

namespace weft::dist {

// `weft run` sets these. The last two also apply under other launchers.
constexpr const char* rank_variable = "WEFT_RANK";
constexpr const char* size_variable = "WEFT_WORLD_SIZE";
constexpr const char* local_rank_variable = "WEFT_LOCAL_RANK";
constexpr const char* rendezvous_variable = "WEFT_RENDEZVOUS";  // tells groups of one job apart
constexpr const char* job_variable = "WEFT_JOB";
constexpr const char* address_variable = "WEFT_ADDRESS";

// The launcher of elastic workers also sets these.
constexpr const char* coordinator_variable = "WEFT_COORDINATOR";  // HOST:PORT, or @ and a name
constexpr const char* worker_variable = "WEFT_WORKER";            // the same after a restart
/// An elastic worker's exit status when the whole job has failed, so that it is not restarted.
constexpr int status_of_failed_job = 69;  // EX_UNAVAILABLE

/// Every rank receives the addresses of all connections, which would not scale further.
constexpr int most_ranks = 256;

struct WEFT_API Address {
  std::string host;
  int port = 0;

  /// Parses "host:port" or "[::1]:port". `source` is the flag or variable that an error names.
  static Address parse(std::string_view source, const std::string& text);
  std::string text() const;
};

struct RankEnv {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  /// The token that tells this job's ranks from all other processes.
  std::string name = {};
  bool is_on_one_machine = true;
  /// The address of the rendezvous. Ranks on one machine need none, and use a Unix socket.
  std::optional<Address> address = {};
  /// Another launcher's variables that gave the size and the rank, for error messages.
  std::string variables = {};
  /// Whether torchrun's agent listens there, and not rank 0.
  bool uses_agent_store = false;

  /// Returns a job of one rank if no launcher started this process.
  static RankEnv from_environment();
};

/// Whether `weft run` started this process, or another launcher as one of several.
WEFT_API bool is_launched();

/// The value of an environment variable, which is empty if it is not set.
WEFT_API std::string env_text(const char* name);

/// In seconds.
constexpr double longest_timeout = 1e7;
/// `WEFT_TIMEOUT` seconds, or 300.
std::chrono::milliseconds default_timeout();

/// The value of an environment variable, if it is set. Throws unless it is in [low, high].
template <class T>
std::optional<T> env_number(const char* name, T low, T high) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return std::nullopt;
  T value{};
  const char* end = text + std::strlen(text);
  const auto [stop, error] = std::from_chars(text, end, value);
  if (error != std::errc() || stop != end || !(value >= low && value <= high))
    fail<InputError>("{} must be a number from {} to {}, got '{}'", name, low, high, text);
  return value;
}

/// A name for a job that was given none, from its program's name and its arguments.
std::string job_name_for(std::vector<std::string> command);

/// A hash that is the same on every machine and with every compiler.
WEFT_API std::uint64_t fingerprint(std::string_view text);

}  // namespace weft::dist
