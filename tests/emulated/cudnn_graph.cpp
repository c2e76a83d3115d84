// A stand-in for the descriptors of cuDNN's graph API. Its heuristic lists an engine that is not
// deterministic, and one that does not compile, before the one to take.
#include "tests/emulated/cudnn_graph.h"

#include "tests/emulated/products.h"

using namespace weft::emulated;

namespace {

// Headers before 9.8 lack the names of these.
constexpr int device_properties = 38;
constexpr int device_id = 2700;
constexpr int json_representation = 2702;

enum class Engine : std::uint8_t { atomic, broken, sound };

constexpr std::int64_t workspace_bytes = 4096;

struct Attribute {
  int owner;
  cudnnBackendAttributeType_t type;
  int kind = -1;  ///< of a descriptor, where only one will do
};

/// What can be set.
const std::map<int, Attribute>& attributes() {
  constexpr auto nested = CUDNN_TYPE_BACKEND_DESCRIPTOR;
  constexpr int tensor = CUDNN_BACKEND_TENSOR_DESCRIPTOR;
  constexpr int function = CUDNN_BACKEND_POINTWISE_DESCRIPTOR;
  constexpr int pointwise = CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR;
  constexpr int product = CUDNN_BACKEND_MATMUL_DESCRIPTOR;
  constexpr int matmul = CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;
  constexpr int reducer = CUDNN_BACKEND_REDUCTION_DESCRIPTOR;
  constexpr int reduction = CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR;
  constexpr int reshape = CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR;
  constexpr int graph = CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR;
  constexpr int heuristic = CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR;
  constexpr int plan = CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
  constexpr int pack = CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR;
  static const std::map<int, Attribute> table{
      {device_id, {device_properties, CUDNN_TYPE_INT32}},
      {CUDNN_ATTR_TENSOR_DATA_TYPE, {tensor, CUDNN_TYPE_DATA_TYPE}},
      {CUDNN_ATTR_TENSOR_DIMENSIONS, {tensor, CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_TENSOR_STRIDES, {tensor, CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_TENSOR_UNIQUE_ID, {tensor, CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {tensor, CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_TENSOR_IS_VIRTUAL, {tensor, CUDNN_TYPE_BOOLEAN}},
      {CUDNN_ATTR_TENSOR_IS_BY_VALUE, {tensor, CUDNN_TYPE_BOOLEAN}},
      {CUDNN_ATTR_POINTWISE_MODE, {function, CUDNN_TYPE_POINTWISE_MODE}},
      {CUDNN_ATTR_POINTWISE_MATH_PREC, {function, CUDNN_TYPE_DATA_TYPE}},
      {CUDNN_ATTR_POINTWISE_AXIS, {function, CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {pointwise, nested, function}},
      {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {pointwise, nested, tensor}},
      {CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {pointwise, nested, tensor}},
      {CUDNN_ATTR_OPERATION_POINTWISE_TDESC, {pointwise, nested, tensor}},
      {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {pointwise, nested, tensor}},
      {CUDNN_ATTR_MATMUL_COMP_TYPE, {product, CUDNN_TYPE_DATA_TYPE}},
      {CUDNN_ATTR_OPERATION_MATMUL_DESC, {matmul, nested, product}},
      {CUDNN_ATTR_OPERATION_MATMUL_ADESC, {matmul, nested, tensor}},
      {CUDNN_ATTR_OPERATION_MATMUL_BDESC, {matmul, nested, tensor}},
      {CUDNN_ATTR_OPERATION_MATMUL_CDESC, {matmul, nested, tensor}},
      {CUDNN_ATTR_REDUCTION_COMP_TYPE, {reducer, CUDNN_TYPE_DATA_TYPE}},
      {CUDNN_ATTR_REDUCTION_OPERATOR, {reducer, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE}},
      {CUDNN_ATTR_OPERATION_REDUCTION_DESC, {reduction, nested, reducer}},
      {CUDNN_ATTR_OPERATION_REDUCTION_XDESC, {reduction, nested, tensor}},
      {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, {reduction, nested, tensor}},
      {CUDNN_ATTR_OPERATION_RESHAPE_XDESC, {reshape, nested, tensor}},
      {CUDNN_ATTR_OPERATION_RESHAPE_YDESC, {reshape, nested, tensor}},
      {CUDNN_ATTR_OPERATIONGRAPH_OPS, {graph, nested}},
      {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, {graph, CUDNN_TYPE_HANDLE}},
      {CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {heuristic, nested, graph}},
      {CUDNN_ATTR_ENGINEHEUR_MODE, {heuristic, CUDNN_TYPE_HEUR_MODE}},
      {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {plan, nested, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR}},
      {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {pack, CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, {pack, CUDNN_TYPE_VOID_PTR}},
      {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, {pack, CUDNN_TYPE_VOID_PTR}}};
  return table;
}

std::size_t size_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return 1;
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ? 8
                                                                                              : 4;
}

GraphNode& opened(cudnnBackendDescriptor_t descriptor, int kind = -1) {
  require(descriptor != nullptr, "a descriptor must not be null");
  GraphNode& node = *static_cast<GraphNode*>(descriptor);
  require(kind < 0 || node.kind == kind, "a descriptor is of the wrong kind");
  return node;
}

const GraphNode& finalized(cudnnBackendDescriptor_t descriptor, int kind = -1) {
  require(opened(descriptor, kind).is_finalized, "a descriptor is not finalized");
  return opened(descriptor);
}

void check_tensor(const GraphNode& tensor) {
  const auto sizes = tensor.all<Index>(CUDNN_ATTR_TENSOR_DIMENSIONS);
  const auto strides = tensor.all<Index>(CUDNN_ATTR_TENSOR_STRIDES);
  require(sizes.size() == 4 && strides.size() == 4, "only tensors of 4 dimensions are emulated");
  require(std::ranges::min(sizes) > 0 && std::ranges::min(strides) > 0,
          "sizes and strides must be positive");
  require(tensor.has(CUDNN_ATTR_TENSOR_UNIQUE_ID) && tensor.has(CUDNN_ATTR_TENSOR_DATA_TYPE) &&
              tensor.has(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
          "a tensor needs an id, a type and an alignment");
  require(!tensor.flag(CUDNN_ATTR_TENSOR_IS_BY_VALUE) ||
              (!tensor.flag(CUDNN_ATTR_TENSOR_IS_VIRTUAL) && std::ranges::max(sizes) == 1),
          "only a scalar that is not virtual can be passed by value");
}

const GraphNode& engine_of(const GraphNode& plan) {
  return plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).part(CUDNN_ATTR_ENGINECFG_ENGINE);
}

cudnnStatus_t check_finished(const GraphNode& node) {
  switch (node.kind) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR: check_tensor(node); break;
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR: check_operation(node); break;
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      require_current(node.one<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
      break;
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      require(node.one<int>(CUDNN_ATTR_ENGINEHEUR_MODE) == CUDNN_HEUR_MODE_A,
              "only the heuristic A is emulated");
      if (const char* reason = why_unsupported(node.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)))
        return unsupported(reason);
      break;
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      if (has_fault("cuDNN lacks its engines"))
        return CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
      if (engine_of(node).one<Engine>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == Engine::broken)
        return unsupported("the engine does not compile");
      if (!has_room_for_library()) return CUDNN_STATUS_INTERNAL_ERROR;
      break;
    default: break;
  }
  return CUDNN_STATUS_SUCCESS;
}

std::vector<GraphNode> configurations_for(const GraphNode& graph) {
  std::vector<GraphNode> all;
  for (const Engine which : {Engine::atomic, Engine::broken, Engine::sound}) {
    const GraphNode engine{CUDNN_BACKEND_ENGINE_DESCRIPTOR,
                           true,
                           {{CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {static_cast<std::byte>(which)}}},
                           {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {graph}}}};
    all.push_back(
        {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, true, {}, {{CUDNN_ATTR_ENGINECFG_ENGINE, {engine}}}});
  }
  return all;
}

/// Where `cudnnBackendGetAttribute` puts its answer.
struct Reply {
  cudnnBackendAttributeType_t type;
  std::int64_t requested;
  std::int64_t* count;
  void* elements;

  template <class T>
  void operator()(cudnnBackendAttributeType_t own_type, const std::vector<T>& values) const {
    require(type == own_type, "the attribute has another type");
    require(elements != nullptr || requested == 0, "elements are requested without a buffer");
    if (count != nullptr) *count = std::ssize(values);
    for (Index i = 0; i < std::min(requested, std::ssize(values)); ++i) {
      if constexpr (std::is_same_v<T, GraphNode>) {
        opened(static_cast<cudnnBackendDescriptor_t*>(elements)[i], values[i].kind) = values[i];
      } else {
        static_cast<T*>(elements)[i] = values[i];
      }
    }
  }
};

}  // namespace

extern "C" {

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  return dnn_call(__func__, [&] { *descriptor = new GraphNode{type}; });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return dnn_call(__func__, [&] { delete static_cast<GraphNode*>(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  return dnn_call(__func__, [&] {
    require(attributes().contains(name), "the attribute is not emulated");
    const Attribute& attribute = attributes().at(name);
    GraphNode& node = opened(descriptor, attribute.owner);
    require(!node.is_finalized, "the descriptor is finalized");
    require(type == attribute.type && count > 0, "the attribute has another type or count");
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      const auto* first = static_cast<const std::byte*>(elements);
      return node.bytes[name].assign(first, first + count * size_of(type));
    }
    node.parts[name].clear();
    for (Index i = 0; i < count; ++i) {
      node.parts[name].push_back(
          finalized(static_cast<const cudnnBackendDescriptor_t*>(elements)[i], attribute.kind));
    }
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return dnn_call(__func__, [&] {
    GraphNode& node = opened(descriptor);
    require(!node.is_finalized, "the descriptor is finalized");
    const cudnnStatus_t status = check_finished(node);
    node.is_finalized = status == CUDNN_STATUS_SUCCESS;
    return status;
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t requested,
                                       int64_t* count, void* elements) {
  return dnn_call(__func__, [&] {
    const Reply reply{type, requested, count, elements};
    if (name == json_representation) {
      const int device = finalized(descriptor, device_properties).one<std::int32_t>(device_id);
      const std::string json = R"({"emulated_device":)" + std::to_string(device) + "}";
      reply(CUDNN_TYPE_CHAR, std::vector(json.begin(), json.end()));
    } else if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
      reply(CUDNN_TYPE_BACKEND_DESCRIPTOR,
            configurations_for(finalized(descriptor, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                   .part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)));
    } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
      reply(CUDNN_TYPE_BACKEND_DESCRIPTOR,
            finalized(descriptor, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).parts.at(name));
    } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
      std::vector notes{CUDNN_NUMERICAL_NOTE_TENSOR_CORE};
      const GraphNode& engine = finalized(descriptor, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
      if (engine.one<Engine>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == Engine::atomic)
        notes.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
      reply(CUDNN_TYPE_NUMERICAL_NOTE, notes);
    } else {
      require(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, "the attribute is not emulated");
      finalized(descriptor, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      reply(CUDNN_TYPE_INT64, std::vector{workspace_bytes});
    }
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t variant_pack) {
  return dnn_call(__func__, [&] {
    require_current(handle);
    const GraphNode& engine = engine_of(finalized(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR));
    const GraphNode& pack = finalized(variant_pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    const auto ids = pack.all<Index>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto pointers = pack.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    std::map<Index, void*> bound;
    for (std::size_t i = 0; i < std::min(ids.size(), pointers.size()); ++i)
      bound[ids[i]] = pointers[i];
    require(bound.size() == ids.size() && ids.size() == pointers.size(),
            "each id must come once, with one pointer");
    const Workspace workspace{pack.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE), workspace_bytes};
    workspace.check(16);
    if (has_fault("cuDNN fails")) return CUDNN_STATUS_INTERNAL_ERROR;

    const GraphNode& graph = engine.part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
    const bool is_backward = ids.size() > 8;
    double error =
        has_fault(is_backward ? "wrong attention backward" : "wrong attention forward") ? 1.1 : 1;
    static int runs = 0;
    if (engine.one<Engine>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == Engine::atomic)
      error += 1e-4 * (++runs % 7);
    enqueue(handle->stream, [workspace, work = graph_work(graph, bound, error)] {
      workspace.scribble();
      work();
    });
    return CUDNN_STATUS_SUCCESS;
  });
}

}  // extern "C"
