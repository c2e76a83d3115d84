#pragma once

#include <weft/datasets/images.h>
#include <weft/dist/group.h>

#include <map>

namespace weft::training {

/// The images that a run could not read, whichever rank met them.
class UnreadableImages {
 public:
  void add(const datasets::Images& images, const std::vector<datasets::Unreadable>& found);
  bool has_news() const { return !news_.empty(); }
  /// A collective. Returns a warning for each that no rank knew of before.
  std::vector<std::string> share(const dist::Group& group);

  /// Each one's name and cause.
  std::map<std::string, std::string> known;

 private:
  std::map<std::string, std::string> news_;
};

}  // namespace weft::training
