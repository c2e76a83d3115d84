// `weft eval`.
#include <weft/io/safetensors.h>

#include "io/text.h"
#include "tensor/fail.h"
#include "training/encoders.h"
#include "training/recipe.h"
#include "training/run_folder.h"

namespace weft::training {

void evaluate(const std::filesystem::path& folder, const EvaluationOptions& options,
              const dist::Group& group) {
  const Summary run = trained_run(folder);
  const Settings& settings = run.options.settings;
  const std::filesystem::path file = folder / encoder_file;
  const NamedTensors weights = io::load_safetensors(file);
  const std::string& name = options.data.empty() ? run.options.data : options.data;
  const RunData data(name, true, options.data.empty() ? run.options.hold_out : 0);
  if (!data.has_labels())
    fail<InputError>(
        "the data {} has no labels to score; give --data with a folder for each class, or a label "
        "file",
        name);
  if (const Tensor& pixels = data.train.images.pixels(); pixels.defined() && !settings.size) {
    const Shape& shape = pixels.shape();
    if (Shape{run.images[0], shape[1], shape[2], shape[3]} != run.images || shape[0] < 2)
      fail<InputError>("--data {} has images of shape {}; give at least two like the run's, {}",
                       name, shape, run.images);
  }

  nn::Sequential encoder = initial_encoder(settings, run.images);
  try {
    stored_module(encoder).load_state_dict(weights);
  } catch (const InputError& error) {
    fail<InputError>("{} is not the run's encoder; restore it ({})", file.string(), error.what());
  }
  if (group.rank() == 0) {
    fmt::print("Evaluating {} on {}\n", file.string(), io::printable(name));
    for (const std::string& note : data.notes) fmt::print("Note: {}\n", note);
  }
  UnreadableImages unreadable;
  const Device device = options.device ? *options.device : group.device();
  Scoring{data, settings, run.images, device, group, unreadable}.table(encoder, options.baselines);
  for (const std::string& warning : unreadable.share(group)) {
    if (group.rank() == 0) fmt::print(stderr, "weft: {}\n", warning);
  }
}

}  // namespace weft::training
