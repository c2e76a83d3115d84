#include "tests/fuzz/parsers.h"

#include <weft/weft.h>

#include <fstream>

#include "datasets/image/cropping.h"
#include "datasets/image/formats.h"
#include "io/files.h"
#include "io/text.h"
#include "tools/cli/config_file.h"
#include "training/report/template.h"
#include "training/run/metrics.h"
#include "training/run/run_folder.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

std::string put(const fs::path& path, const std::string& bytes) {
  fs::create_directories(fs::absolute(path).parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::string contents(const fs::path& path) { return io::read_bytes(path, 1 << 20); }

std::vector<std::string> files_in(const char* folder, const std::string& ending) {
  std::vector<std::string> all;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(fs::path(WEFT_SOURCE_ROOT) / folder)) {
    if (entry.path().string().ends_with(ending)) all.push_back(contents(entry));
  }
  std::ranges::sort(all);
  return all;
}

void check_collection(const datasets::Collection& data) {
  require(data.train.images.size() > 0, "there are training images");
  for (const auto& [images, labels] : {data.train, data.test}) {
    if (!labels.defined()) continue;
    require(labels.size() == images.size(), "each image has a label");
    require(max(labels).item<std::int64_t>() < std::ssize(data.classes), "each label has a class");
  }
}

/// The bytes also choose a box, as a loader's draws would.
void read_crop(const std::string& bytes, bool needs_range) {
  const auto file = std::as_bytes(std::span(bytes));
  const auto decoder = datasets::open_image(std::vector(file.begin(), file.end()));
  const RandomKey key(io::checksum(bytes), Purpose::augmentation);
  const datasets::Extent size{1 + static_cast<int>(bytes.size() % 19),
                              1 + static_cast<int>(bytes.size() % 7)};
  const datasets::Extent image = decoder->extent();
  std::vector<float> out(std::size_t{3} * size.width * size.height);
  const datasets::ResizedCrop crop{
      formulas::draw_box(key, {0.01, 1.5}, {0.2, 5}, image.width, image.height,
                         datasets::centre_box(image, size)),
      size, reinterpret_cast<std::byte*>(out.data())};
  datasets::PixelFormat format{bytes.size() % 2 == 0 ? 3 : 1};
  if (needs_range || bytes.size() % 5 == 0) format.range = {0, 4095};
  datasets::decode_crops(*decoder, {&crop, 1}, format, 1);
}

void read_image(const std::string& bytes) { read_crop(bytes, /*needs_range=*/false); }

/// The WebP, TIFF and HEIC files whose libraries are there, and a PNG in case none is.
std::vector<std::string> format_seeds() {
  std::vector<std::string> seeds = files_in("tests/fixtures/images", "palette.png");
  for (const std::string& file : files_in("tests/fixtures/formats", "")) {
    try {
      datasets::format_of_bytes(file)->load_library();
      seeds.push_back(file);
    } catch (const InputError&) {
    }
  }
  return seeds;
}

/// A few bytes of these formats can hold a valid image that takes a gigabyte.
void read_small_image(const std::string& bytes) {
  const auto file = std::as_bytes(std::span(bytes));
  const auto decoder = datasets::open_image(std::vector(file.begin(), file.end()));
  if (decoder->extent().width * decoder->extent().height > 1 << 20) return;
  const datasets::Bitmap bitmap = decoder->decode({}, 1).bitmap;
  if (bitmap.channels == 1 || bitmap.channels == 3) read_crop(bytes, bitmap.value_bytes == 4);
}

void read_labels(const std::string& bytes) {
  // No path may lead out of this folder.
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if ((bytes[i] == '/' || bytes[i] == '\\') && (i == 0 || bytes[i - 1] != 'b')) return;
  }
  if (bytes.find("..") != std::string::npos) return;
  const std::string shown = training::escaped(bytes);
  require(shown.find_first_of("<>\"'\n") == std::string::npos, "escaped text has no markup");
  require(io::printable(shown) == shown, "printable text stays as it is");
  const datasets::Collection data = datasets::discover(put("labels.csv", bytes));
  check_collection(data);
  for (std::int64_t i = 1; i < data.train.images.size(); ++i)
    require(data.train.images.name(i - 1) < data.train.images.name(i),
            "files are sorted, and come once");
}

void read_config(const std::string& bytes) {
  for (const std::string& word : tools::config_words(
           put("config.toml", bytes), {"lr", "data", "method", "mean", "no-eval", "set"}))
    require(word.starts_with("--") && word.find('=') != std::string::npos,
            "each word is a flag with its value");
}

