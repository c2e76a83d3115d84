// The emulated device itself: a check that cannot fail would be worth nothing.
#include <cublas_v2.h>
#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <csignal>

#include "tests/emulated/device_code.h"

namespace {

struct Fixture {
  Fixture() {
    for (cudaStream_t* made : {&stream, &other})
      cudaStreamCreateWithPriority(made, cudaStreamNonBlocking, 0);
    cudaMalloc(&memory, 64 * sizeof(float));
    cudaHostAlloc(&pinned, 64 * sizeof(float), cudaHostAllocDefault);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  }
  ~Fixture() { cudaEventDestroy(event); }

  cudaError_t launch(void (*kernel)(float*), float* argument, unsigned blocks = 1,
                     unsigned threads = 2) const {
    cudaLaunchConfig_t config{};
    config.gridDim = blocks;
    config.blockDim = threads;
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, argument);
  }

  float read(cudaStream_t on) const {
    cudaMemcpyAsync(pinned, memory, sizeof(float), cudaMemcpyDeviceToHost, on);
    cudaEventRecord(event, on);
    cudaEventSynchronize(event);
    return pinned[0];
  }

  cudaStream_t stream = nullptr;
  cudaStream_t other = nullptr;
  cudaEvent_t event = nullptr;
  float* memory = nullptr;
  float* pinned = nullptr;
};

bool ends_the_process(const std::function<void()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    for (const int number : {SIGSEGV, SIGABRT}) std::signal(number, SIG_DFL);
    action();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status != 0;
}

__global__ void write_one(float* out) { out[threadIdx.x] = 1; }

__global__ void diverge(float* /*unused*/) {
  if (threadIdx.x == 0) __syncthreads();
}

__global__ void sum_lanes(float* out) {
  auto total = static_cast<float>(threadIdx.x);
  for (int lanes = 1; lanes < 32; lanes *= 2) total += __shfl_xor_sync(0xFFFFFFFF, total, lanes);
  out[63 - threadIdx.x] = total;
}

__global__ void shuffle_alone(float* out) {
  if (threadIdx.x != 40) *out = __shfl_xor_sync(0xFFFFFFFF, 1.0F, 1);
}

}  // namespace

TEST_CASE_FIXTURE(Fixture, "a stream that does not wait for another sees none of its work") {
  REQUIRE(launch(write_one, memory) == cudaSuccess);
  CHECK(std::isnan(read(other)));
  cudaEventRecord(event, stream);
  cudaStreamWaitEvent(other, event, 0);
  CHECK(read(other) == 1);
}

TEST_CASE_FIXTURE(Fixture, "launches and copies refuse an empty grid and the host's memory") {
  std::array<float, 2> host{};
  CHECK(launch(write_one, memory, 0) != cudaSuccess);
  CHECK(launch(write_one, host.data()) != cudaSuccess);
  CHECK(cudaMemcpyAsync(memory, host.data(), 4, cudaMemcpyHostToDevice, stream) != cudaSuccess);
  CHECK(cudaMemcpyAsync(memory + 1, pinned, 256, cudaMemcpyHostToDevice, stream) != cudaSuccess);
  CHECK(cudaMemcpyAsync(memory, pinned, 4, cudaMemcpyHostToDevice, nullptr) != cudaSuccess);
}

TEST_CASE_FIXTURE(Fixture, "an overrun, a divergent barrier and a read by the host are faults") {
  const auto run = [&](void (*kernel)(float*), int offset) {
    return ends_the_process([&] {
      launch(kernel, memory + offset);
      read(stream);
      cudaFree(memory);
    });
  };
  CHECK_FALSE(run(write_one, 62));
  CHECK(run(write_one, 63));
  CHECK(run(diverge, 0));
  CHECK(ends_the_process([&] { *pinned = *memory; }));
}

TEST_CASE_FIXTURE(Fixture, "a shuffle stays within its warp, and needs all its lanes") {
  const auto run = [&](void (*kernel)(float*), unsigned threads) {
    launch(kernel, memory, 1, threads);
    return read(stream);
  };
  CHECK(run(sum_lanes, 64) == (32 + 63) * 16);
  CHECK(ends_the_process([&] { run(sum_lanes, 48); }));
  CHECK(ends_the_process([&] { run(shuffle_alone, 64); }));
}

TEST_CASE_FIXTURE(Fixture,
                  "a product refuses a bad leading dimension, and a misaligned or host pointer") {
  static cublasHandle_t handle = nullptr;  // like the backend's, it is never destroyed
  cublasCreate(&handle);
  cublasSetStream(handle, stream);
  const auto multiply = [&](const void* a, int leading) {
    const float one = 1;
    return cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 3, 2, 2, &one, a, CUDA_R_32F, leading,
                        memory + 16, CUDA_R_32F, 2, &one, memory + 32, CUDA_R_32F, 3,
                        CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  };
  CHECK(multiply(memory, 3) == CUBLAS_STATUS_SUCCESS);
  CHECK(multiply(memory, 2) != CUBLAS_STATUS_SUCCESS);
  CHECK(multiply(reinterpret_cast<char*>(memory) + 2, 3) != CUBLAS_STATUS_SUCCESS);
  CHECK(multiply(pinned, 3) != CUBLAS_STATUS_SUCCESS);
}
