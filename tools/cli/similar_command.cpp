#include "tools/cli/commands.h"
#include "tools/cli/ranks.h"

namespace weft::tools {
namespace {

int similar(Flags flags, const Words& words) {
  training::SimilarOptions& options = flags.similar;
  options.device = device_from(flags);
  if (flags.given.contains("--count") && options.to.empty())
    throw InputError("--count has no effect without --to");
  if (options.out.empty()) throw InputError("--out is empty; give a name that ends in .csv");
  return on_ranks(
      flags, words, [&] { training::load_pretrained(options.weights, options.pretrained); },
      [&](const dist::Group& world) { training::find_similar(options, world); });
}

}  // namespace

Command similar_command(Flags& flags) {
  training::SimilarOptions& options = flags.similar;
  const Rows own{
      weights_flag(&options.weights),
      as_in_train("--data", &options.data, "The images to search, as for `weft train`"),
      {"--to", &options.to, {"IMAGE ..."}, "Find the nearest to these images, or folders of them"},
      {"--count", &options.count, {"N", 1, 10'000}, "The images for each query (default {})"},
      {"--threshold",
       &options.threshold,
       {"X"},
       "The least cosine similarity (default for duplicates: measured)"},
      {"--out", &options.out, {"FILE.csv"}, "The results, beside FILE.html (default similar.csv)"}};
  return {.name = "similar",
          .help = "Find groups of near-duplicates, or the images nearest to a query",
          .flags = joined({own, pretrained_flags(options.pretrained), compute_flags(flags)}),
          .required = {"--weights", "--data"},
          .action = similar};
}

}  // namespace weft::tools
