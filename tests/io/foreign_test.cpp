// The dtypes that only files have, and NumPy's format. make_models.py wrote the files.
#include "tests/support/support.h"

namespace weft::test {
namespace {

std::string file(const std::string& name) { return fixtures_folder() / "files" / name; }

Tensor numbers() { return reshape(arange(6) - 3, {2, 3}); }

}  // namespace

TEST_CASE("safetensors files hold f16, bf16 and narrow integers, both ways") {
  const NamedTensors theirs = io::load_safetensors(file("narrow.safetensors"));
  for (const auto& [name, dtype] : {std::pair<std::string, DType>{"f16", DType::f32},
                                    {"bf16", DType::bf16},
                                    {"i32", DType::i64}}) {
    CHECK(theirs.at(name).dtype() == dtype);
    CHECK(gap(theirs.at(name), theirs.at(name + " widened")) == 0);
  }

  const TemporaryFolder here;
  const Tensor thirds = numbers().to(DType::f32) / 3;
  io::save_safetensors(here / "bf16", {{"x", thirds.to(DType::bf16)}});
  io::save_safetensors(here / "f16", {{"x", thirds}, {"count", arange(1) + 70'000}}, {},
                       {.f16 = true});
  CHECK(gap(io::load_safetensors(here / "bf16").at("x"), theirs.at("bf16")) == 0);
  CHECK(read_file(here / "f16") == has("\"F16\""));
  CHECK(error_of([&] {
          io::save_safetensors(here / "f16", {{"big", full({1}, 1e5)}}, {}, {.f16 = true});
        }) == has("'big'", "beyond f16"));
  CHECK(gap(io::load_safetensors(here / "f16").at("x"), theirs.at("f16")) == 0);
  CHECK(io::load_safetensors(here / "f16").at("count").item<int>() == 70'000);
}

TEST_CASE(".npy files are read in any byte order and layout, and written as NumPy does") {
  for (const std::string name : {"f4", "f2", "i1", "big-endian-i4", "by-columns-f8"}) {
    CAPTURE(name);
    CHECK(gap(io::load_npy(file(name + ".npy")), numbers()) == 0);
  }
  const TemporaryFolder here;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    io::save_npy(here / "x.npy", numbers().to(dtype));
    CHECK(read_file(here / "x.npy") == read_file(file("f4.npy")));
  }
  for (const Tensor& x : {scalar(0.1), arange(3), zeros({0, 2}), transpose(numbers() > 0, 0, 1),
                          arange(2).to(DType::u8)}) {
    io::save_npy(here / "x.npy", x);
    CHECK(io::load_npy(here / "x.npy").dtype() == x.dtype());
    CHECK(gap(io::load_npy(here / "x.npy"), x) == 0);
  }
}

TEST_CASE("a truncated .npy file or a false header is an error, and allocates nothing large") {
  const TemporaryFolder here;
  const std::string good = read_file(file("f4.npy"));
  const auto error_for = [&](const std::string& bytes) {
    write_file(here / "bad.npy", bytes);
    return error_of<InputError>([&] { io::load_npy(here / "bad.npy"); });
  };
  const auto with = [&](const std::string& old, const std::string& other) {
    return std::string(good).replace(good.find(old), other.size(), other);
  };
  for (std::size_t size = 0; size < good.size(); ++size)
    CHECK(error_for(good.substr(0, size)) == has("bad.npy"));
  CHECK(error_for(good + "x") == has("1 bytes more"));
  CHECK(error_for(with("(2, 3)", "(99999999999, 3)}")) == has("cut off"));
  CHECK(error_for(with("(2, 3)", "(9999999999, 9999999999)}")) == has("bad.npy"));
  CHECK(error_for(with("(2, 3)", "(-2,3)")) == has("whole numbers"));
  CHECK(error_for(with("<f4", "|O8")) == has("'|O8'"));
  CHECK(error_for(with("'<f4'", "[(1)]")) == has("plain array"));
  CHECK(error_for(with("False", "Maybe")) == has("its header is not"));
  CHECK(error_of<InputError>([&] { io::load_npy(here.path()); }) == has("not a regular file"));
  CHECK(error_for(with("NUMPY", "NUMPY\x02")) == has("cut off"));
  CHECK(error_of<InputError>([&] { io::load_npy(here / "none.npy"); }) ==
        has("none.npy", "No such file"));
}

}  // namespace weft::test
