// The fixtures, which the safetensors library wrote, test the reader too.
#include <cstring>

#include "tests/support/support.h"

namespace weft::test {
namespace {

std::string file_with(const std::string& header, std::size_t data_bytes) {
  std::string length(8, 0);
  const std::uint64_t size = header.size();
  std::memcpy(length.data(), &size, sizeof size);
  return length + header + std::string(data_bytes, 0);
}

}  // namespace

TEST_CASE("tensors of every dtype and layout round-trip, with their metadata") {
  const TemporaryFolder folder;
  const NamedTensors tensors{{"flags", tensor<bool>({true, false, true})},
                             {"naïve \"name\"", transpose(randn({2, 3}), 0, 1)},
                             {"scalar", variable(scalar(0.1))},
                             {"empty", zeros({0, 4})},
                             {"bytes", tensor<std::uint8_t>({255})},
                             {"indices", broadcast_to(arange(3), {2, 3})}};
  io::save_safetensors(folder / "a", tensors, {{"key", "value"}});
  const NamedTensors loaded = io::load_safetensors(folder / "a");
  CHECK(gap(loaded, tensors) == 0);
  for (const auto& [name, value] : tensors) CHECK(loaded.at(name).dtype() == value.dtype());
  CHECK(io::load_safetensors_metadata(folder / "a") == io::Metadata{{"key", "value"}});
  CHECK(error_of([&] { loaded.at("other"); }) == has("'other'", "'scalar'"));
}

TEST_CASE("the bytes are those that the format specifies") {
  const TemporaryFolder folder;
  io::save_safetensors(folder / "a", {{"x", zeros({2})}});
  CHECK(read_file(folder / "a") ==
        file_with(R"({"x":{"data_offsets":[0,8],"dtype":"F32","shape":[2]}}  )", 8));
}

TEST_CASE("a save that fails leaves the earlier file, and nothing else") {
  const TemporaryFolder folder;
  io::save_safetensors(folder / "a", {{"x", scalar(1)}});
  CHECK(error_of([&] {
          io::save_safetensors(folder / "a", {{"\xff", scalar(2)}});
        }) == has("UTF-8"));
  CHECK(io::load_safetensors(folder / "a").at("x").item<double>() == 1);
  std::filesystem::create_directory(folder / "b");
  CHECK(error_of([&] { io::save_safetensors(folder / "b", {}); }) ==
        has("cannot write", folder / "b"));
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 2);
}

TEST_CASE("a corrupt safetensors file is an input error that names it") {
  const TemporaryFolder folder;
  const std::string path = folder / "damaged";
  const auto error_for = [&](const std::string& bytes) {
    write_file(path, bytes);
    return error_of<InputError>([&] { io::load_safetensors(path); });
  };
  const auto entry = [](const std::string& shape, const std::string& offsets,
                        const std::string& dtype = "F32") {
    return R"({"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets +
           "}";
  };
  CHECK(error_of<InputError>([&] { io::load_safetensors(path); }) == has(path, "No such file"));
  const std::string whole = file_with(R"({"x":)" + entry("[2]", "[0,8]") + "}", 8);
  CHECK(error_for(whole) == "no error");
  for (std::size_t size = 0; size < whole.size(); ++size)
    CHECK(error_for(whole.substr(0, size)) == has(path, "cut off"));

  CHECK(error_for(file_with("[1]", 0)) == has("not a JSON object"));
  CHECK(error_for(file_with("{oops", 0)) == has("not that of a safetensors file"));
  CHECK(error_for(file_with(std::string(100'000, '['), 0)) == has("nested"));
  CHECK(error_for(file_with(R"({"x":)" + entry("[3]", "[0,8]") + "}", 8)) == has("don't fit"));
  CHECK(error_for(file_with(R"({"x":)" + entry("[-2]", "[0,8]") + "}", 8)) == has("whole numbers"));
  CHECK(error_for(file_with(R"({"x":)" + entry("[4]", "[0,4]", "F8_E4M3") + "}", 4)) ==
        has("F8_E4M3"));
  CHECK(error_for(file_with(R"({"x":)" + entry("[1000000000000]", "[0,4000000000000]") + "}", 8)) ==
        has("cut off"));
  CHECK(error_for(file_with(
            R"({"x":)" + entry("[2]", "[0,8]") + R"(,"y":)" + entry("[1]", "[4,8]") + "}", 8)) ==
        has("overlaps"));
}

}  // namespace weft::test
