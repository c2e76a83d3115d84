// docs/formats.md describes the files.
#include <fcntl.h>
#include <weft/io/checkpoint.h>
#include <weft/io/safetensors.h>
#include <weft/tensor/version.h>

#include <cctype>
#include <charconv>

#include "io/checkpoint_ranks.h"
#include "io/files.h"
#include "io/json.h"
#include "io/text.h"

namespace weft::io {
namespace {

namespace fs = std::filesystem;

constexpr int checkpoint_version = 1;
constexpr const char* index_file = "checkpoint.json";
/// A checkpoint has this name while it is being written, and again while it is being removed.
constexpr const char* partial_folder = "step.partial";

/// Unlike damage, this error is no reason to fall back to an earlier checkpoint.
class NewerFormat : public InputError {
 public:
  using InputError::InputError;
};

std::string name_of(std::int64_t step) { return fmt::format("step-{:09}", step); }

fs::path file_of(const fs::path& folder, const std::string& part) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_';
  };
  if (part.empty() || !std::ranges::all_of(part, is_plain))
    fail("a checkpoint's part is named '{}'; use letters, digits, '-' and '_'", excerpt(part));
  return folder / (part + ".safetensors");
}

std::uint32_t checksum_of(const fs::path& path) {
  std::uint32_t sum = 0;
  for (InputFile file(path); file.remaining() > 0;)
    sum = checksum(file.read(std::min<std::uint64_t>(file.remaining(), 1 << 16)), sum);
  return sum;
}

void write_files(const fs::path& folder, const Checkpoint& checkpoint) {
  nlohmann::ordered_json index{{"format_version", checkpoint_version},
                               {"weft_version", version()},
                               {"step", checkpoint.step},
                               {"parts", nlohmann::ordered_json::object()},
                               {"notes", parse_json(checkpoint.notes)}};
  for (const auto& [part, tensors] : checkpoint.parts) {
    save_safetensors(file_of(folder, part), tensors);
    index["parts"][part] = {{"crc32", checksum_of(file_of(folder, part))}};
  }
  write_atomically(folder / index_file, index.dump(2) + "\n");
  sync_to_disk(folder);
}

void save_here(const fs::path& folder, const Checkpoint& checkpoint, std::int64_t keep) {
  if (checkpoint.step < 0 || keep < 1) {
    fail("save_checkpoint: needs step >= 0 and keep >= 1, got {} and {}", checkpoint.step, keep);
  }
  const fs::path partial = folder / partial_folder;
  const fs::path complete = checkpoint_path(folder, checkpoint.step);
  try {
    fs::remove_all(partial);
    fs::create_directories(partial);
    write_files(partial, checkpoint);
    if (!fs::exists(complete)) {
      fs::rename(partial, complete);
    } else if (renameat2(AT_FDCWD, partial.c_str(), AT_FDCWD, complete.c_str(), RENAME_EXCHANGE) !=
               0) {
      fs::remove_all(complete);  // this file system cannot swap
      fs::rename(partial, complete);
    }
    sync_to_disk(folder);
    fs::remove_all(partial);

    std::vector<std::int64_t> steps = checkpoint_steps(folder);
    std::erase_if(steps, [&](std::int64_t step) { return step > checkpoint.step; });
    for (std::int64_t i = 0; i < std::ssize(steps) - keep; ++i) {
      fs::rename(checkpoint_path(folder, steps[i]), partial);
      fs::remove_all(partial);
    }
  } catch (const std::exception& error) {
    std::error_code ignored;
    fs::remove_all(partial, ignored);
    fail("cannot save the checkpoint {}, and those before it are unchanged: {}", complete.string(),
         error.what());
  }
}

Checkpoint load_here(const fs::path& folder, std::int64_t step, bool is_lazy) {
  const fs::path path = checkpoint_path(folder, step);
  try {
    const auto index = parse_json(read_bytes(path / index_file, 64 << 20));
    if (const auto found = index.at("format_version").get<std::int64_t>();
        found != checkpoint_version) {
      fail<NewerFormat>("the checkpoint {} has format version {}, and this weft reads version {}",
                        path.string(), found, checkpoint_version);
    }
    if (index.at("step") != step) fail("it belongs to step {}", excerpt(index.at("step").dump()));
    Checkpoint checkpoint{step, {}, index.at("notes").dump()};
    for (const auto& [part, fields] : index.at("parts").items()) {
      checkpoint.parts[part] = (is_lazy ? open_safetensors : load_safetensors)(file_of(path, part));
      if (fields.at("crc32") != checksum_of(file_of(path, part)))
        fail("{}.safetensors has changed since it was written", part);
    }
    return checkpoint;
  } catch (const NewerFormat&) {
    throw;
  } catch (const std::exception& error) {
    fail<InputError>("the checkpoint {} is incomplete or damaged: {}", path.string(), error.what());
  }
}

std::optional<Checkpoint> load_last_here(const fs::path& folder, bool is_lazy) {
  for (std::vector<std::int64_t> steps = checkpoint_steps(folder); !steps.empty();
       steps.pop_back()) {
    try {
      return load_here(folder, steps.back(), is_lazy);
    } catch (const NewerFormat&) {
      throw;
    } catch (const InputError& error) {
      if (steps.size() == 1) throw;
      fmt::print(stderr, "weft: {}; trying the one before it\n", error.what());
    }
  }
  return std::nullopt;
}

}  // namespace

fs::path checkpoint_path(const fs::path& folder, std::int64_t step) {
  return folder / name_of(step);
}

std::vector<std::int64_t> checkpoint_steps(const fs::path& folder) {
  std::vector<std::int64_t> steps;
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error && error != std::errc::no_such_file_or_directory)
    fail<InputError>("cannot read {}: {}", folder.string(), error.message());
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    std::int64_t step = -1;
    std::from_chars(&name[name.find('-') + 1], name.data() + name.size(), step);
    if (step >= 0 && name == name_of(step)) steps.push_back(step);
  }
  std::ranges::sort(steps);
  return steps;
}

void save_checkpoint(const fs::path& folder, const Checkpoint& checkpoint,
                     const CheckpointOptions& options) {
  save_on_first_rank(options.group, checkpoint,
                     [&](const Checkpoint& own) { save_here(folder, own, options.keep); });
}

Checkpoint load_checkpoint(const fs::path& folder, std::int64_t step, const dist::Group& group) {
  return *load_on_first_rank(group, [&] { return load_here(folder, step, group.size() > 1); });
}

std::optional<Checkpoint> load_last_checkpoint(const fs::path& folder, const dist::Group& group) {
  return load_on_first_rank(group, [&] { return load_last_here(folder, group.size() > 1); });
}

}  // namespace weft::io
