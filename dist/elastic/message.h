// The messages between workers and their coordinator. coordinator.h lists the kinds.
#pragma once

#include <weft/autograd/named_tensors.h>

#include <nlohmann/json.hpp>

#include "dist/elastic/membership.h"

namespace weft::dist {

using Json = nlohmann::json;

constexpr int protocol_version = 2;

struct Message {
  std::string kind;
  Json fields = Json::object();
  std::string body = {};

  std::string frame() const;
  /// The kind is empty if the frame is malformed.
  static Message of(std::string frame);
};

inline std::chrono::milliseconds worker_timeout_in(const Message& welcome) {
  return std::chrono::milliseconds(welcome.fields.at("worker_timeout").get<std::int64_t>());
}

/// Serializes tensors, and restores them on the CPU. Zeros and duplicates take no space.
WEFT_API std::string pack(const NamedTensors& tensors);
NamedTensors unpack(std::string body);

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RoundRequest, rounds, step, samples, is_valid, is_last)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JoinRequest, signature, rounds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, index, count)

}  // namespace weft::dist
