// The CPU's memory, and the choice of an engine for each matmul and convolution.
#include "tensor/cpu/cpu_backend.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "config.h"
#include "tensor/compute.h"
#include "tensor/cpu/gemm/engines.h"
#include "tensor/fail.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

constexpr bool has_onednn = WEFT_HAS_ONEDNN;
constexpr bool has_gemm = std::string_view(WEFT_ISA).starts_with("avx");

Engine chosen_engine() {
  const char* text = std::getenv("WEFT_CPU_ENGINE");
  const std::string_view asked = text == nullptr ? "" : text;
  if (has_gemm && (asked.empty() || asked == "tiles")) return Engine::gemm;
  if (has_onednn && (asked.empty() || asked == "onednn")) return Engine::onednn;
  if (asked.empty() || asked == "eigen") return Engine::eigen;
  fail<InputError>("WEFT_CPU_ENGINE is '{}', but the {} kernels have only {}{}eigen", asked,
                   WEFT_ISA, has_gemm ? "tiles, " : "", has_onednn ? "onednn, " : "");
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

template <class T>
void multiply(Engine engine, const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out) {
  if constexpr (has_onednn && std::is_same_v<T, float>) {
    if (engine != Engine::eigen && onednn::multiply(a, b, out)) return;
  }
  eigen::multiply(a, b, out);
}

/// Whether to try weft's GEMM. With AMX, oneDNN is faster in bf16.
[[maybe_unused]] bool suits_gemm(Engine engine, DType dtype) {
  if (engine != Engine::gemm) return false;
  if constexpr (has_onednn) {
    if (dtype == DType::bf16 && onednn::has_amx()) return false;
  }
  if constexpr (has_gemm) {
    if (dtype == DType::bf16) return gemm::has_bf16();
  }
  return dtype == DType::f32;
}

[[maybe_unused]] bool must_widen([[maybe_unused]] const Attention& a) {
  if constexpr (has_gemm)
    return a.q.dtype() == DType::bf16 && !(gemm::has_bf16() && gemm::pairs_up(a));
  return false;
}

/// New memory in which to compute `result`.
[[maybe_unused]] Array for_f32(const Array& result) {
  return Array::empty(result.shape(), DType::f32, result.device());
}

[[maybe_unused]] Attention in_f32(Attention a) {
  for (Array* x : {&a.q, &a.k, &a.v}) *x = x->contiguous().to(DType::f32);
  a.out = for_f32(a.out);
  return a;
}

}  // namespace

CpuBackend::CpuBackend() : engine_(chosen_engine()) {}

std::string CpuBackend::describe() const {
  std::string engines = engine_ == Engine::gemm ? "weft's GEMM, " : "";
  if (suits_gemm(engine_, DType::bf16)) engines = "weft's GEMM with bf16, ";
  if constexpr (has_onednn) {
    if (engine_ != Engine::eigen)
      engines += "oneDNN " + onednn::version() + (onednn::has_bf16() ? " with bf16, " : ", ");
  }
  return fmt::format("{}; {} kernels; matmuls by {}Eigen {}", processor_name(), WEFT_ISA, engines,
                     eigen::version());
}

