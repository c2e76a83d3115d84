// The `weft` command: it runs the chosen subcommand, and turns errors into exit statuses.
#include <weft/weft.h>

#include <csignal>

#include "config.h"
#include "datasets/image/formats.h"
#include "inspect/verify/verify.h"
#include "io/files.h"
#include "io/http.h"
#include "optional_libraries.h"
#include "tensor/backend.h"
#include "tensor/fail.h"
#include "tools/cli/ranks.h"
#include "training/elastic/elastic.h"

namespace {

using namespace weft;
using namespace weft::tools;

int check(const Flags& flags, const std::vector<std::string>& words) {
  const std::optional<Device> device = device_from(flags);
  if (!is_a_rank()) return as_ranks(words, training::proof_ranks, 0);
  const dist::Group world = dist::init();
  const auto methods =
      flags.checked_method.empty() ? training::method_names() : std::vector{flags.checked_method};
  return training::prove(methods, world, device) || world.rank() > 0 ? 0 : 1;
}

int explain(const Flags& flags, const std::vector<std::string>& words) {
  if (flags.ranks > 1 && !is_a_rank()) {
    inspect::check_explain_options(flags.explain, flags.ranks);  // so that its error comes once
    return as_ranks(words, flags.ranks, 1);
  }
  return inspect::explain(flags.explain, join_ranks(flags)) ? 0 : 1;
}

int launch(const Flags& flags) {
  if (flags.launch.command.empty())
    throw InputError("there is no program to start; use `weft run -n N PROGRAM [ARGS]`");
  if (flags.verify) {
    fmt::print("{}\n", inspect::verify(flags.launch, flags.verify_steps));
    return 0;
  }
  return flags.elastic ? dist::launch_elastic(flags.launch) : dist::launch(flags.launch);
}

void print_notes(const Flags& flags) {
  for (const std::string& note : flags.notes) fmt::print("Note: {}\n", note);
}

/// Launches DiLoCo workers. They get all other settings from their coordinator.
int train_elastic(const Flags& flags, const std::vector<std::string>& words) {
  dist::LaunchOptions job = flags.launch;
  job.command = {own_program(words), "train", "--parallel", "diloco", "--device", flags.device};
  if (flags.tf32) job.command.emplace_back("--tf32");
  job.labels = dist::Labels::none;
  if (job.job.empty() && dist::env_text(dist::job_variable).empty()) job.job = "weft train";
  if (job.elastic.join.empty()) {
    print_notes(flags);
    training::train_elastic(flags.run, job);
    return 0;
  }
  if (flags.given.contains("--data"))
    job.command.insert(job.command.end(), {"--data", flags.run.data});
  return dist::launch_elastic(job);
}

int train(Flags flags, const std::vector<std::string>& words) {
  training::RunOptions& options = flags.run;
  if (flags.preview) {
    print_notes(flags);
    fmt::print("The views are in {}\n", training::preview(options).string());
    return 0;
  }
  options.settings.device = device_from(flags);
  if (options.settings.parallel == "diloco" && !dist::is_launched())
    return train_elastic(flags, words);
  if (!dist::env_text(dist::coordinator_variable).empty()) {
    return training::work_for_coordinator(flags.given.contains("--data") ? options.data : "",
                                          options.settings.device);
  }
  if (!flags.launch.address.empty() || !flags.launch.elastic.join.empty())
    throw InputError(
        "--address and --join do not work under a launcher; start `weft train` directly");
  if (flags.ranks > 1 && !is_a_rank()) {
    set_threads(1);  // a second thread could take the signals that are meant for the launcher
    training::check_run(options);
    release_cached_memory();
    return as_ranks(words, flags.ranks, flags.threads);
  }
  const dist::Group world = join_ranks(flags);
  if (world.rank() == 0) print_notes(flags);
  try {
    training::train(options, world);
  } catch (const Error& error) {
    const bool is_shared = dynamic_cast<const training::Diverged*>(&error) != nullptr ||
                           dynamic_cast<const training::Stopped*>(&error) != nullptr;
    if (is_shared) world.leave();  // all ranks get here, so none should report a lost peer
    if (is_shared && world.rank() > 0) return 1;  // only rank 0 prints the error
    throw;
  }
  return 0;
}

/// Prints what `find` returns, or why it failed.
bool show(const char* name, const auto& find) {
  try {
    fmt::print("{:<15}{}\n", name, find());
    return true;
  } catch (const Error& error) {
    fmt::print("{:<15}unavailable: {}\n", name, error.what());
    return false;
  }
}

/// An optional library is opened on first use, so one that weft was built with may be missing.
void show_library(const char* purpose, void (*load)()) try { load(); } catch (const Error& error) {
  fmt::print("{:<15}unavailable: {}\n", purpose, error.what());
}

/// Returns false if the GPU exists but does not start, or fails a self-test.
bool show_gpu(Device device) {
  if (!show(to_string(device).c_str(), [&] { return describe(device); }))
    return cuda_device_count() == 0;
  bool works = true;
  backend(device).self_test([&](const SelfTest& test) {
    constexpr std::array outcomes{"passed", "unavailable", "FAILED"};
    fmt::print("  {:<16}{}: {}\n", test.name, outcomes[static_cast<int>(test.outcome)],
               test.detail);
    std::fflush(stdout);  // the next test may hang or crash
    works &= test.outcome != SelfTest::Outcome::failed;
  });
  return works;
}

/// Prints what weft was built with and finds, and tests each GPU. Returns the exit status.
/// Unless `cudnn_properties` is empty, it names a new file for cuDNN's description of GPU 0.
int doctor(const std::string& cudnn_properties) {
  if (std::error_code error; std::filesystem::exists(cudnn_properties, error))
    fail<InputError>("--cudnn-properties {} exists; give a new file", cudnn_properties);
  show("weft", version);
  show("build", [] { return WEFT_BUILD; });
  show("libraries", [] { return WEFT_LIBRARIES; });
  show("optional", [] { return WEFT_OPTIONAL_LIBRARIES; });
  show_library("downloads", io::load_download_libraries);
  for (const datasets::ImageFormat& format : datasets::image_formats())
    show_library(format.name, format.load_library);
  bool works = show("cpu", [] { return describe(Device::cpu()); });
  show("threads",
       [] { return fmt::format("{}, on {} available cores", threads(), available_cores()); });
  for (int index = 0; index < std::max(1, cuda_device_count()); ++index)
    works &= show_gpu(Device::cuda(index));
  show("fashion-mnist", [] {
    const datasets::Dataset data = datasets::load("fashion-mnist");
    return fmt::format("{} training and {} test images", data.train.labels.size(),
                       data.test.labels.size());
  });
  if (!cudnn_properties.empty())
    io::write_atomically(cudnn_properties, backend(Device::cuda()).serialized_properties());
  return works ? 0 : 1;
}

int run_command(const std::vector<std::string>& words) {
  const Flags flags = tools::parse_flags(words);
  if (flags.command == "run") return launch(flags);
  std::signal(SIGXFSZ, SIG_IGN);  // so that a file size limit is an error, like a full disk
  if (flags.tf32) set_tf32(true);
  if (flags.threads > 0) set_threads(flags.threads);
  const bool writes_files = flags.command == "train" || flags.command == "similar" ||
                            flags.given.contains("--out") || flags.given.contains("--report");
  if (writes_files) std::signal(SIGPIPE, SIG_IGN);  // a closed pipe must not end that work
  if (flags.command == "train") return train(flags, words);
  const int status = flags.action != nullptr      ? flags.action(flags, words)
                     : flags.command == "check"   ? check(flags, words)
                     : flags.command == "explain" ? explain(flags, words)
                     : flags.command == "doctor"  ? doctor(flags.cudnn_properties)
                                                  : 0;
  if (writes_files && !flags.given.contains("--json")) return status;
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw Error("cannot write the result to standard output");
  return status;
}

}  // namespace

int main(int argc, char** argv) try {
  return run_command({argv, argv + argc});
} catch (const std::exception& error) {
  std::fflush(stdout);
  std::fprintf(stderr, "weft: %s\n", error.what());
  return dynamic_cast<const InputError*>(&error) != nullptr ? 2 : 1;
}
