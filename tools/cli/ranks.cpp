#include "tools/cli/ranks.h"

#include <weft/tensor/threads.h>

#include "tensor/fail.h"

namespace weft::tools {

std::optional<Device> device_from(const Flags& flags) {
  if (flags.device == "auto") return std::nullopt;
  try {
    // Describing a GPU would take some of its memory, which a launcher has no use for.
    if (flags.device == "cuda" && cuda_device_count() > 0) return std::nullopt;
    describe(flags.device == "cuda" ? Device::cuda() : Device::cpu());
  } catch (const InputError& error) {
    fail<InputError>("--device {}: {}", flags.device, error.what());
  }
  return Device::cpu();
}

std::string own_program(const Words& words) {
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  return error ? words[0] : self.string();
}

int as_ranks(Words words, int ranks, int threads) {
  words[0] = own_program(words);
  return dist::launch({.command = words, .ranks = ranks, .threads = threads, .grace = 3600});
}

bool is_a_rank() { return std::getenv(dist::rank_variable) != nullptr; }

dist::Group join_ranks(const Flags& flags) {
  dist::Group world = dist::init();
  if (flags.ranks > 1 && flags.ranks != world.size())
    fail<InputError>("--ranks is {}, but the launcher started {}; leave it out", flags.ranks,
                     world.size());
  return world;
}

int on_ranks(const Flags& flags, const Words& words, const std::function<void()>& check,
             const std::function<void(const dist::Group&)>& run) {
  if (flags.ranks > 1 && !is_a_rank()) {
    set_threads(1);  // a second thread could take the signals that are meant for the launcher
    check();
    release_cached_memory();
    return as_ranks(words, flags.ranks, flags.threads);
  }
  run(join_ranks(flags));
  return 0;
}

}  // namespace weft::tools
