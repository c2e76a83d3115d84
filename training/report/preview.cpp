// `weft train --preview`.
#include <fmt/format.h>

#include "datasets/formats/readers.h"
#include "io/files.h"
#include "training/report/report.h"
#include "training/run/prepared_run.h"

namespace weft::training {

std::filesystem::path preview(const RunOptions& options) {
  PreparedRun run(options);
  const datasets::Images& images = run.data.train.images;
  run.settings.batch = std::max<std::int64_t>(2, std::min(run.settings.batch, images.size()));
  const Tensor sheet = sheet_of_views(images, run.checked_views(), run.settings.seed);
  const std::filesystem::path folder = options.out.empty() ? "runs" : options.out;
  std::error_code reported_below;
  std::filesystem::create_directories(folder, reported_below);
  io::check_output({"--out", folder / datasets::preview_file, "a preview",
                    io::has_signature(folder / datasets::preview_file, "\x89PNG")},
                   {options.data});
  datasets::save_png(folder / datasets::preview_file, sheet);
  for (const std::string& note : run.data.notes) fmt::print("Note: {}\n", note);
  return folder / datasets::preview_file;
}

}  // namespace weft::training
