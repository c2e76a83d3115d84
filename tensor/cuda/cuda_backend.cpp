// Finding and describing the GPUs, and their memory.
#include "tensor/cuda/cuda_backend.h"

#include <cstdlib>

#include "cuda_config.h"
#include "tensor/runtime/dynamic_library.h"

namespace weft::cuda {
namespace {

constexpr bool has_cudnn = WEFT_HAS_CUDNN;
constexpr bool has_nccl = WEFT_HAS_NCCL;

bool chooses_cudnn() {
  const char* text = std::getenv("WEFT_CUDA_ENGINE");
  const std::string_view asked = text == nullptr ? "" : text;
  if (has_cudnn && (asked.empty() || asked == "cudnn")) return true;
  if (asked.empty() || asked == "im2col") return false;
  fail<InputError>("WEFT_CUDA_ENGINE is '{}', but this build has only {}im2col", asked,
                   has_cudnn ? "cudnn, " : "");
}

/// "13.0", from the runtime's 13000.
std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

/// From `cudaDriverGetVersion` or `cudaRuntimeGetVersion`.
int version_from(cudaError_t (*get)(int*)) {
  int version = 0;
  check(get(&version), "asking for a version");
  return version;
}
int driver_version() { return version_from(cudaDriverGetVersion); }

/// Machine code serves later cards of its own generation. The newest one's PTX serves all later
/// cards, if the driver that must compile it is as new as the toolkit.
void check_architecture(int index) {
  constexpr std::array built{WEFT_CUDA_ARCHITECTURES};
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, index), "cudaGetDeviceProperties");
  const int own = 10 * card.major + card.minor;
  const auto serves = [&](int code) { return code <= own && code / 10 == card.major; };
  if (std::any_of(built.begin(), built.end(), serves)) return;
  const std::string mismatch =
      fmt::format("GPU {} ({}) is sm_{}, and weft was built with -Dgpu_architectures={}", index,
                  card.name, own, fmt::join(built, ","));
  if (own < built.back()) fail("{}; CUDA_VISIBLE_DEVICES can hide one card", mismatch);
  if (driver_version() >= CUDART_VERSION) return;
  fail("{}; add {} there, or update the driver from CUDA {} to {}, so that it can compile the PTX",
       mismatch, own, version_text(driver_version()), version_text(CUDART_VERSION));
}

int count_devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {  // also the status when there is no driver
    if (driver_version() == 0) fail("no NVIDIA driver is installed");
    fail("the NVIDIA driver is too old: it supports CUDA {}, and weft was built with {}",
         version_text(driver_version()), version_text(CUDART_VERSION));
  }
  if (status == cudaErrorNoDevice) fail("the NVIDIA driver finds no GPU");
  check(status, "cudaGetDeviceCount");
  for (int index = 0; index < count; ++index) check_architecture(index);
  return count;
}

}  // namespace

CudaBackend::CudaBackend(int index)
    : gpu_(index), uploads_(gpu_), downloads_(gpu_), uses_cudnn_(chooses_cudnn()) {}

std::string CudaBackend::describe() const {
  const cudaDeviceProp& card = gpu_.properties();
  std::string convolutions = "im2col";
  try {
    if constexpr (has_cudnn) {
      if (uses_cudnn_) convolutions = "cuDNN " + cudnn_version();
    }
  } catch (const Unavailable&) {
    // The first convolution says why.
  }
  return fmt::format(
      "{}, sm_{}{}, {:.0f} GiB; CUDA {} on a driver for {}, cuBLAS {}, {}; TF32 {}", card.name,
      card.major, card.minor, static_cast<double>(card.totalGlobalMem) / (1 << 30),
      version_text(version_from(cudaRuntimeGetVersion)), version_text(driver_version()),
      Blas::version(), convolutions, tf32() && card.major >= 8 ? "on" : "off");
}

void* CudaBackend::allocate(std::int64_t bytes) {
  void* block = gpu_.allocate(bytes);
  if (block == nullptr) uploads_.release_device_memory();  // for the allocator's second try
  return block;
}

void CudaBackend::release(void* block) try {
  gpu_.release(block);
} catch (const Error& error) {  // the caller may be a destructor, after the runtime has unloaded
  gpu_.add_failure(error.what());
}

Connection CudaBackend::connect(const ConnectOptions& options) {
  if constexpr (has_nccl) return connect_by_nccl(gpu_, options);
  return {nullptr, "weft was built without NCCL"};
}

}  // namespace weft::cuda

int weft_device_count() { return weft::cuda::count_devices(); }

weft::Backend* weft_backend(int device_index) { return new weft::cuda::CudaBackend(device_index); }
