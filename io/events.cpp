// The format is TFRecord: each record holds a length, its checksum, the data and its checksum. The
// data is TensorBoard's `Event` message, as a protocol buffer.
#include <fmt/format.h>
#include <weft/io/events.h>

#include <bit>
#include <chrono>
#include <random>

#include "io/files.h"

namespace weft::io {
namespace {

std::string bytes_of(auto number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// CRC-32C, masked as TFRecord requires: rotated, and with a constant added.
std::string masked_crc32c(std::string_view bytes) {
  std::uint32_t sum = ~0U;
  for (const unsigned char byte : bytes) {
    sum ^= byte;
    for (int bit = 0; bit < 8; ++bit) sum = sum >> 1 ^ (sum & 1) * 0x82F63B78;
  }
  return bytes_of(std::rotr(~sum, 15) + 0xA282EAD8);
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// A field is its number and its wire type, and then its value.
std::string field(int number, std::int64_t value) { return varint(number << 3) + varint(value); }
std::string field(int number, double value) { return varint(number << 3 | 1) + bytes_of(value); }
std::string field(int number, float value) { return varint(number << 3 | 5) + bytes_of(value); }
std::string field(int number, const std::string& value) {
  return varint(number << 3 | 2) + varint(value.size()) + value;
}

std::string record(const std::string& event) {
  const std::string length = bytes_of(std::uint64_t{event.size()});
  return length + masked_crc32c(length) + event + masked_crc32c(event);
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

enum EventField { wall_time = 1, step_number = 2, file_version = 3, summary = 5 };
enum ValueField { tag = 1, simple_value = 2 };

}  // namespace

EventFile::EventFile(const std::filesystem::path& folder) {
  std::error_code reported_below;
  std::filesystem::create_directories(folder, reported_below);
  const double now = unix_time();
  file_ = std::make_shared<OutputFile>(
      folder / fmt::format("events.out.tfevents.{:.6f}.weft.{:08x}", now, std::random_device()()));
  file_->write(record(field(wall_time, now) + field(file_version, "brain.Event:2")));
}

void EventFile::add(std::int64_t step, const std::map<std::string, double>& scalars,
                    std::optional<double> time) {
  std::string values;
  for (const auto& [name, value] : scalars)
    values += field(1, field(tag, name) + field(simple_value, static_cast<float>(value)));
  file_->write(record(field(wall_time, time.value_or(unix_time())) + field(step_number, step) +
                      field(summary, values)));
}

}  // namespace weft::io
