// The table of settings. The flags and help of `weft train`, the keys of a config file, the
// "settings" of summary.json, the resume check and the checks of choices and whole numbers all
// follow from it. To add a setting, add its field to `Settings` or `RunOptions`, and its row to
// settings_table.cpp.
#pragma once

#include <weft/training/run.h>

#include <variant>

namespace weft::training {

/// Whether a run stores a setting, and what resuming the run does with it.
enum class OnResume {
  not_stored,
  fixed,      ///< It must not change.
  inherited,  ///< It must not change, and takes the run's value if it is unset.
  length,     ///< It may change with --extend.
  chunking,   ///< It may change, unless batch norm uses each micro-batch's statistics.
  any,        ///< It may change, since that affects no more than rounding.
};

/// What follows a flag on the command line.
struct Argument {
  std::string name = {};  ///< as the help shows it; empty for a flag that takes no value
  std::uint64_t low = 1;  ///< `low` and `high` bound a whole number
  std::uint64_t high = 1'000'000'000;
  std::vector<std::string> choices = {};
};

/// An argument with a fixed set of values. Given a `name`, the help lists them on a second line.
WEFT_API Argument one_of(const std::vector<std::string>& choices, const std::string& name = "");

/// One row of the table.
struct Setting {
  using Field =
      std::variant<bool*, int*, std::int64_t*, std::uint64_t*, double*, std::string*,
                   std::optional<int>*, std::optional<std::int64_t>*, std::optional<double>*,
                   std::filesystem::path*, DType*, std::vector<double>*, std::vector<std::string>*,
                   std::map<std::string, double>*>;

  std::string flag;  ///< One that starts with "--no-" sets its field to false.
  Field field;
  Argument argument;
  std::string help;  ///< "{}" stands for the default
  OnResume on_resume = OnResume::not_stored;
  std::string key = {};  ///< in summary.json; by default the flag's name, with '_' for '-'
};

struct SettingsTable {
  std::vector<Setting> general;
  std::vector<Setting> diloco;  ///< These apply only with --parallel diloco.
};

/// The rows in the order of the help. They point into `options`.
WEFT_API SettingsTable settings_table(RunOptions& options);
/// The rows that a run with these options stores, each with its `key`.
std::vector<Setting> stored_settings(RunOptions& options);
/// Throws an `InputError` for a choice or a whole number that its flag would refuse.
void check_against_table(RunOptions options);

/// Throws unless the name is that of a floating-point dtype.
WEFT_API DType dtype_named(const std::string& name);

}  // namespace weft::training
