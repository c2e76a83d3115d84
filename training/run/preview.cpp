// `weft train --preview`.
#include <fmt/format.h>

#include "datasets/formats/readers.h"
#include "io/outputs.h"
#include "training/report/report.h"
#include "training/run/setup.h"

namespace weft::training {

std::filesystem::path preview(const RunOptions& options) {
  Setup setup(options);
  const datasets::Images& images = setup.data.train.images;
  setup.settings.batch = std::max<std::int64_t>(2, std::min(setup.settings.batch, images.size()));
  const Tensor sheet = sheet_of_views(images, setup.checked_views(), setup.settings.seed);
  const std::filesystem::path folder = options.out.empty() ? "runs" : options.out;
  std::error_code reported_below;
  std::filesystem::create_directories(folder, reported_below);
  io::check_output({"--out", folder / datasets::preview_file, "a preview",
                    io::has_signature(folder / datasets::preview_file, "\x89PNG")},
                   {options.data});
  datasets::save_png(folder / datasets::preview_file, sheet);
  for (const std::string& note : setup.data.notes) fmt::print("Note: {}\n", note);
  return folder / datasets::preview_file;
}

}  // namespace weft::training
