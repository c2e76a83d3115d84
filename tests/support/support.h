// What the tests share.
#pragma once

#include <doctest/doctest.h>
#include <weft/weft.h>

#include <bit>
#include <cmath>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>

#include "tests/support/device.h"

namespace weft::test {

using Values = std::vector<double>;

inline constexpr TensorOptions f64{.dtype = DType::f64};

inline Tensor scalar(double value) { return tensor<double>({value}, {}); }
inline Values values(const Tensor& x) { return x.to_vector<double>(); }

/// The largest difference over the largest magnitude. It is infinite if the sizes differ, or if NaN
/// or infinity stand in different places.
double gap(const Values& a, const Values& b);
/// Also infinite if the shapes differ.
double gap(const Tensor& a, const Tensor& b);
/// Over all the tensors together, matched by name.
double gap(const NamedTensors& a, const NamedTensors& b);

/// A module's gradients, by the names of its parameters.
NamedTensors named(const Gradients& gradients, const nn::Module& module);

/// Text that can be compared with `has(...)`, and that a failed check shows.
struct Phrases {
  std::vector<std::string> all;
  friend bool operator==(const std::string& text, const Phrases& phrases);
  friend std::ostream& operator<<(std::ostream& out, const Phrases& phrases);
};
Phrases has(const auto&... phrases) { return {{std::string(phrases)...}}; }

/// The message of the `Exception` that `action` throws, or "no error".
template <class Exception = Error>
std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return "no error";
}

/// A folder of the build's, unless a variable names another: the tests may run far from where they
/// were built.
std::filesystem::path fixtures_folder();
std::filesystem::path command_folder();

/// A file that make_fixtures.py wrote, on the device.
NamedTensors fixture(const std::string& name);
/// The tensors whose names start with `prefix`, without it.
NamedTensors under(const NamedTensors& tensors, const std::string& prefix);

/// For each size, starts the present test again as that many real processes, each of which runs
/// `body`. Call it once in a test.
void on_ranks(const std::vector<int>& sizes, const std::function<void(const dist::Group&)>& body,
              dist::InitOptions options = {.timeout = std::chrono::seconds(60)});

/// The command that runs the present test alone, with some "NAME=value" in its environment.
std::vector<std::string> this_test_again(std::vector<std::string> settings);

/// The number in an environment variable, by which the long checks ask for more.
int count_from(const char* name, int otherwise);

/// This rank's rows of `whole`, where rank r has `rows[r]` of them.
Tensor rows_of(const Tensor& whole, const std::vector<std::int64_t>& rows,
               const dist::Group& group);

/// The mean of the ranks' losses.
inline Tensor averaged(const Tensor& loss, const dist::Group& group) {
  return dist::all_reduce(loss, group, dist::Reduction::mean);
}

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::string& path);
void write_file(const std::string& path, const std::string& bytes);

/// The bytes of an IDX file that holds the u8 tensor.
std::string idx_bytes(const Tensor& x);
/// Writes the four IDX files of a small data set: noisy images, bright on the left or on the right.
void write_dataset(const std::string& folder, std::int64_t train, std::int64_t side = 12);

}  // namespace weft::test
