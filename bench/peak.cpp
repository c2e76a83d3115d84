// Usage: peak f32|bytes
// The CPU's peaks, for table.py. A step runs multiply-adds in registers on each thread, or reads
// 256 MiB and writes them back. The result is a step's operations or bytes. It is compiled for the
// CPU at hand.
#include "bench/serve.h"

namespace {

#ifdef __AVX512F__
constexpr int lanes = 16;
#else
constexpr int lanes = 8;
#endif
using Vector [[gnu::vector_size(4 * lanes)]] = float;

/// Returns the number of operations.
double multiply_and_add(float factor) {
  constexpr int chains = 12;  // enough to hide their latency
  constexpr int turns = 1 << 22;
  Vector sums[chains];  // NOLINT(*-avoid-c-arrays): a template would drop the attribute
  for (int i = 0; i < chains; ++i) sums[i] = Vector{} + static_cast<float>(i);
  for (int turn = 0; turn < turns; ++turn) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  float total = 0;
  for (const Vector& sum : sums) total += sum[0];
  return total > 0 ? 2.0 * lanes * chains * turns : 0;  // so that the sums are needed
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<float> memory(argc > 1 && std::string(argv[1]) == "bytes" ? 1 << 26 : 0);
  return weft::bench::serve(argc, argv, [&](weft::Device) -> weft::bench::Block {
    return [&](const std::string&, int count) {
      double work = 2.0 * sizeof(float) * static_cast<double>(memory.size()) * count;
      for (int i = 0; i < count; ++i) {
        if (memory.empty()) {
#pragma omp parallel reduction(+ : work)
          work += multiply_and_add(0.5F / static_cast<float>(count));
        } else {
#pragma omp parallel for
          for (std::int64_t at = 0; at < std::ssize(memory); ++at) memory[at] += 1;
        }
      }
      return work / count;
    };
  });
}
