// The descriptors of the stand-in for cuDNN's graph API, and the engine that runs their graphs.
#pragma once

#include <cstring>
#include <map>
#include <vector>

#include "tests/emulated/cudnn_common.h"

namespace weft::emulated {

/// An attribute that is a descriptor is copied when it is set, as in cuDNN.
struct GraphNode {
  int kind = 0;
  bool is_finalized = false;
  std::map<int, std::vector<std::byte>> bytes = {};
  std::map<int, std::vector<GraphNode>> parts = {};

  bool has(int name) const { return bytes.contains(name) || parts.contains(name); }
  template <class T>
  std::vector<T> all(int name) const {
    require(bytes.contains(name), "a required attribute is not set");
    // NOLINTNEXTLINE(bugprone-sizeof-expression)
    std::vector<T> values(bytes.at(name).size() / sizeof(T));
    // NOLINTNEXTLINE(bugprone-sizeof-expression)
    std::memcpy(values.data(), bytes.at(name).data(), values.size() * sizeof(T));
    return values;
  }
  template <class T>
  T one(int name) const {
    return all<T>(name).at(0);
  }
  bool flag(int name) const { return has(name) && one<char>(name) != 0; }
  const GraphNode& part(int name) const {
    require(parts.contains(name), "a required descriptor is not set");
    return parts.at(name).at(0);
  }
};

/// Refuses an operation whose tensors do not fit it.
void check_operation(const GraphNode& operation);

/// Why no engine of attention takes the graph, or null if one does.
const char* why_unsupported(const GraphNode& graph);

/// Checks the pointers, which are by the tensors' unique ids, and returns the work. Each result is
/// multiplied by `error`.
std::function<void()> graph_work(const GraphNode& graph, const std::map<std::int64_t, void*>& bound,
                                 double error);

}  // namespace weft::emulated