void* CpuBackend::allocate(std::int64_t bytes) {
  // Huge pages spare a large tensor most of its page faults and TLB misses.
  constexpr std::int64_t huge_page = 2 << 20;
  void* block = nullptr;
  if (posix_memalign(&block, bytes < huge_page ? 64 : huge_page, bytes) != 0) return nullptr;
  if (bytes >= huge_page) madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

void CpuBackend::release(void* block) { std::free(block); }

void CpuBackend::upload(const void* host, const Array& out) {
  if (out.size() > 0) std::memcpy(out.data(), host, out.bytes());
}

void CpuBackend::download(const Array& x, void* host) {
  if (x.size() > 0) std::memcpy(host, x.data(), x.bytes());
}

void CpuBackend::matmul(const Array& a, const Array& b, const Array& bias, const Array& out) {
  if constexpr (has_gemm) {
    if (suits_gemm(engine_, a.dtype()) && gemm::multiply(a, b, bias, out)) return;
  }
  if (a.dtype() == DType::bf16) {
    if constexpr (has_onednn) {
      if (engine_ != Engine::eigen && onednn::has_bf16() && onednn::multiply(a, b, bias, out))
        return;
    }
    return copy(matrix_product(widened(a), widened(b), bias.defined() ? widened(bias) : bias), out);
  }

  with_floating_type(a.dtype(), [&]<class T>(T) {
    for (Index i = 0; i < out.shape()[0]; ++i) {
      multiply(engine_, matrix_of<T>(a, i), matrix_of<T>(b, i), matrix_of<T>(out, i));
    }
  });
  if (bias.defined()) map(formulas::Add{}, out, bias.broadcast_to(out.shape()), out);
}

bool CpuBackend::linear([[maybe_unused]] const Array& x, [[maybe_unused]] const Array& weight,
                        [[maybe_unused]] const Array& bias, [[maybe_unused]] const Array& out) {
  if constexpr (has_gemm)
    return suits_gemm(engine_, x.dtype()) && gemm::linear(x, weight, bias, out);
  return false;
}

void CpuBackend::convolve(const Convolution& convolution, Convolution::Part unknown) {
  if constexpr (has_gemm) {
    if (suits_gemm(engine_, convolution.input.dtype()) && gemm::convolve(convolution, unknown))
      return;
  }
  if (convolution.input.dtype() == DType::bf16) {
    if constexpr (has_onednn) {
      if (engine_ != Engine::eigen && onednn::has_bf16() && onednn::convolve(convolution, unknown))
        return;
    }
    return convolve_widened(convolution, unknown);
  }
  const Engine engine = convolution.input.dtype() == DType::f32 ? engine_ : Engine::eigen;
  if constexpr (has_onednn) {
    if (engine != Engine::eigen && onednn::convolve(convolution, unknown)) return;
  }
  convolution.groups > 1 ? convolve_by_groups(convolution, unknown)
                         : eigen::convolve(convolution, unknown);
}

bool CpuBackend::add_input_gradient([[maybe_unused]] const Convolution& convolution) {
  if constexpr (has_gemm) {
    if (suits_gemm(engine_, convolution.input.dtype()))
      return gemm::add_input_gradient(convolution);
  }
  return false;
}

void CpuBackend::convolve_and_normalize(const Convolution& convolution, const Normalization& norm) {
  if constexpr (has_gemm) {
    if (suits_gemm(engine_, convolution.input.dtype()) &&
        gemm::convolve(convolution, Convolution::Part::output, &norm))
      return;
  }
  Backend::convolve_and_normalize(convolution, norm);
}

bool CpuBackend::has(Fused group) const {
  if (group == Fused::relu_bits) return false;
  return group != Fused::attention || engine_ == Engine::gemm;
}

// For a few queries, as in decoding, packing the keys and values would cost more than it saves.
bool CpuBackend::suits_attention(const AttentionSizes& sizes) const {
  return sizes.dtype != DType::f64 && sizes.queries >= 4 && sizes.key_width > 0 &&
         sizes.value_width > 0;
}

bool CpuBackend::attention(const Attention& attention) {
  if constexpr (has_gemm) {
    const bool widens = must_widen(attention);
    const Attention wide = widens ? in_f32(attention) : attention;
    gemm::attention(wide);
    if (widens) copy(wide.out, attention.out);
  }
  return has_gemm;
}

bool CpuBackend::attention_backward(const Attention& attention,
                                    const AttentionGradients& gradients) {
  if constexpr (has_gemm) {
    if (!must_widen(attention)) {
      gemm::attention_backward(attention, gradients);
      return true;
    }
    Attention wide = in_f32(attention);
    wide.out = widened(attention.out);
    const AttentionGradients g{for_f32(gradients.q), for_f32(gradients.k), for_f32(gradients.v),
                               widened(gradients.out)};
    gemm::attention_backward(wide, g);
    copy(g.q, gradients.q);
    copy(g.k, gradients.k);
    copy(g.v, gradients.v);
  }
  return has_gemm;
}

}  // namespace weft::cpu

weft::Backend* weft_backend(int /*device_index*/) { return new weft::cpu::CpuBackend; }
