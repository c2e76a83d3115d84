#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "datasets/formats/layouts.h"
#include "datasets/image/decoder.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

std::string ending_of(const std::string& path) {
  const std::size_t dot = path.find_last_of("./");
  return dot == std::string::npos || path[dot] == '/' ? "" : io::lowercase(path.substr(dot));
}

}  // namespace

std::optional<Role> role_named(std::string_view name) {
  static const std::map<std::string, Role> roles{{"train", Role::train},
                                                 {"training", Role::train},
                                                 {"test", Role::test},
                                                 {"testing", Role::test},
                                                 {"val", Role::validation},
                                                 {"valid", Role::validation},
                                                 {"dev", Role::validation},
                                                 {"validation", Role::validation},
                                                 {"eval", Role::validation},
                                                 {"publictest", Role::validation},
                                                 {"privatetest", Role::test},
                                                 {"unlabeled", Role::unlabelled},
                                                 {"unlabelled", Role::unlabelled}};
  const auto found = roles.find(io::lowercase(name));
  return found == roles.end() ? std::nullopt : std::optional(found->second);
}

void Listing::place(Role role, std::string_view class_name) {
  roles.push_back(role == Role::unlabelled ? Role::train : role);
  if (class_name.empty() || role == Role::unlabelled) return labels.push_back(-1);
  auto known = classes.find(class_name);
  if (known == classes.end()) known = classes.emplace(class_name, classes.size()).first;
  labels.push_back(known->second);
}

void LeftOut::add(const std::string& kind, const std::string& path) {
  constexpr std::size_t most_kinds = 24;
  auto& [count, first] =
      kinds_[kinds_.size() < most_kinds || kinds_.contains(kind) ? kind : "other file"];
  if (count++ == 0 || path < first) first = path;
}

bool LeftOut::has_image_ending(const std::string& path) {
  static const std::set<std::string> endings{".jpg", ".jpeg", ".jpe", ".jfif",
                                             ".jif", ".mpo",  ".png", ".apng"};
  return endings.contains(ending_of(path));
}

bool LeftOut::admits(const std::string& path) {
  if (has_image_ending(path)) return true;
  const std::string ending = ending_of(path);
  // What follows the dot in "scan 12.30.05" or "photo.jpg?size=large" says nothing either.
  const bool is_telling =
      ending.size() > 1 && ending.size() < 13 &&
      ending.find_first_not_of(".0123456789") != std::string::npos &&
      ending.find_first_not_of(".0123456789abcdefghijklmnopqrstuvwxyz") == std::string::npos;
  if (!is_telling) {
    const std::string start = io::first_bytes(path, 4);
    if (is_jpeg(start) || is_png(start)) return true;
  }
  add(is_telling ? ending + " file" : "other file", path);
  return false;
}

std::vector<std::string> LeftOut::notes() const {
  std::vector<std::string> parts;
  parts.reserve(kinds_.size());
  for (const auto& [kind, found] : kinds_) {
    parts.push_back(fmt::format("{} ({}{})", io::counted(found.first, kind),
                                found.first > 1 ? "such as " : "", io::excerpt(found.second)));
  }
  if (parts.empty()) return {};
  return {fmt::format("Left out {}.", fmt::join(parts, ", "))};
}

}  // namespace weft::datasets
