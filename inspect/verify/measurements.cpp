#include "inspect/verify/measurements.h"

#include <algorithm>
#include <iomanip>

#include "io/files.h"
#include "tensor/fail.h"

namespace weft::inspect {
namespace {

namespace fs = std::filesystem;

/// Of all files in a run's folder. The program may use another build of weft than the command.
constexpr int format_version = 1;

fs::path file_of(const fs::path& folder, const char* kind, int rank) {
  return folder / fmt::format("{}-{}", kind, rank);
}

/// A stream reads neither infinity nor NaN.
double readable(double x) { return x < 1e300 ? x : 1e300; }

}  // namespace

void save_progress(const fs::path& folder, int rank, const Progress& progress) {
  io::write_atomically(file_of(folder, "progress", rank),
                       fmt::format("{} {} {:d} {:d} {} {:d}\n", format_version, progress.steps,
                                   progress.has_gradient, progress.shares_parameters,
                                   progress.unstepped, progress.is_stopped));
}

Progress load_progress(const fs::path& folder, int rank) {
  Progress progress;
  std::ifstream file(file_of(folder, "progress", rank));
  if (int version = 0; file >> version && version != format_version)
    fail("the program uses another version of weft than this command; verify it with that one's");
  file >> progress.steps >> progress.has_gradient >> progress.shares_parameters >>
      progress.unstepped >> progress.is_stopped;
  return progress;
}

void append_measurements(const fs::path& folder, int rank,
                         const std::vector<Measurement>& measurements) {
  const fs::path path = file_of(folder, "measurements", rank);
  std::ofstream file(path, std::ios::app);
  file.imbue(std::locale::classic());  // whatever the program has chosen
  for (const Measurement& m : measurements) {
    file << m.step << ' ' << m.optimizer << ' ' << static_cast<int>(m.quantity) << ' '
         << static_cast<int>(m.precision) << ' ' << std::quoted(m.key) << ' ' << std::quoted(m.name)
         << ' ' << readable(m.difference) << ' ' << readable(m.size) << ' ' << readable(m.total)
         << ' ' << m.elements << '\n';
  }
  if (!file.flush()) fail("cannot write {}; set TMPDIR to a folder with more room", path.string());
}

std::vector<Measurement> load_measurements(const fs::path& folder, int ranks) {
  std::vector<Measurement> all;
  for (int rank = 0; rank < ranks; ++rank) {
    std::ifstream file(file_of(folder, "measurements", rank));
    Measurement m;
    m.rank = rank;
    for (int quantity = 0, precision = 0; file >> m.step >> m.optimizer >> quantity >> precision >>
                                          std::quoted(m.key) >> std::quoted(m.name) >>
                                          m.difference >> m.size >> m.total >> m.elements;) {
      m.quantity = static_cast<Quantity>(quantity);
      m.precision = static_cast<Precision>(precision);
      all.push_back(m);
    }
    if (file.is_open() && !file.eof()) fail("cannot read the measurements of rank {}", rank);
  }
  std::ranges::stable_sort(all, {},
                           [](const Measurement& m) { return std::pair(m.step, m.quantity); });
  return all;
}

}  // namespace weft::inspect
