// What the stand-ins for cuBLAS, cuBLASLt and cuDNN share: every one of them computes a matrix
// product in double, from operands no more precise than its settings promise.
#pragma once

#include <cublas_v2.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <vector>

#include "tensor/kernels/bfloat16.h"
#include "tests/emulated/machine.h"

namespace weft::emulated {

using Index = std::int64_t;

/// To the nearest number with 10 bits after the point, in place of a float's 23.
inline float round_to_tf32(float value) {
  if (!std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000U) & ~0x1FFFU);
}

/// How to treat the elements behind a `void*`.
struct Numbers {
  bool f64 = false;
  bool tf32 = false;
  bool bf16 = false;

  Index bytes(Index count = 1) const { return count * (f64 ? 8 : bf16 ? 2 : 4); }
  double load(const void* data, Index i = 0) const {
    if (bf16) return static_cast<const BFloat16*>(data)[i];
    return f64 ? static_cast<const double*>(data)[i] : static_cast<const float*>(data)[i];
  }
  double factor(const void* data, Index i) const {
    return tf32 ? round_to_tf32(static_cast<const float*>(data)[i]) : load(data, i);
  }
  void store(void* data, Index i, double value) const {
    if (bf16)
      static_cast<BFloat16*>(data)[i] = static_cast<float>(value);
    else if (f64)
      static_cast<double*>(data)[i] = value;
    else
      static_cast<float*>(data)[i] = static_cast<float>(value);
  }
  double scalar(const void* host) const {
    require(host != nullptr, "alpha and beta must not be null");
    return Numbers{f64}.load(host);
  }
};

/// The hot loop. It reads only the copies that `multiply` makes, so sanitizers would only slow it.
__attribute__((no_sanitize("address", "thread", "undefined"))) inline double dot(const double* a,
                                                                                 const double* b,
                                                                                 Index k) {
  double even = 0;
  double odd = 0;
  for (Index l = 1; l < k; l += 2) {
    even += a[l - 1] * b[l - 1];
    odd += a[l] * b[l];
  }
  return even + odd + (k % 2 == 0 ? 0 : a[k - 1] * b[k - 1]);
}

/// Calls `emit(i, j, sum over l < k of a(i, l) b(l, j))` for each i < m and j < n.
void multiply(Index m, Index n, Index k, const auto& a, const auto& b, const auto& emit) {
  std::vector<double> rows(m * k);
  std::vector<double> column(k);
  for (Index i = 0; i < m; ++i)
    for (Index l = 0; l < k; ++l) rows[i * k + l] = a(i, l);
  for (Index j = 0; j < n; ++j) {
    for (Index l = 0; l < k; ++l) column[l] = b(l, j);
    for (Index i = 0; i < m; ++i) emit(i, j, dot(rows.data() + i * k, column.data(), k));
  }
}

struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;

  void check(std::size_t alignment) const {
    if (bytes != 0) require_device_memory(data, bytes, alignment, /*is_operand=*/false);
  }
  /// Leaves NaNs for whoever else believes the memory is theirs. Filling all of a workspace of many
  /// megabytes would take longer than most products, so only its two ends are spoiled.
  void scribble() const {
    if (bytes == 0) return;
    const std::size_t end = std::min<std::size_t>(bytes, 1 << 16);
    std::memset(data, 0xFF, end);
    std::memset(static_cast<char*>(data) + bytes - end, 0xFF, end);
  }
};

/// Handles last as long as the process, and stay reachable so that they do not count as leaks.
template <class Context>
Context* new_handle() {
  static auto& all = *new std::deque<Context>;
  return &all.emplace_back(Context{.device = current_device()});
}

void require_current(const auto* handle) {
  require(handle != nullptr, "the handle must not be null");
  require(handle->device == current_device(), "the handle's device must be the current one");
}

// The rest is common to cuBLAS and cuBLASLt.

inline Numbers blas_numbers(cublasComputeType_t compute,
                            std::initializer_list<cudaDataType> types) {
  const bool f64 = compute == CUBLAS_COMPUTE_64F || compute == CUBLAS_COMPUTE_64F_PEDANTIC;
  const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  require(f64 || tf32 || compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC,
          "only the compute types for f32, TF32 and f64 are emulated");
  if (std::ranges::count(types, CUDA_R_16BF) == std::ssize(types) && compute == CUBLAS_COMPUTE_32F)
    return {.bf16 = true};
  for (const cudaDataType type : types)
    require(type == (f64 ? CUDA_R_64F : CUDA_R_32F), "every type must match the compute type");
  return {f64, tf32};
}

inline bool transposes(int operation) {
  require(operation >= CUBLAS_OP_N && operation <= CUBLAS_OP_C, "an operation must be N, T or C");
  return operation != CUBLAS_OP_N;
}

/// A batch of column-major matrices. `rows` and `columns` count after the transposition.
struct Layout {
  Index rows = 0;
  Index columns = 0;
  Index leading = 0;
  bool transposed = false;
  Index stride = 0;

  Index at(Index matrix, Index i, Index j) const {
    return matrix * stride + (transposed ? j + i * leading : i + j * leading);
  }
  void check_leading() const {
    require(leading >= std::max<Index>(1, transposed ? columns : rows),
            "a leading dimension must be positive and span a stored column");
  }
  void check_memory(const void* data, Numbers numbers, Index batch, Index alignment) const {
    if (batch == 0 || rows == 0 || columns == 0) return;
    require_device_memory(data, numbers.bytes(at(batch - 1, rows - 1, columns - 1) + 1), alignment);
  }
};

/// D = alpha A B + beta C + bias, for each matrix of a batch.
struct Gemm {
  Numbers numbers;
  double alpha, beta;
  Layout a_layout, b_layout, c_layout, d_layout;
  const void *a, *b, *c;
  void* d;
  Workspace workspace;
  Index batch = 1;
  const void* bias = nullptr;
  Numbers results = numbers;  ///< of C and D

  void operator()() const {
    workspace.scribble();
    for (Index matrix = 0; matrix < batch; ++matrix)
      multiply(
          d_layout.rows, d_layout.columns, a_layout.columns,
          [&](Index i, Index l) { return numbers.factor(a, a_layout.at(matrix, i, l)); },
          [&](Index l, Index j) { return numbers.factor(b, b_layout.at(matrix, l, j)); },
          [&](Index i, Index j, double sum) {
            sum *= alpha;
            if (beta != 0) sum += beta * results.load(c, c_layout.at(matrix, i, j));
            if (bias != nullptr) sum += numbers.load(bias, i);
            results.store(d, d_layout.at(matrix, i, j), sum);
          });
  }
};

/// `answer`, for a body that either succeeds or is refused.
cublasStatus_t blas_call(const char* call, const auto& body) {
  return answer(call, CUBLAS_STATUS_INVALID_VALUE, [&] {
    body();
    return CUBLAS_STATUS_SUCCESS;
  });
}

}  // namespace weft::emulated
