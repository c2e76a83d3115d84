// Reading the config files of timm and transformers.
#pragma once

#include "io/files.h"
#include "io/json.h"
#include "io/text.h"
#include "training/model/layouts.h"
#include "training/model/weights.h"

namespace weft::training {

/// A JSON object in a config file. A null value counts as absent, and each error is an `InputError`
/// that names the file and the key.
class ConfigReader {
 public:
  using Json = nlohmann::json;

  explicit ConfigReader(std::filesystem::path file);

  const std::filesystem::path& file() const { return file_; }
  const Json& json() const { return json_; }
  bool has(const std::string& key) const { return json_.contains(key) && !json_[key].is_null(); }
  /// The object under a key, which is empty if that is absent.
  ConfigReader part(const std::string& key) const;

  template <class T>
  T get(const std::string& key, const T& usual) const {
    try {
      return has(key) ? json_[key].get<T>() : usual;
    } catch (const Json::exception&) {
      refuse(key, "a value like " + Json(usual).dump());
    }
  }
  /// A whole number from `least` to a million, or a list of them.
  std::int64_t count(const std::string& key, std::int64_t usual, std::int64_t least = 1) const;
  std::vector<std::int64_t> counts(const std::string& key, const Json& usual,
                                   std::int64_t least = 1) const;
  /// A mean or a standard deviation: one number, or one for each channel.
  std::vector<double> numbers(const std::string& key, const std::vector<double>& usual) const;

  /// Refuses any value but `supported`, which must be the library's default.
  void require(const std::string& key, const Json& supported) const;
  [[noreturn]] void refuse(const std::string& key, const std::string& supported) const;

 private:
  std::filesystem::path file_;
  Json json_;
};

EncoderInfo info_from_timm(const ConfigReader& config);
/// It also reads the preprocessor_config.json beside the file.
EncoderInfo info_from_transformers(const ConfigReader& config);

}  // namespace weft::training
