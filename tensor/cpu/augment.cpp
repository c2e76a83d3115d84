#include <vector>

#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/indexing.h"
#include "tensor/cpu/lanes.h"

namespace weft::cpu {
namespace {

/// Draws one channel of a view. The source is read once; the rest happens in the cache.
class Painter {
 public:
  Painter(int width, int height) : columns_(width), line_(width), plane_(Index{width} * height) {}

  void paint(const formulas::ImageView view, const std::uint8_t* image, float mean, float scale,
             float* out, Index step) {
    const Index width = view.width;
    for (int x = 0; x < width; ++x) columns_[x] = view.column(x);
    for (int y = 0; y < view.height; ++y) {
      const formulas::Neighbours rows = view.row(y);
      const std::uint8_t* upper = image + rows.first * width;
      const std::uint8_t* lower = image + rows.second * width;
      float* line = line_.data();
#pragma omp simd
      for (int x = 0; x < width; ++x) line[x] = rows.blend(upper[x], lower[x]);
      for (int x = 0; x < width; ++x) {
        const formulas::Neighbours& pair = columns_[x];
        plane_[y * width + x] = pair.blend(line[pair.first], line[pair.second]);
      }
    }
    const auto tone = [&](const Lanes<float>& levels) { return view.tone(levels); };
    map_lanes(tone, plane_.data(), 1, plane_.data(), std::ssize(plane_));
    for (int y = 0; y < view.height; ++y) {
      const float* toned = &plane_[y * width];
      float* to = out + y * width * step;
      for (int x = 0; x < view.width; ++x) to[x * step] = view.finish(toned[x], x, y, mean, scale);
    }
  }

 private:
  std::vector<formulas::Neighbours> columns_;
  std::vector<float> line_;
  std::vector<float> plane_;
};

}  // namespace

void CpuBackend::augment(const formulas::ViewRecipe& recipe, RandomKey key, const Array& images,
                         const Array& samples, const Array& statistics, const Array& out) {
  check_indices("augment", samples.reshape({1, samples.size(), 1}), images.shape()[0]);
  if (out.size() == 0) return;
  const Index channels = images.shape()[1];
  const auto height = static_cast<int>(images.shape()[2]);
  const auto width = static_cast<int>(images.shape()[3]);
  const Index pixels = Index{height} * width;
  parallel_ranges(out.shape()[0], 8 * channels * pixels, [&](Index begin, Index end) {
    Painter painter(width, height);
    for (Index row = begin; row < end; ++row) {
      const Index sample = samples.data<Index>()[row % samples.size()];
      const formulas::ImageView view(recipe, key[sample][row / samples.size()], width, height);
      for (Index c = 0; c < channels; ++c) {
        painter.paint(view, images.data<std::uint8_t>() + (sample * channels + c) * pixels,
                      statistics.data<float>()[c], 1 / statistics.data<float>()[channels + c],
                      out.data<float>() + row * channels * pixels + c, channels);
      }
    }
  });
}

}  // namespace weft::cpu
