#pragma once

#include <vector>

namespace weft::dist {

/// While one lives, SIGTERM, SIGINT and SIGHUP only ask the process to stop, where they would have
/// ended it. A second Ctrl-C, a second or more after the first, still does.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  /// The signal that has come, or 0.
  int received() const;

 private:
  std::vector<int> caught_;
};

}  // namespace weft::dist
