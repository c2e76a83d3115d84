// What the ranks of a verified program tell its launcher, through files in the run's folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace weft::inspect {

// The names of the runs' folders.
constexpr const char* reference_run = "reference";  // on one rank
constexpr const char* split_run = "split";
constexpr const char* perturbed_run = "perturbed";  // on one rank, with noise in the weights

constexpr const char* steps_variable = "WEFT_VERIFY_STEPS";

/// In the order in which they are blamed. `structure` is a mismatch that no number describes, and
/// `buffer` is any member of the parameters' modules that the optimizer does not have.
enum class Quantity { structure, lr, weights, gradient, gradient_norm, buffer, update };
enum class Precision { f64, f32, bf16 };

/// How far one tensor of one step is from the reference run's. The numbers are Euclidean norms.
struct Measurement {
  int step = 0;       ///< from 1, over all optimizers
  int optimizer = 0;  ///< from 1, in the order of their first steps
  Quantity quantity = {};
  Precision precision = {};
  std::string key;   ///< the same in every run
  std::string name;  ///< for messages
  double difference = 0;
  double size = 0;  ///< of the reference
  /// That of all the step's tensors of this quantity, or for an update that of its parameter.
  double total = 0;
  std::int64_t elements = 0;
  int rank = 0;
};

/// One rank's account of a run so far.
struct Progress {
  int steps = 0;
  bool has_gradient = false;  ///< which is finite and not zero
  bool shares_parameters = false;
  int unstepped = 0;  ///< the parameters of optimizers that have taken no step
  bool is_stopped = false;
};

void save_progress(const std::filesystem::path& folder, int rank, const Progress& progress);
/// That of no steps, if the rank has saved none.
Progress load_progress(const std::filesystem::path& folder, int rank);

void append_measurements(const std::filesystem::path& folder, int rank,
                         const std::vector<Measurement>& measurements);
/// All ranks', by step, quantity and then rank.
std::vector<Measurement> load_measurements(const std::filesystem::path& folder, int ranks);

}  // namespace weft::inspect
