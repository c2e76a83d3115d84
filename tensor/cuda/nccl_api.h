// The functions of NCCL that weft calls, and its errors.
#pragma once

#include <nccl.h>

#include "tensor/cuda/vendor_library.h"

namespace weft::cuda {

struct NcclApi {
  VendorLibrary library{"libnccl.so.2"};

  WEFT_IMPORT(ncclGetVersion);
  WEFT_IMPORT(ncclGetErrorString);
  WEFT_IMPORT(ncclGetUniqueId);
  WEFT_IMPORT(ncclCommInitRankConfig);
  WEFT_IMPORT(ncclCommGetAsyncError);
  WEFT_IMPORT(ncclCommFinalize);
  WEFT_IMPORT(ncclCommAbort);
  WEFT_IMPORT(ncclGroupStart);
  WEFT_IMPORT(ncclGroupEnd);
  WEFT_IMPORT(ncclAllReduce);
  WEFT_IMPORT(ncclAllGather);
  WEFT_IMPORT(ncclReduceScatter);
  WEFT_IMPORT(ncclBroadcast);
  WEFT_IMPORT(ncclReduce);
  WEFT_IMPORT(ncclSend);
  WEFT_IMPORT(ncclRecv);
};

/// Throws `Unavailable` if NCCL cannot be loaded.
inline const NcclApi& nccl() {
  static const NcclApi api;
  return api;
}

inline void check(ncclResult_t result, const char* call) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  fail("NCCL: {} failed: {}; NCCL_DEBUG=WARN shows more", call, nccl().ncclGetErrorString(result));
}

}  // namespace weft::cuda
