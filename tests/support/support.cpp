#include "tests/support/support.h"

#include <cmath>
#include <fstream>
#include <numeric>
#include <sstream>

#include "tensor/backend.h"

namespace weft::test {
namespace {

std::string setting(const char* name, const char* otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : text;
}

}  // namespace

double gap(const Values& a, const Values& b) {
  if (a.size() != b.size()) return INFINITY;
  double difference = 0;
  double magnitude = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (std::isfinite(a[i]) && std::isfinite(b[i])) {
      difference = std::max(difference, std::abs(a[i] - b[i]));
      magnitude = std::max({magnitude, std::abs(a[i]), std::abs(b[i])});
    } else if (a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i]))) {
      return INFINITY;
    }
  }
  return difference == 0 ? 0 : difference / magnitude;
}

double gap(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() ? gap(values(a), values(b)) : INFINITY;
}

double gap(const NamedTensors& a, const NamedTensors& b) {
  if (a.size() != b.size() || a.size() == 0) return INFINITY;
  Values left;
  Values right;
  for (const auto& [name, value] : a) {
    if (!b.contains(name) || b.at(name).shape() != value.shape()) return INFINITY;
    if (!is_floating(value.dtype())) {  // counters must be equal, and must not set the scale
      if (values(value) != values(b.at(name))) return INFINITY;
      continue;
    }
    std::ranges::copy(values(value), std::back_inserter(left));
    std::ranges::copy(values(b.at(name)), std::back_inserter(right));
  }
  return gap(left, right);
}

NamedTensors named(const Gradients& gradients, const nn::Module& module) {
  NamedTensors all;
  for (const auto& [name, parameter] : module.named_parameters())
    all.add(name, gradients[parameter]);
  return all;
}

bool operator==(const std::string& text, const Phrases& phrases) {
  return std::all_of(phrases.all.begin(), phrases.all.end(), [&](const std::string& phrase) {
    return text.find(phrase) != std::string::npos;
  });
}

std::ostream& operator<<(std::ostream& out, const Phrases& phrases) {
  out << "a text with";
  for (const std::string& phrase : phrases.all) out << " '" << phrase << "'";
  return out;
}

int count_from(const char* name, int otherwise) {
  return std::stoi(setting(name, std::to_string(otherwise).c_str()));
}

bool tests_a_gpu() { return setting("WEFT_TEST_DEVICE", "cpu") == "cuda"; }

Device device() {
  if (!tests_a_gpu()) return Device::cpu();
  return Device::cuda(std::stoi(setting("WEFT_RANK", "0")) % std::max(1, cuda_device_count()));
}

bool has_bf16() {
  return error_of<InputError>([] { backend(device()).check_supports(DType::bf16); }) == "no error";
}

bool at_full_size() { return count_from("WEFT_TEST_FULL_SIZE", 0) != 0; }

std::filesystem::path fixtures_folder() {
  return setting("WEFT_TEST_FIXTURES", WEFT_SOURCE_ROOT "/tests/fixtures");
}

std::filesystem::path command_folder() {
  return setting("WEFT_TEST_COMMANDS", WEFT_COMMAND_FOLDER);
}

NamedTensors fixture(const std::string& name) {
  NamedTensors all;
  for (const auto& [key, value] : io::load_safetensors(fixtures_folder() / (name + ".safetensors")))
    all.add(key, value.to(device()));
  return all;
}

NamedTensors under(const NamedTensors& tensors, const std::string& prefix) {
  NamedTensors found;
  for (const auto& [name, value] : tensors) {
    if (name.starts_with(prefix)) found.add(name.substr(prefix.size()), value);
  }
  return found;
}

Tensor rows_of(const Tensor& whole, const std::vector<std::int64_t>& rows,
               const dist::Group& group) {
  const std::int64_t begin = std::reduce(rows.begin(), rows.begin() + group.rank());
  return slice(whole, 0, begin, begin + rows.at(group.rank()));
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "weft-test-XXXXXX";
  REQUIRE(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string read_file(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void write_file(const std::string& path, const std::string& bytes) {
  REQUIRE((std::ofstream(path, std::ios::binary) << bytes).flush().good());
}

std::string idx_bytes(const Tensor& x) {
  std::string bytes{0, 0, 8, static_cast<char>(x.ndim())};
  for (const std::int64_t size : x.shape()) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  for (const std::uint8_t element : x.to_vector<std::uint8_t>())
    bytes += static_cast<char>(element);
  return bytes;
}

void write_dataset(const std::string& folder, std::int64_t train, std::int64_t side) {
  std::filesystem::create_directories(folder);
  manual_seed(1);
  for (const auto& [name, count] :
       {std::pair<std::string, std::int64_t>{"/train", train}, {"/t10k", 20}}) {
    const Tensor labels = (2 * weft::rand({count})).to(DType::u8);
    const Tensor ramp = weft::arange(side).to(DType::f32) / static_cast<double>(side) - 0.5;
    const Tensor signs = reshape(2 * labels.to(DType::f32) - 1, {count, 1, 1});
    const Tensor images = 100 + 150 * signs * ramp + 50 * weft::rand({count, side, side});
    write_file(folder + name + "-images-idx3-ubyte", idx_bytes(images.to(DType::u8)));
    write_file(folder + name + "-labels-idx1-ubyte", idx_bytes(labels));
  }
}

}  // namespace weft::test
