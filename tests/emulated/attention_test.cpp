// When attention goes to cuDNN, and what happens if cuDNN fails.
#include <unistd.h>

#include "tensor/cuda/cuda_config.h"
#include "tensor/on_exit.h"
#include "tests/emulated/inspect.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

/// The result and its gradient, for a shape of q, k and v.
Tensor attend(const Shape& shape, DType dtype, const AttentionOptions& options = {}) {
  manual_seed(0);
  const Tensor x = variable(randn(shape).to(DType::bf16).to(dtype));
  const Tensor y = attention(x, x, x, options);
  return cat({y, vjp(y, detach(x))[x]});
}

/// The launches of a forward pass, after the first.
std::int64_t launches_of(const Shape& shape, DType dtype, const AttentionOptions& options = {}) {
  const Tensor x = randn(shape).to(dtype);
  attention(x, x, x, options);
  const emulated::Counts before = emulated::counts();
  attention(x, x, x, options);
  CHECK(emulated::counts().waits == before.waits);
  return emulated::counts().launches - before.launches;
}

std::string errors_printed_by(const std::function<void()>& action) {
  const TemporaryFolder folder;
  {
    const int outer = dup(STDERR_FILENO);
    const OnExit restore([outer] {
      dup2(outer, STDERR_FILENO);
      close(outer);
    });
    std::FILE* file = std::fopen((folder / "errors").c_str(), "w");
    REQUIRE(file != nullptr);
    dup2(fileno(file), STDERR_FILENO);
    std::fclose(file);
    action();
  }
  return read_file(folder / "errors");
}

}  // namespace

TEST_CASE("attention is one launch in bf16, and cuDNN is not asked for what it lacks" *
          doctest::skip(!WEFT_HAS_CUDNN)) {
  const std::string errors = errors_printed_by([] {
    CHECK(launches_of({2, 2, 20, 8}, DType::bf16) == 1);
    CHECK(launches_of({2, 2, 20, 8}, DType::bf16, {.causal = true}) == 1);
    CHECK(launches_of({2, 2, 20, 8}, DType::f32) > 1);
    CHECK(launches_of({2, 2, 20, 12}, DType::bf16) > 1);
    CHECK(launches_of({2, 2, 20, 136}, DType::bf16) > 1);
    CHECK(launches_of({2, 2, 20, 8}, DType::bf16, {.scale = -1}) > 1);
    CHECK(launches_of({2, 2, 20, 8}, DType::bf16, {.mask = ones({20, 20}) > 0}) > 1);
  });
  CHECK(errors.empty());
}

TEST_CASE("the trial of a new shape does not swallow an earlier op's error") {
  const MixedPrecision precision;
  const Tensor x = index_select(ones({40, 24}), 0, arange(41));
  CHECK(error_of([&] { values(attention(x, x, x)); }) == has("index_select", "40"));
}

TEST_CASE("attention takes cuDNN's deterministic engine") {
  const Tensor first = attend({2, 2, 24, 8}, DType::bf16);
  for (int i = 0; i < 3; ++i) CHECK(gap(attend({2, 2, 24, 8}, DType::bf16), first) == 0);
}

TEST_CASE("if cuDNN fails or is wrong, attention falls back on plain ops and says why once" *
          doctest::skip(!WEFT_HAS_CUDNN)) {
  const OnExit restore([] { unsetenv("WEFT_EMULATED_FAULT"); });
  std::int64_t tokens = 40;  // a failure is remembered, so each has a shape of its own
  for (const auto& [fault, reason] : std::map<std::string, Phrases>{
           {"cuDNN is old", has("needs cuDNN 9.15.1, and this is 9.10.2")},
           {"cuDNN lacks its engines", has("SUBLIBRARY_UNAVAILABLE")},
           {"cuDNN fails", has("cudnnBackendExecute failed")},
           {"wrong attention forward", has("forward pass", "relative error of 1.0e-01")},
           {"wrong attention backward", has("backward pass", "relative error of 1.0e-01")}}) {
    const std::string name = fault;
    CAPTURE(name);
    setenv("WEFT_EMULATED_FAULT", fault.c_str(), 1);
    const Shape shape{2, 2, ++tokens, 8};
    const std::string errors = errors_printed_by([&] {
      for (int i = 0; i < 2; ++i)
        CHECK(gap(attend(shape, DType::bf16), attend(shape, DType::f64)) < 0x1p-6);
    });
    CHECK(errors == reason);
    CHECK(errors == has("uses plain ops"));
    CHECK(std::ranges::count(errors, '\n') == 1);
  }
}

}  // namespace weft::test
