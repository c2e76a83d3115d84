// The CPU's limits, for table.py: "flops" runs 2³⁰ operations in registers on each thread, and
// "bytes" reads 256 MiB and writes them back. It is compiled for the CPU at hand.
#include "bench/serve.h"

namespace {

#ifdef __AVX512F__
constexpr int lanes = 16;
#else
constexpr int lanes = 8;
#endif
using Vector [[gnu::vector_size(4 * lanes)]] = float;

double multiply_and_add(float factor) {
  constexpr int chains = 12;  // enough to hide their latency
  Vector sums[chains];        // NOLINT(*-avoid-c-arrays): a template would drop the attribute
  for (int i = 0; i < chains; ++i) sums[i] = Vector{} + static_cast<float>(i);
  for (int turn = 0; turn < (1 << 30) / (2 * lanes * chains); ++turn) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  double total = 0;
  for (const Vector& sum : sums) total += sum[0];
  return total;
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<float> memory(std::size_t{1} << 26);
  return weft::bench::serve(argc, argv, [&](weft::Device) -> weft::bench::Block {
    return [&](const std::string& name, int count) {
      double total = 0;
      for (int i = 0; i < count; ++i) {
        if (name == "flops") {
#pragma omp parallel reduction(+ : total)
          total += multiply_and_add(0.5F / static_cast<float>(count));
        } else {
#pragma omp parallel for
          for (std::int64_t at = 0; at < std::ssize(memory); ++at) memory[at] += 1;
        }
      }
      return total;
    };
  });
}
