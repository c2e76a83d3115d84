// The CPU's thread pool.
#include <future>

#include "tests/support/support.h"

namespace weft::test {
namespace {

/// Its weight gradient is summed in a part for each thread.
Values some_gradient(const Tensor& x) {
  const Tensor w = variable(ones({64, 64}) / 64);
  return values(backward(sum(square(tanh(matmul(x, w)))))[w]);
}

}  // namespace

TEST_CASE("a result has the same bits whichever threads were free to work on it" * cpu_only()) {
  const int before = threads();
  set_threads(5);
  const Tensor x = randn({4'000, 64});
  const Values alone = some_gradient(x);
  std::vector<std::future<bool>> callers(3);
  for (std::future<bool>& caller : callers) {
    caller = std::async(std::launch::async, [&] {
      bool is_same = true;
      for (int i = 0; i < 20; ++i) is_same = is_same && some_gradient(x) == alone;
      return is_same;
    });
  }
  for (std::future<bool>& caller : callers) CHECK(caller.get());
  set_threads(before);
}

}  // namespace weft::test
