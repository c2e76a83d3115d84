// Who this process is, as its launcher has told it.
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

// What `weft run` sets. The last two also serve under other launchers.
constexpr const char* rank_variable = "WEFT_RANK";
constexpr const char* size_variable = "WEFT_WORLD_SIZE";
constexpr const char* local_rank_variable = "WEFT_LOCAL_RANK";
constexpr const char* meeting_variable = "WEFT_RENDEZVOUS";  // tells groups of one job apart
constexpr const char* job_variable = "WEFT_JOB";
constexpr const char* address_variable = "WEFT_ADDRESS";

// What a launcher of elastic workers sets too.
constexpr const char* coordinator_variable = "WEFT_COORDINATOR";  // HOST:PORT, or @ and a name
constexpr const char* worker_variable = "WEFT_WORKER";            // the same after a restart
/// What an elastic worker exits with when the whole job has failed, so that it is not restarted.
constexpr int status_of_failed_job = 69;  // EX_UNAVAILABLE

/// All the connections' addresses go to every rank, which is too much for more.
constexpr int most_ranks = 256;

struct WEFT_API Address {
  std::string host;
  int port = 0;

  /// From "host:port" or "[::1]:port". `source` is the flag or variable that an error names.
  static Address parse(std::string_view source, const std::string& text);
  std::string text() const;
};

struct RankEnv {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  /// What tells this job's ranks from all other processes.
  std::string name = {};
  bool is_on_one_machine = true;
  /// Where the ranks meet. On one machine they need none, and open no port to do so.
  std::optional<Address> address = {};
  /// Those of another launcher that gave the size and the rank, for an error to name.
  std::string variables = {};
  /// Whether torchrun's agent listens there, and not rank 0.
  bool meets_at_agent = false;

  /// A job of one, if no launcher started this process.
  static RankEnv from_environment();
};

/// Whether `weft run` started this process, or another launcher as one of several.
WEFT_API bool is_launched();

/// An environment variable's, which is empty if that is not set.
WEFT_API std::string text_of(const char* name);

/// In seconds.
constexpr double longest_timeout = 1e7;
/// `WEFT_TIMEOUT` seconds, or 300.
std::chrono::milliseconds usual_timeout();

/// The value of an environment variable, if it is set. Throws unless it is in [low, high].
template <class T>
std::optional<T> number_from(const char* name, T low, T high) {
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
std::string name_for(const std::vector<std::string>& command);

/// A hash that is the same on every machine and with every compiler.
WEFT_API std::uint64_t fingerprint(std::string_view text);

}  // namespace weft::dist
