// Of cuDNN's graph API, a stand-in for the descriptor of a device's properties.
#include <cudnn.h>

#include "tests/emulated/machine.h"

using namespace weft::emulated;

namespace {

// Headers before 9.8 lack the names of these.
constexpr int device_properties = 38;
constexpr int device_id = 2700;
constexpr int json_representation = 2702;

struct DeviceProperties {
  int device = 0;
  std::string json;  ///< once it is finalized
};

DeviceProperties& opened(cudnnBackendDescriptor_t descriptor) {
  require(descriptor != nullptr, "a descriptor must not be null");
  return *static_cast<DeviceProperties*>(descriptor);
}

cudnnStatus_t graph_call(const char* call, const auto& body) {
  return answer(call, CUDNN_STATUS_BAD_PARAM, [&] {
    body();
    return CUDNN_STATUS_SUCCESS;
  });
}

}  // namespace

extern "C" {

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  return graph_call(__func__, [&] {
    require(type == device_properties, "no other descriptor is emulated");
    *descriptor = new DeviceProperties;
  });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return graph_call(__func__, [&] { delete static_cast<DeviceProperties*>(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  return graph_call(__func__, [&] {
    DeviceProperties& properties = opened(descriptor);
    require(properties.json.empty(), "the descriptor is finalized");
    require(name == device_id && type == CUDNN_TYPE_INT32 && count == 1,
            "only the device's number can be set, as one INT32");
    properties.device = *static_cast<const std::int32_t*>(elements);
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return graph_call(__func__, [&] {
    DeviceProperties& properties = opened(descriptor);
    properties.json = R"({"emulated_device":)" + std::to_string(properties.device) + "}";
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t requested,
                                       int64_t* count, void* elements) {
  return graph_call(__func__, [&] {
    const std::string& json = opened(descriptor).json;
    require(!json.empty(), "the descriptor is not finalized");
    require(name == json_representation && type == CUDNN_TYPE_CHAR,
            "only the JSON text can be read, as CHAR");
    require(elements == nullptr || requested >= std::ssize(json), "the buffer is too small");
    if (elements != nullptr) json.copy(static_cast<char*>(elements), json.size());
    *count = std::ssize(json);
  });
}

}  // extern "C"
