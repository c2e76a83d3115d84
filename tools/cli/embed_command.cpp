#include "tools/cli/commands.h"
#include "tools/cli/ranks.h"

namespace weft::tools {
namespace {

int embed(Flags flags, const Words& words) {
  flags.embed.device = device_from(flags);
  return on_ranks(
      flags, words, [&] { training::check_embeddings(flags.embed); },
      [&](const dist::Group& world) { training::write_embeddings(flags.embed, world); });
}

}  // namespace

Command embed_command(Flags& flags) {
  training::EmbedOptions& options = flags.embed;
  const Rows own{
      weights_flag(&options.weights),
      as_in_train("--data", &options.data, "The images, as for `weft train`"),
      {"--out",
       &options.out,
       {"FILE.npy"},
       "The embeddings; their images' names go to FILE.paths.txt"},
      as_in_train("--model", &options.model, "The encoder, unless the weights name it"),
      as_in_train("--size", &options.size, "The input size (default: the weights', or 224)"),
      crop_fraction_flag(&options.crop_fraction),
      as_in_train("--mean", &options.mean),
      as_in_train("--deviation", &options.deviation),
      as_in_train("--value-range", &options.value_range)};
  return {.name = "embed",
          .help = "Write each image's embedding, for NumPy",
          .flags = joined({own, compute_flags(flags)}),
          .required = {"--weights", "--data", "--out"},
          .action = embed};
}

}  // namespace weft::tools
