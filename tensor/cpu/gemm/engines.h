// Matmuls and convolutions, and the three engines that compute them.
#pragma once

#include <string>

#include "tensor/cpu/parallel.h"
#include "tensor/kernels/geometry.h"

namespace weft::cpu {

/// Multiplications that take as long as one element of a simple loop, for `threads_for`.
constexpr Index multiplications_per_element = 16;

/// Adds the threads' gradients [1, threads, size] up, in order, into the channels-last `weight`.
inline void sum_weight_gradients(const Array& partials, const Array& weight) {
  const Array flat = weight.permute(channels_last(4)).reshape({1, weight.size()});
  backend(Device::cpu()).reduce(formulas::Sum{}, partials, flat);
}

// Each `multiply` sets the row-major `out` to a · b.

/// Takes every size, in f32 and f64. It is the fallback, and the twin of the other two.
namespace eigen {
std::string version();
template <class T>
void multiply(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, bool add = false);
void convolve(const Convolution& convolution, Convolution::Part unknown);
}  // namespace eigen

// These two take f32, and also bf16 where `has_bf16`. They return false for a problem that
// they are slow at.

namespace onednn {
std::string version();
/// Whether the CPU has instructions for bf16.
bool has_bf16();
/// Whether it has Intel's matrix instructions.
bool has_amx();
/// Of whole batches in bf16, as `Backend::matmul` takes them.
bool multiply(const Array& a, const Array& b, const Array& bias, const Array& out);
bool multiply(const Matrix<float>& a, const Matrix<float>& b, const Matrix<float>& out);
bool convolve(const Convolution& convolution, Convolution::Part unknown);
}  // namespace onednn

namespace gemm {
/// Whether the CPU has AVX-512's instructions for bf16.
bool has_bf16();
/// Of whole batches, as `Backend::matmul` takes them.
bool multiply(const Array& a, const Array& b, const Array& bias, const Array& out);
bool linear(const Array& x, const Array& weight, const Array& bias, const Array& out);
/// With a `norm`, it is `Backend::convolve_and_normalize`.
bool convolve(const Convolution& convolution, Convolution::Part unknown,
              const Normalization* norm = nullptr);
bool can_convolve(const Convolution& convolution, Convolution::Part unknown);
/// Whether attention can take these arrays in bf16.
bool pairs_up(const Attention& attention);
/// As in `Backend`.
bool add_input_gradient(const Convolution& convolution);
void attention(const Attention& attention);
void attention_backward(const Attention& attention, const AttentionGradients& gradients);
}  // namespace gemm

}  // namespace weft::cpu
