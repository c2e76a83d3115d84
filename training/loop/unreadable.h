#pragma once

#include <weft/datasets/images.h>
#include <weft/dist/group.h>
#include <weft/tensor/error.h>

#include <map>

namespace weft::training {

struct TooManyUnreadable : Error {
  using Error::Error;
};

/// Whether that cause lies with the storage, and not with the file.
bool has_vanished(const std::string& cause);

/// The images that a run could not read, whichever rank met them.
class UnreadableImages {
 public:
  void add(const datasets::Images& images, const std::vector<datasets::Unreadable>& found);
  bool has_news() const { return !news_.empty(); }
  /// A collective. Returns a warning for each that no rank knew of before.
  std::vector<std::string> share(const dist::Group& group);

  /// Throws an `InputError` if a disk or a folder seems to have gone, so that a run does not go on
  /// with what is left of its `count` images.
  void check_few_vanished(std::int64_t count) const;
  /// Throws `TooManyUnreadable` past the same limit, for a result that would lack `missing` images.
  void check_few(std::int64_t missing, std::int64_t count) const;

  /// Each one's name and cause.
  std::map<std::string, std::string> known;

 private:
  std::map<std::string, std::string> news_;
};

}  // namespace weft::training
