// What workers and their coordinator say to each other. coordinator.h lists the kinds.
#pragma once

#include <weft/autograd/named_tensors.h>

#include <nlohmann/json.hpp>

#include "dist/elastic/membership.h"

namespace weft::dist {

using Json = nlohmann::json;

constexpr int protocol_version = 1;

struct Message {
  std::string kind;
  Json facts = Json::object();
  std::string body = {};

  std::string frame() const;
  /// The kind is empty if the frame is no message.
  static Message of(std::string frame);
};

/// Tensors as a message's body, and back on the CPU. Zeros take no room, nor does a repeat.
WEFT_API std::string pack(const NamedTensors& tensors);
NamedTensors unpack(std::string body);

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RoundRequest, rounds, step, samples, is_sound, is_last)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Roll, place, count)

}  // namespace weft::dist
