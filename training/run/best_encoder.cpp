#include "training/run/best_encoder.h"

#include "io/files.h"
#include "tensor/fail.h"

namespace weft::training {

void check_keep_best(const RunOptions& options, const RunData& data) {
  if (!options.keep_best) return;
  if (!data.has_labels())
    fail<InputError>("--keep-best selects by kNN, which needs labels; give labelled --data");
  if (options.hold_out == 0 && options.labels.test_split != "val") {
    fail<InputError>(
        "--keep-best needs validation images, since selecting on the test images would inflate "
        "their score; give --hold-out N, or --test-split val if the data has that split");
  }
}

std::string validation_of(const RunOptions& options, const RunData& data) {
  return fmt::format("{} {} images, against {} of {}", data.test.images.size(),
                     options.hold_out > 0 ? "held-out" : "val", data.fit.images.size(),
                     data.fingerprint());
}

io::Metadata metadata_of(const BestEncoder& best) {
  return {{best_step_key, std::to_string(best.step)},
          {"best_knn", fmt::format("{}", best.knn)},
          {"best_validation", best.validation}};
}

std::optional<BestEncoder> best_encoder_in(const std::filesystem::path& file) try {
  if (!io::is_file(file)) return std::nullopt;
  const io::Metadata stored = io::load_safetensors_metadata(file);
  if (!stored.contains(best_step_key)) return std::nullopt;
  return BestEncoder{std::stoll(stored.at(best_step_key)), std::stod(stored.at("best_knn")),
                     stored.at("best_validation")};
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace weft::training
