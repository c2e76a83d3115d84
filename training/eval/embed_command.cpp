// `weft embed`.
#include <unistd.h>
#include <weft/dist/collectives.h>
#include <weft/io/npy.h>
#include <weft/training/run.h>

#include <cstring>
#include <fstream>
#include <regex>

#include "dist/collectives/long_timeout.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"
#include "training/eval/pretrained_features.h"
#include "training/run/progress.h"
#include "training/run/run_data.h"
#include "training/run/unreadable.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;

fs::path list_beside(fs::path array) { return array.replace_extension(".paths.txt"); }

/// Whether it is a matrix of f32, with a list beside it that has a line for each row.
bool is_earlier_output(const fs::path& array) {
  std::ifstream list(list_beside(array));
  const auto rows = std::count(std::istreambuf_iterator<char>(list), {}, '\n');
  const std::regex header(fmt::format(R"('<f4'.*'shape': \({}, \d+,? ?\))", rows));
  return std::regex_search(io::first_bytes(array, 128), header);
}

/// Checks that the outputs can be written, so that no work is wasted.
void check_out(const EmbedOptions& options) {
  std::error_code error;
  if (options.out.extension() != ".npy" || fs::is_directory(options.out, error))
    fail<InputError>("--out is '{}'; give a file whose name ends in .npy", options.out.string());
  const bool is_replaceable = is_earlier_output(options.out);
  for (const fs::path& path : {options.out, list_beside(options.out)}) {
    io::check_output({"--out", path, "an earlier output of `weft embed`", is_replaceable},
                     {options.data, options.weights});
  }
  const fs::path folder = fs::absolute(options.out).parent_path();
  fs::create_directories(folder, error);
  if (access((folder / ".").c_str(), W_OK) != 0)
    fail<InputError>("cannot write --out {}: {}", options.out.string(), std::strerror(errno));
}

struct Inputs {
  explicit Inputs(const EmbedOptions& options)
      : model(load_pretrained(options.weights,
                              {options.model, options.size, options.mean, options.deviation,
                               options.value_range, options.crop_fraction})),
        data(datasets::discover(options.data, datasets::Wanted::all_images, {},
                                range_for(model, options.value_range))) {}

  Pretrained model;
  datasets::Collection data;
};

void print_plan(const Inputs& inputs, Device device) {
  const datasets::Images& images = inputs.data.train.images;
  const Preprocessing& input = inputs.model.preprocessing;
  put(stdout, "Embedding {} with '{}' at {} × {}, mean {}, std {}, on {}\n",
      io::counted(images.size(), "image"), inputs.model.model, input.shape[3], input.shape[2],
      fmt::join(input.statistics.mean, ","), fmt::join(input.statistics.deviation, ","), device);
  if (const datasets::Resizing& resizing = input.resizing; resizing != datasets::Resizing()) {
    put(stdout, "Resizing is {}{}, with a crop fraction of {:.3g}\n",
        resizing.interpolation == Interpolation::bicubic ? "bicubic" : "bilinear",
        resizing.squash ? " and ignores the aspect ratio" : "", resizing.crop_fraction);
  }
  for (const std::string& note : inputs.data.notes) put(stdout, "Note: {}\n", note);
  if (const auto& used = images.range()) put(stdout, "Note: {}\n", note_on_range(*used));
}

void write_rows(const fs::path& out, const datasets::Images& images, const Tensor& samples,
                const Tensor& features) {
  std::string names;
  for (const std::int64_t index : samples.to_vector<std::int64_t>())
    names.append(io::printable(images.name(index))).push_back('\n');
  io::AtomicFile file(
      list_beside(out));  // so that a full disk leaves no new rows beside an old list
  file.write(names);
  io::save_npy(out, features);
  file.commit();
}

}  // namespace

void check_embeddings(const EmbedOptions& options) {
  const Inputs must_load(options);
  check_out(options);
}

void write_embeddings(const EmbedOptions& options, const dist::Group& group) {
  const dist::LongTimeout timeout(group);
  Inputs inputs(options);
  const datasets::Images& images = inputs.data.train.images;
  const Device device = options.device ? *options.device : group.device();
  if (group.rank() == 0) {
    check_out(options);
    print_plan(inputs, device);
  }
  inputs.model.to(device);
  UnreadableImages unreadable;
  const Embedded own = embed_share(inputs.model, images, group, unreadable);
  const std::vector<std::string> warnings = unreadable.share(group);
  const Tensor samples = dist::gather(own.samples, group);
  const Tensor features =
      group.size() == 1 ? own.features : dist::gather(own.features.to(Device::cpu()), group);
  if (group.rank() == 0) {
    for (const std::string& warning : warnings) put(stderr, "weft: {}\n", warning);
    write_rows(options.out, images, samples, features);
    put(stdout, "Wrote {} of {} numbers to {}, and their names to {}{}\n",
        io::counted(samples.size(), "row"), features.shape()[1], options.out.string(),
        list_beside(options.out).string(),
        warnings.empty() ? "" : "; skipped " + io::counted(std::ssize(warnings), "image"));
  }
  dist::barrier(group);  // so that every rank returns to the finished files
}

}  // namespace weft::training
