// A stand-in for cuBLAS: general matrix products, alone and in strided batches.
#include <cublas_v2.h>

#include "tests/emulated/machine.h"
#include "tests/emulated/products.h"

using namespace weft::emulated;

struct cublasContext {
  int device;
  cudaStream_t stream = nullptr;
  Workspace workspace = {};
};

namespace {

/// Matrices may interleave, as attention's heads do, so it is not enough to compare their extents.
bool overlaps_itself(const Layout& c, Index batch) {
  for (Index apart = 1; apart < batch; ++apart) {
    const Index row = apart * c.stride % c.leading;
    const Index column = apart * c.stride / c.leading;
    if (row < c.rows && column < c.columns) return true;
    if (row + c.rows > c.leading && column + 1 < c.columns) return true;
  }
  return false;
}

}  // namespace

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return answer(__func__, CUBLAS_STATUS_INVALID_VALUE, [&] {
    if (!has_room_for_library()) return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = new_handle<cublasContext>();
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return blas_call(__func__, [&] {
    require_current(handle);
    handle->stream = stream;
    handle->workspace = {};
  });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return blas_call(__func__, [&] {
    require_current(handle);
    require(mode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION,
            "only sums in the compute type are emulated");
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* data, size_t bytes) {
  return blas_call(__func__, [&] {
    require_current(handle);
    const Workspace workspace{data, bytes};
    workspace.check(256);
    handle->workspace = workspace;
  });
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
  switch (type) {
    case MAJOR_VERSION: *value = CUBLAS_VER_MAJOR; return CUBLAS_STATUS_SUCCESS;
    case MINOR_VERSION: *value = CUBLAS_VER_MINOR; return CUBLAS_STATUS_SUCCESS;
    case PATCH_LEVEL: *value = CUBLAS_VER_PATCH; return CUBLAS_STATUS_SUCCESS;
    default: return CUBLAS_STATUS_INVALID_VALUE;
  }
}

const char* cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_INVALID_VALUE: return "invalid value";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "not supported";
    default: return "a status that is not emulated";
  }
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, long long a_stride, const void* b,
                                          cudaDataType b_type, int ldb, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batch,
                                          cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return blas_call("a cuBLAS product", [&] {
    require_current(handle);
    require(algorithm == CUBLAS_GEMM_DEFAULT, "only the default algorithm is emulated");
    require(m >= 0 && n >= 0 && k >= 0 && batch >= 0, "sizes must not be negative");
    // The manual's table has bf16 factors with a result in bf16 or in f32.
    const bool widens = a_type == CUDA_R_16BF && c_type == CUDA_R_32F;
    const Numbers numbers = blas_numbers(compute, {a_type, b_type, widens ? a_type : c_type});
    const Numbers results = widens ? Numbers{} : numbers;
    const Layout a_layout{m, k, lda, transposes(a_operation), a_stride};
    const Layout b_layout{k, n, ldb, transposes(b_operation), b_stride};
    const Layout c_layout{m, n, ldc, false, c_stride};
    for (const Layout& layout : {a_layout, b_layout, c_layout}) {
      layout.check_leading();
      // Programs do broadcast an input with a stride of zero, but the manual rules it out.
      require(batch <= 1 || layout.stride > 0, "a batch stride must be positive");
    }
    if (m == 0 || n == 0 || batch == 0) return;
    require(!overlaps_itself(c_layout, batch), "the results of a batch must not overlap");
    require(c != a && c != b, "the result must not be one of the factors");
    a_layout.check_memory(a, numbers, batch, numbers.bytes());
    b_layout.check_memory(b, numbers, batch, numbers.bytes());
    c_layout.check_memory(c, results, batch, results.bytes());
    handle->workspace.check(256);  // It may have been freed since it was set.
    enqueue(handle->stream,
            Gemm{numbers, numbers.scalar(alpha) * (has_fault("cuBLAS is inexact") ? 1.001 : 1),
                 numbers.scalar(beta), a_layout, b_layout, c_layout, c_layout, a, b, c, c,
                 handle->workspace, batch, nullptr, results});
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, a_type,
                                    lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute,
                                    algorithm);
}

}  // extern "C"
