#include "training/model/config_reader.h"

namespace weft::training {

ConfigReader::ConfigReader(std::filesystem::path file) : file_(std::move(file)) {
  try {
    json_ = io::parse_json<Json>(io::to_utf8(io::read_bytes(file_, 64 << 20)));
    if (!json_.is_object()) fail("it is not a JSON object");
  } catch (const std::exception& error) {
    fail<InputError>("cannot read {}: {}", file_.string(), error.what());
  }
}

ConfigReader ConfigReader::part(const std::string& key) const {
  ConfigReader inner = *this;
  inner.json_ = has(key) ? json_[key] : Json::object();
  if (!inner.json_.is_object()) refuse(key, "an object");
  return inner;
}

std::int64_t ConfigReader::count(const std::string& key, std::int64_t usual,
                                 std::int64_t least) const {
  if (has(key) && json_[key].is_array()) refuse(key, "one number");
  return counts(key, usual, least).front();
}

std::vector<std::int64_t> ConfigReader::counts(const std::string& key, const Json& usual,
                                               std::int64_t least) const {
  constexpr std::int64_t most = 1'000'000;
  const Json& value = has(key) ? json_[key] : usual;
  const Json list = value.is_array() ? value : Json::array({value});
  const auto fits = [&](const Json& x) { return x.is_number_integer() && x >= least && x <= most; };
  if (list.empty() || !std::all_of(list.begin(), list.end(), fits))
    refuse(key, fmt::format("whole numbers from {} to {}", least, most));
  return list.get<std::vector<std::int64_t>>();
}

std::vector<double> ConfigReader::numbers(const std::string& key,
                                          const std::vector<double>& usual) const {
  return has(key) && json_[key].is_number() ? std::vector{get(key, 0.0)} : get(key, usual);
}

void ConfigReader::require(const std::string& key, const Json& supported) const {
  if (has(key) && json_[key] != supported)
    refuse(key, supported.is_null() ? "models without it" : "only " + supported.dump());
}

void ConfigReader::refuse(const std::string& key, const std::string& supported) const {
  fail<InputError>("{} has {} = {}; weft supports {}", file_.string(), io::excerpt(key),
                   io::excerpt(has(key) ? json_[key].dump() : "null"), supported);
}

}  // namespace weft::training
