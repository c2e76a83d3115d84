// `weft embed`.
#include <unistd.h>
#include <weft/io/npy.h>
#include <weft/training/run.h>

#include <cstring>
#include <fstream>
#include <regex>

#include "io/files.h"
#include "io/text.h"
#include "tensor/backend.h"
#include "tensor/fail.h"
#include "training/eval/inference.h"
#include "training/loop/resolve_settings.h"
#include "training/loop/stopwatch.h"
#include "training/model/encoders.h"
#include "training/model/weights.h"
#include "training/run/progress.h"
#include "training/run/run_data.h"
#include "training/run/unreadable.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;

/// The stored architecture and inputs, with what the options override.
Settings settings_for(const EmbedOptions& options, const fs::path& path, const EncoderInfo& info) {
  Settings settings{
      .model = options.model.empty() ? info.model : options.model,
      .norm = info.norm,
      .size = options.size,
      .mean = options.mean.empty() ? info.statistics.mean : options.mean,
      .deviation = options.deviation.empty() ? info.statistics.deviation : options.deviation,
      .init = path};
  check_input_settings(settings, info.images[1]);
  if (settings.model.empty())
    fail<InputError>("{} does not name its model; give --model, one of {}", settings.init,
                     fmt::join(model_names(), ", "));
  return settings;
}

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

}  // namespace

void write_embeddings(const EmbedOptions& options) {
  const WeightsSource weights(options.weights);
  const EncoderInfo info = weights.info().value_or(
      EncoderInfo{.images = {0, 3, 224, 224}, .statistics = datasets::imagenet_statistics()});
  const auto range = range_choice(options.value_range, info.value_range, info.rounds_to_bytes);
  const Settings settings = settings_for(options, weights.path(), info);
  Shape shape = info.images;
  if (options.size) shape[2] = shape[3] = *options.size;
  Plan plan(settings, shape);
  nn::Sequential encoder = make_encoder(plan).network;
  datasets::Collection data =
      datasets::discover(options.data, datasets::Wanted::all_images, {}, range);
  const datasets::Images& images = data.train.images;
  if (const auto& used = images.range()) data.notes.push_back(note_on_range(*used));
  check_out(options);

  const Device device = options.device ? *options.device : device_for(0);
  put(stdout, "Embedding {} with '{}' at {} × {}, mean {}, std {}, on {}\n",
      io::counted(images.size(), "image"), settings.model, shape[3], shape[2],
      fmt::join(settings.mean, ","), fmt::join(settings.deviation, ","), device);
  for (const std::string& note : data.notes) put(stdout, "Note: {}\n", note);
  encoder.to(device);
  const Stopwatch since_start;
  Stopwatch since_printed;
  const auto progress = [&](std::int64_t done) {
    if (since_printed.seconds() < 10) return;
    since_printed.lap();
    put(stdout, "{}/{} images, {} left\n", done, images.size(),
        clock_time(since_start.seconds() * static_cast<double>(images.size() - done) /
                   static_cast<double>(done)));
  };
  const Embedded found =
      embed_images(encoder, images, shape, {settings.mean, settings.deviation}, device, progress);
  if (found.samples.size() == 0) {
    fail<InputError>("none of the images can be read, such as {}: {}",
                     io::printable(images.name(0)), found.unreadable.front().cause);
  }
  UnreadableImages unreadable;
  unreadable.add(images, found.unreadable);
  const std::vector<std::string> warnings = unreadable.share({});
  unreadable.check_few(std::ssize(found.unreadable), images.size());
  for (const std::string& warning : warnings) put(stderr, "weft: {}\n", warning);

  std::string names;
  for (const std::int64_t index : found.samples.to_vector<std::int64_t>())
    names.append(io::printable(images.name(index))).push_back('\n');
  const fs::path list = list_beside(options.out);
  io::AtomicFile file(list);  // so that a full disk leaves no new rows beside an old list
  file.write(names);
  io::save_npy(options.out, found.features);
  file.commit();
  put(stdout, "Wrote {} of {} numbers to {}, and their names to {}{}\n",
      io::counted(found.samples.size(), "row"), found.features.shape()[1], options.out.string(),
      list.string(),
      warnings.empty() ? "" : "; skipped " + io::counted(std::ssize(warnings), "image"));
}

}  // namespace weft::training
