// What the stand-ins for cuDNN's legacy API and its graph API share.
#pragma once

#include <cudnn.h>

#include "tests/emulated/machine.h"

struct cudnnContext {
  int device;
  cudaStream_t stream = nullptr;
};

namespace weft::emulated {

inline thread_local std::string last_error;

/// `answer`, which also keeps the reason for a refusal. A body with no status to return succeeds.
cudnnStatus_t dnn_call(const char* call, const auto& body) {
  return answer(call, CUDNN_STATUS_BAD_PARAM, [&] {
    try {
      if constexpr (std::is_void_v<decltype(body())>)
        return body(), CUDNN_STATUS_SUCCESS;
      else
        return body();
    } catch (const Refusal& refusal) {
      last_error = refusal.what();
      throw;
    }
  });
}

inline cudnnStatus_t unsupported(const char* reason) {
  last_error = reason;
  return CUDNN_STATUS_NOT_SUPPORTED;
}

}  // namespace weft::emulated
