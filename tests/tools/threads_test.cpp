// Threads and launchers, under the settings that clusters export.
#include <sched.h>

#include "tensor/runtime/cores.h"
#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

/// Runs the present test again under each of the settings, and there calls `body`.
void under_each(const std::vector<std::string>& settings, const std::function<void()>& body) {
  if (std::getenv("WEFT_TEST_SETTING") != nullptr) return body();
  for (const std::string& setting : settings) {
    CAPTURE(setting);
    std::string command = "timeout -s KILL 60";
    for (const std::string& word : this_test_again({"WEFT_TEST_SETTING=1", setting}))
      command += " \"" + word + "\"";
    CHECK(std::system(command.c_str()) == 0);
  }
}

int cores_of_this_thread() {
  cpu_set_t mask{};
  sched_getaffinity(0, sizeof mask, &mask);
  return CPU_COUNT(&mask);
}

const std::string train_briefly =
    " weft train --data data --batch 8 --steps 1 --no-eval --no-report ";
const std::string in_a_step =
    "WEFT_TIMEOUT=2 SLURM_JOB_ID=$$ SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0 "
    "SLURM_STEP_TASKS_PER_NODE=2 ";

}  // namespace

TEST_CASE("a gradient is right when OpenMP grants fewer threads than were asked for") {
  under_each(
      {"OMP_THREAD_LIMIT=1", "OMP_THREAD_LIMIT=3", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0"},
      [] {
        set_threads(4 * available_cores());
        const Tensor w = variable(ones({128, 3, 8, 8}));
        const Tensor g = backward(sum(conv2d(ones({32, 3, 32, 32}), w, {.stride = 8})))[w];
        CHECK(values(g) == Values(g.size(), 512));
      });
}

TEST_CASE("OpenMP's binding takes no core from the process") {
  under_each({"OMP_PROC_BIND=true", "OMP_PLACES=cores", "GOMP_CPU_AFFINITY=0"}, [] {
    const int cores = cores_of_this_thread();
    CHECK(sum(ones({1 << 20})).item<double>() == 1 << 20);
    CHECK(cores_of_this_thread() == cores);
  });
}

TEST_CASE("the tightest CPU quota above a process counts, in cgroup v1 and v2") {
  const auto quota_with = [](const std::map<std::string, std::string>& files) {
    const TemporaryFolder root;
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
      write_file(root / name, text);
    }
    return cpu_quota(root.path()).value_or(0);
  };
  CHECK(quota_with({{"proc/self/cgroup", "0::/job/step\n"},
                    {"sys/fs/cgroup/job/cpu.max", "250000 100000\n"},
                    {"sys/fs/cgroup/job/step/cpu.max", "max 100000\n"}}) == 2.5);
  CHECK(quota_with({{"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n"},
                    {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n"},
                    {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}) == 3);
  CHECK(quota_with({{"proc/self/cgroup", "4:cpu:/\n"},
                    {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                    {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}) == 0);
}

TEST_CASE("ranks divide a quota that they share, and keep one of their own") {
  CHECK(share_of_cores(64, 4, {.on_cores = 4, .in_cgroup = 4}) == 1);
  CHECK(share_of_cores(64, 4, {.on_cores = 4, .in_cgroup = 1}) == 4);
  CHECK(share_of_cores(64, std::nullopt, {.on_cores = 4, .in_cgroup = 4}) == 16);
  CHECK(share_of_cores(2, 0.5, {.on_cores = 3, .in_cgroup = 3}) == 1);
}

TEST_CASE("ranks that another launcher leaves on the same cores take a share each") {
  const Workspace here;
  here.succeeds(
      "unset OMP_NUM_THREADS; export OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2 "
      "PMIX_NAMESPACE=$$; OMPI_COMM_WORLD_RANK=1" +
      train_briefly + "--out run & OMPI_COMM_WORLD_RANK=0" + train_briefly +
      "--out run && wait $!");
  CHECK(here.summary("run")["settings"]["threads"] ==
        std::clamp(cores_of_this_thread() / 2, 1, available_cores()));
}

TEST_CASE("an interactive Slurm shell is no job step, and a step inside one is") {
  const Workspace here;
  CHECK(here.succeeds(in_a_step + "SLURM_PTY_PORT=1" + train_briefly).out == has("on 1 rank"));
  const std::string inner =
      " OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_NAMESPACE=$$";
  CHECK(here.succeeds("export " + in_a_step + "WEFT_TIMEOUT=60 SLURM_PTY_PORT=1" + inner +
                      "; OMPI_COMM_WORLD_RANK=1" + train_briefly + "& OMPI_COMM_WORLD_RANK=0" +
                      train_briefly + "&& wait $!")
            .out == has("on 2 ranks"));
  CHECK(shell(here, "sh -c '" + in_a_step + "SLURM_PTY_PORT=1 SLURM_TASK_PID=$$" + train_briefly +
                        "; true'")
            .errors == has("did not arrive", "SLURM_STEP_NUM_TASKS=2 and SLURM_PROCID=0"));
}

}  // namespace weft::test
