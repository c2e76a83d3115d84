#include "dist/elastic/message.h"

#include <utility>

#include "autograd/engine/tape.h"
#include "dist/transport/connection.h"

namespace weft::dist {

// The fields travel as CBOR, which unlike JSON keeps NaN, and names that are not UTF-8.
std::string Message::frame() const {
  std::string head;
  Json::to_cbor(Json::array({kind, fields}), head);
  return framed(head) + body;
}

Message Message::of(std::string frame) {
  const auto size = unpacked<std::uint64_t>(frame.substr(0, sizeof(std::uint64_t)));
  if (frame.size() < sizeof size || size > frame.size() - sizeof size) return {};
  Json head = Json::from_cbor(frame.substr(sizeof size, size), true, /*allow_exceptions=*/false);
  if (!head.is_array() || head.size() != 2 || !head[0].is_string()) return {};
  frame.erase(0, sizeof size + size);
  return {head[0], std::move(head[1]), std::move(frame)};
}

std::string pack(const NamedTensors& tensors) {
  Message all{"tensors", Json::array()};
  std::map<std::size_t, std::size_t> starts;  // in the body, by the bytes' hash
  for (const auto& [name, tensor] : tensors) {
    const Array array = array_of(tensor).to(Device::cpu()).contiguous();
    const std::string_view bytes(array.data<char>(), array.bytes());
    Json start;  // null for zeros
    if (bytes.find_first_not_of('\0') != std::string_view::npos) {
      std::size_t& offset =
          starts.emplace(std::hash<std::string_view>()(bytes), all.body.size()).first->second;
      if (!std::string_view(all.body).substr(offset).starts_with(bytes)) {
        offset = all.body.size();
        all.body += bytes;
      }
      start = offset;
    }
    all.fields.push_back(
        {name, array.dtype(), std::vector(array.shape().begin(), array.shape().end()), start});
  }
  return all.frame();
}

NamedTensors unpack(std::string body) {
  const Message all = Message::of(std::move(body));
  if (all.kind != "tensors") fail("a worker's state has arrived damaged");
  NamedTensors tensors;
  for (const Json& entry : all.fields) {
    const Array array = Array::full(entry.at(2).get<std::vector<std::int64_t>>(), 0,
                                    entry.at(1).get<DType>(), Device::cpu());
    if (const Json& start = entry.at(3); !start.is_null()) {
      if (start > all.body.size() ||
          std::cmp_less(all.body.copy(array.data<char>(), array.bytes(), start), array.bytes()))
        fail("a worker's state has arrived truncated");
    }
    tensors.add(entry.at(0), constant(array));
  }
  return tensors;
}

}  // namespace weft::dist