void read_npy(const std::string& bytes) {
  const Tensor array = io::load_npy(put("array.npy", bytes));
  require(array.size() <= std::ssize(bytes), "each element takes a byte");
  check_collection(datasets::discover("array.npy"));
}

void read_safetensors(const std::string& bytes) {
  for (const auto& [name, tensor] : io::load_safetensors(put("tensors.safetensors", bytes)))
    require(tensor.size() <= std::ssize(bytes), "each element takes a byte");
}

/// The same bytes as each of a run's three kinds of JSON.
void read_run(const std::string& bytes) {
  const std::int64_t kept =
      training::read_metrics(put("run/metrics.jsonl", bytes), 2, [](const training::Metrics&) {});
  require(kept == 0 || bytes.at(kept - 1) == '\n', "whole lines are kept");
  put("run/checkpoints/step-000000002/checkpoint.json", bytes);
  put("run/summary.json", bytes);
  if (bytes.starts_with("{\"step")) return;
  try {
    require(io::load_checkpoint("run/checkpoints", 2).step == 2, "the step is the folder's");
  } catch (const InputError&) {
    const training::Summary summary = *training::stored_summary("run");
    require(
        training::flags_of(training::summary_from(to_json(summary))) == training::flags_of(summary),
        "settings survive being stored");
  }
}

std::vector<std::string> run_seeds() {
  training::Summary summary{
      {.settings = {.options = {{"lambda", 0.5}}, .size = 8, .mean = {0.5}, .deviation = {0.25}}},
      {4, 1, 8, 8}};
  summary.embeddings = {0.5, 3};
  summary.unreadable = {{"a.jpg", "it is cut off"}};
  io::save_checkpoint("run/checkpoints", {2, {{"model", {{"w", zeros({2})}}}}, R"({"a": [1]})"});
  return {training::to_json(summary), contents("run/checkpoints/step-000000002/checkpoint.json"),
          "{\"step\":1,\"loss\":2.5}\n{\"step\":2,\"grad_norm\":null}\n{\"step\":3}\n"};
}

std::vector<std::string> npy_seeds() {
  std::vector<std::string> seeds;
  for (const Tensor& array :
       {zeros({2, 5, 2, 4}, {DType::u8}), linspace(0, 1, 20), ones({2, 2, 2}, {DType::boolean})}) {
    io::save_npy("array.npy", array.ndim() == 1 ? reshape(array, {2, 1, 2, 5}) : array);
    seeds.push_back(contents("array.npy"));
  }
  return seeds;
}

}  // namespace

std::vector<Parser> parsers() {
  for (const char* name : {"a.jpg", "b c.png", "sub/D.JPG", "e.gif", "f"}) put(name, "");
  const std::string record = "\x03\x02" + std::string(3072, 'x');
  return {{"image", files_in("tests/fixtures/images", "g"), read_image},
          {"formats", format_seeds(), read_small_image},
          {"labels",
           {"\xEF\xBB\xBFMy pictures\r\n,path,label,split\r\n0,a.jpg,\"c,\"\"at\",train\r\n1,b "
            "c.png,dog,train\r\n2,sub\\d.jpg,dog,test\r\n",
            "a.jpg 1\ne.gif 2\nf 1\ngone.png 3\n",
            "\xFF\xFE"
            "a\0.\0j\0p\0g\0;\0x\0\n\0"s},
           read_labels},
          {"config",
           {"format_version = 1\nLR = 1_0 # fast\ndata = \"a \\\"b\"\nmean = [0.5, "
            "1]\nno_eval = true\n[set]\n'width' = 3\n",
            "# My run\r\nmethod\t= 'dino'\r\nset = {width = 3}\r\n"},
           read_config},
          {"npy", npy_seeds(), read_npy},
          {"safetensors", files_in("tests/fixtures/files", ".safetensors"), read_safetensors},
          {"idx",
           {"\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02wxyz"s},
           [](const std::string& bytes) {
             check_collection(datasets::discover(put("images-ubyte", bytes)));
           }},
          {"cifar",
           {record.substr(1), record + record},
           [](const std::string& bytes) {
             const bool is_ten = bytes.size() % 3073 == 0;
             put(is_ten ? "ten/batches.meta.txt" : "hundred/fine_label_names.txt", bytes);
             check_collection(datasets::discover(
                 fs::path(put(is_ten ? "ten/data_batch_1.bin" : "hundred/train.bin", bytes))
                     .parent_path()));
           }},
          {"run", run_seeds(), read_run}};
}

}  // namespace weft::test
