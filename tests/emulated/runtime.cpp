// Stand-ins for the calls that weft makes to the CUDA runtime.
//
// WEFT_EMULATED_DEVICES sets the number of devices, which is 4 by default; WEFT_EMULATED_DRIVER the
// driver's CUDA version, as in 12040, and WEFT_EMULATED_RUNTIME the runtime's; and
// WEFT_EMULATED_CAPABILITY the cards', as in 75.
#include <atomic>
#include <chrono>
#include <cstring>
#include <optional>
#include <utility>

#include "tests/emulated/machine.h"
#include "tests/emulated/memory.h"
#include "tests/emulated/streams.h"

using namespace weft::emulated;
using Clock = std::chrono::steady_clock;

struct CUevent_st {
  int device;
  Mark mark = {};
  std::optional<Clock::time_point> first_asked = {};
};

namespace {

std::atomic<bool> unloading = false;
thread_local int selected = 0;
thread_local cudaError_t last_error = cudaSuccess;

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::atoi(text);
}

int device_count() { return setting("WEFT_EMULATED_DEVICES", 4); }
int runtime_version() { return setting("WEFT_EMULATED_RUNTIME", CUDART_VERSION); }
int driver_version() { return setting("WEFT_EMULATED_DRIVER", CUDART_VERSION); }

/// The body returns nothing for success, or a status.
cudaError_t call(const char* name, const auto& body) {
  if (is_unloading()) return cudaErrorCudartUnloading;
  const cudaError_t status = answer(name, cudaErrorInvalidValue, [&] {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return cudaSuccess;
    } else {
      return body();
    }
  });
  if (status != cudaSuccess && status != cudaErrorNotReady) last_error = status;
  return status;
}

}  // namespace

bool weft::emulated::is_unloading() {
  [[maybe_unused]] static const int from_the_first_call = std::atexit([] { unloading = true; });
  return unloading;
}

bool weft::emulated::has_fault(const std::string& name) {
  const char* fault = std::getenv("WEFT_EMULATED_FAULT");
  return fault != nullptr && name == fault;
}

int weft::emulated::current_device() { return selected; }

// Errors and devices.

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory"
                                            : "the emulated device refused the call";
}

cudaError_t cudaDriverGetVersion(int* version) {
  return call(__func__, [&] { *version = driver_version(); });
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return call(__func__, [&] { *version = runtime_version(); });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call(__func__, [&] {
    // A driver serves every toolkit of its own major version.
    if (driver_version() / 1000 < runtime_version() / 1000) return cudaErrorInsufficientDriver;
    *count = device_count();
    return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  static const int count = device_count();
  if (device < 0 || device >= count) return last_error = cudaErrorInvalidDevice;
  selected = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return call(__func__, [&] {
    if (device < 0 || device >= device_count()) return cudaErrorInvalidDevice;
    const int capability = setting("WEFT_EMULATED_CAPABILITY", 90);
    *properties = {};
    std::strcpy(properties->name, "an emulated device, for tests");
    properties->major = capability / 10;
    properties->minor = capability % 10;
    properties->multiProcessorCount = 2;  // so that small tests already loop over the grid
    properties->totalGlobalMem = total_memory();
    properties->pciBusID = device;
    return cudaSuccess;
  });
}

// Memory.

cudaError_t cudaMalloc(void** block, size_t bytes) {
  return call(__func__, [&] {
    ++tally().allocations;
    *block = allocate_on_device(bytes);
    return *block == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return call(__func__, [&] {
    *free = free_memory();
    *total = total_memory();
  });
}

/// It does not wait, which the manual leaves open.
cudaError_t cudaFree(void* block) {
  return call(__func__, [&] {
    ++tally().allocations;
    if (block != nullptr) free_on_device(block);
  });
}

cudaError_t cudaHostAlloc(void** block, size_t bytes, unsigned flags) {
  return call(__func__, [&] {
    ++tally().allocations;
    *block = allocate_pinned(bytes, (flags & cudaHostAllocMapped) != 0);
  });
}

cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned flags) {
  return call(__func__, [&] {
    require(flags == 0, "the flags must be 0");
    require_pinned_memory(host, 1, /*is_mapped=*/true);
    *device = host;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call(__func__, [&] {
    const bool is_upload = kind == cudaMemcpyHostToDevice;
    const bool is_download = kind == cudaMemcpyDeviceToHost;
    require(is_upload || is_download || kind == cudaMemcpyDeviceToDevice,
            "only copies that name the device as one side are emulated");
    is_upload ? require_pinned_memory(from, bytes) : require_device_memory(from, bytes, 1);
    is_download ? require_pinned_memory(to, bytes) : require_device_memory(to, bytes, 1);
    require_stream(stream);
    if (is_download && is_dry()) std::memset(to, 0, bytes);
    const auto copy = [=] { std::memcpy(to, from, bytes); };
    if (is_upload) return enqueue_upload(stream, bytes, copy);
    if (!is_download || is_dry() || is_out_of_reach(to)) return enqueue(stream, copy);
    // The host may poll mapped memory without a wait, so this runs as early as it may.
    ++tally().launches;
    add_work(stream, {.begin = copy});
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return call(__func__, [&] {
    require_device_memory(to, bytes, 1);
    enqueue(stream, [=] { std::memset(to, value, bytes); });
  });
}

// Streams and events.

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return call(__func__, [&] {
    *least = 0;
    *greatest = -5;
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return call(__func__, [&] {
    require(flags == cudaStreamNonBlocking, "only non-blocking streams are emulated");
    *stream = create_stream();
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return call(__func__, [&] {
    require(flags == cudaEventWaitDefault, "other flags are for captures");
    require_stream(stream);
    add_work(stream, {.after = event->mark});
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call(__func__, [&] { wait_for(end_of(stream)); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return call(__func__, [&] {
    ++tally().events;
    *event = new CUevent_st{current_device()};
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return is_unloading() ? cudaErrorCudartUnloading : cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call(__func__, [&] {
    require_stream(stream);
    require(event->device == current_device(), "the event and the stream are on different devices");
    *event = {event->device, end_of(stream)};
  });
}

/// Polling gets there too, but slowly enough that it seldom hides a missing wait.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return call(__func__, [&] {
    if (!event->first_asked) event->first_asked = Clock::now();
    if (Clock::now() - *event->first_asked > std::chrono::milliseconds(500)) advance(event->mark);
    return is_reached(event->mark) ? cudaSuccess : cudaErrorNotReady;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call(__func__, [&] { wait_for(event->mark); });
}
