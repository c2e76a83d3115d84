// `weft embed`.
#include <fmt/ranges.h>
#include <unistd.h>
#include <weft/io/npy.h>
#include <weft/io/safetensors.h>
#include <weft/training/run.h>

#include <cstring>

#include "io/files.h"
#include "io/json.h"
#include "io/text.h"
#include "tensor/backend.h"
#include "training/encoders.h"
#include "training/progress.h"
#include "training/recipe.h"
#include "training/scores.h"
#include "training/stopwatch.h"
#include "training/weights.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;

/// How an encoder is built and fed.
struct Blueprint {
  Settings settings;
  Shape shape = {0, 3, 224, 224};
};

Blueprint stored_blueprint(const fs::path& file) {
  const datasets::PixelStatistics usual = datasets::imagenet_statistics();
  Blueprint found{{.model = "", .mean = usual.mean, .deviation = usual.deviation, .init = file}};
  io::Metadata stored = io::load_safetensors_metadata(file);
  if (!stored.contains("weft_version")) return found;
  try {
    found.settings.model = stored["model"];
    if (stored.contains("norm")) found.settings.norm = stored["norm"];
    io::parse_json(stored["mean"]).get_to(found.settings.mean);
    io::parse_json(stored["deviation"]).get_to(found.settings.deviation);
    const auto input = io::parse_json(stored["input_shape"]).get<std::array<std::int64_t, 3>>();
    found.shape = {0, input[0], input[1], input[2]};
    if (std::ranges::min(input) < 1 || std::ranges::max(input) > 1 << 15)
      fail("its input's shape is {}", found.shape);
  } catch (const std::exception& error) {
    fail<InputError>("cannot read the metadata of {}: {}", file.string(), error.what());
  }
  return found;
}

Blueprint blueprint_for(const EmbedOptions& options) {
  Blueprint blueprint = stored_blueprint(Weights::file_in(options.weights));
  Settings& settings = blueprint.settings;
  if (!options.model.empty()) settings.model = options.model;
  if (!options.mean.empty()) settings.mean = options.mean;
  if (!options.deviation.empty()) settings.deviation = options.deviation;
  settings.size = options.size;
  check_input(settings, blueprint.shape[1]);
  if (options.size) blueprint.shape[2] = blueprint.shape[3] = *options.size;
  if (settings.model.empty())
    fail<InputError>("{} does not say what model it is of; give --model, one of {}", settings.init,
                     fmt::join(model_names(), ", "));
  return blueprint;
}

/// Before the work, and not after it.
void check_out(const EmbedOptions& options) {
  std::error_code error;
  if (options.out.extension() != ".npy" || fs::is_directory(options.out, error))
    fail<InputError>("--out is '{}'; give a file whose name ends in .npy", options.out.string());
  if (fs::equivalent(options.out, options.data, error))
    fail<InputError>("--out {} is the data itself; give another file", options.out.string());
  const fs::path folder = fs::absolute(options.out).parent_path();
  fs::create_directories(folder, error);
  if (access((folder / ".").c_str(), W_OK) != 0)
    fail<InputError>("cannot write --out {}: {}", options.out.string(), std::strerror(errno));
}

}  // namespace

void write_embeddings(const EmbedOptions& options) {
  const auto [settings, shape] = blueprint_for(options);
  Plan plan(settings, shape);
  nn::Sequential encoder = make_encoder(plan).network;
  const datasets::Collection data = datasets::discover(options.data, datasets::Wanted::all_images);
  const datasets::Images& images = data.train.images;
  check_out(options);

  const Device device = options.device ? *options.device : device_for(0);
  fmt::print("Embedding {} with '{}' at {} × {}, less {} and over {}, on {}\n",
             io::counted(images.size(), "image"), settings.model, shape[3], shape[2],
             fmt::join(settings.mean, ","), fmt::join(settings.deviation, ","), device);
  for (const std::string& note : data.notes) fmt::print("Note: {}\n", note);
  std::fflush(stdout);
  encoder.to(device);
  const Stopwatch whole;
  Stopwatch silence;
  const auto progress = [&](std::int64_t done) {
    if (silence.seconds() < 10) return;
    silence.lap();
    fmt::print("{}/{} images, {} left\n", done, images.size(),
               clock_time(whole.seconds() * static_cast<double>(images.size() - done) /
                          static_cast<double>(done)));
    std::fflush(stdout);
  };
  const Embedded found =
      embed_images(encoder, images, shape, {settings.mean, settings.deviation}, device, progress);
  if (found.samples.size() == 0) {
    fail<InputError>("none of the images can be read, such as {}: {}",
                     io::printable(images.name(0)), found.unreadable.front().cause);
  }
  for (const auto& [index, cause] : found.unreadable)
    fmt::print(stderr, "weft: skipping {}: {}\n", io::printable(images.name(index)), cause);

  std::string names;
  for (const std::int64_t index : found.samples.to_vector<std::int64_t>())
    names.append(io::printable(images.name(index))).push_back('\n');
  const fs::path list = fs::path(options.out).replace_extension(".paths.txt");
  io::AtomicFile file(list);  // so that a full disk leaves no new rows beside an old list
  file.write(names);
  io::save_npy(options.out, found.features);
  file.commit();
  fmt::print("Wrote {} of {} numbers to {}, and their names to {}\n",
             io::counted(found.samples.size(), "row"), found.features.shape()[1],
             options.out.string(), list.string());
}

}  // namespace weft::training
