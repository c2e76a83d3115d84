#pragma once

#include <weft/datasets/images.h>
#include <weft/dist/group.h>
#include <weft/tensor/error.h>

#include <map>

namespace weft::training {

struct TooManyUnreadable : Error {
  using Error::Error;
};

/// A collective. Every rank's text, joined in rank order.
std::string all_gather_text(const std::string& own, const dist::Group& group);

/// The images that any rank of a run could not read.
class UnreadableImages {
 public:
  /// Starts from a checkpoint's list, without the images that had vanished, since they may be back.
  void restore(const std::map<std::string, std::string>& saved);
  void add(const datasets::Images& images, const std::vector<datasets::Unreadable>& found);
  bool has_unshared() const { return !unshared_.empty(); }
  /// A collective. Returns a warning for each image that is new to `known`.
  std::vector<std::string> share(const dist::Group& group);

  /// Throws an `InputError` if a disk or a folder seems to have vanished, so that a run does not
  /// continue on what is left of its `count` images.
  void check_few_vanished(std::int64_t count) const;
  /// Throws `TooManyUnreadable` past the same limit, for a result that would lack `missing` images.
  void check_few(std::int64_t missing, std::int64_t count) const;

  /// The cause for each image that has been shared, by its name.
  std::map<std::string, std::string> known;

 private:
  std::map<std::string, std::string> unshared_;
};

}  // namespace weft::training
