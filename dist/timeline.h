#pragma once

#include <weft/dist/group.h>

#include <filesystem>

namespace weft::dist {

/// For `Timeline`.
struct TimelineOptions {
  /// Times are the host's, so on a GPU they show when work was queued. This waits for the GPU after
  /// each op, so that they show how long it ran.
  bool wait_for_gpu = false;
};

/// The profiler: what each rank computes, allocates, sends and waits for, from now until `save`.
/// Constructing one is a collective.
class WEFT_API Timeline {
 public:
  explicit Timeline(Group group = {}, Source where = Source::current());
  Timeline(Group group, TimelineOptions options, Source where = Source::current());
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline();

  /// This rank's time and memory so far, by op, the slowest first.
  std::string table() const;

  /// A collective. Rank 0 writes a Chrome trace, which Perfetto and chrome://tracing open.
  void save(const std::filesystem::path& path, Source where = Source::current());

 private:
  Group group_;
  std::chrono::steady_clock::time_point start_;
  std::optional<std::string> saved_table_;
};

}  // namespace weft::dist
