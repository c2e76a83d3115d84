// How many cores a process has, beneath the public tensor/threads.h.
#pragma once

#include <weft/tensor/api.h>

#include <filesystem>
#include <optional>
#include <string>

namespace weft {

/// The tightest CPU quota, in cores, of this process's cgroup and those above it, in v1 or v2.
/// `root` has proc/ and sys/.
WEFT_API std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

/// Equal for processes that run on the same cores of one machine.
std::string identity_of_cores();

/// Equal for processes in the same cgroup of one machine.
std::string identity_of_cgroup();

/// How many of a job's processes share this one's cores, and how many share its cgroup.
struct Neighbours {
  int on_cores;
  int in_cgroup;
};

/// Lowers `threads()` to a share of the cores and of the quota, unless a program or
/// `OMP_NUM_THREADS` has set it.
void share_cores(Neighbours neighbours);
WEFT_API int share_of_cores(int cores, std::optional<double> quota, Neighbours neighbours);

}  // namespace weft
