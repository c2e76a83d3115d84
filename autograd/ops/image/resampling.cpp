// Pooling and resizing. Each works on one axis and then on the other, and along one axis each
// output pixel is a weighted sum, or the maximum, of a window of input pixels.

#include "autograd/ops/rules.h"
#include "tensor/backend.h"

namespace weft {
namespace {

/// For any size along one axis, and for the taps of all its windows together.
constexpr Index most = 1 << 24;

/// A sparse matrix, with a row for each output pixel and a column for each of `size` input pixels.
class Taps {
 public:
  explicit Taps(Index size) : size_(size) {}

  void add(Index index, double weight) {
    if (weight == 0) return;  // or an infinite pixel would turn its neighbours into NaN
    if (std::ssize(indices_) == most)
      fail("pooling and resizing: the windows along one axis may hold {} pixels in all", most);
    indices_.push_back(index);
    weights_.push_back(weight);
  }
  void end_window() { starts_.push_back(std::ssize(indices_)); }
  bool shrinks() const { return std::ssize(starts_) <= size_; }
  /// Whether each pixel is its own window.
  bool is_identity() const {
    bool all = std::ssize(indices_) == size_ && std::ssize(starts_) == size_ + 1;
    for (Index i = 0; all && i < size_; ++i)
      all = starts_[i] == i && indices_[i] == i && weights_[i] == 1;
    return all;
  }
  std::string summary() const {
    return fmt::format("windows={}, taps={}", starts_.size() - 1, indices_.size());
  }

  Taps transposed() const {
    std::vector<std::vector<std::pair<Index, double>>> columns(size_);
    for (Index window = 0; window + 1 < std::ssize(starts_); ++window) {
      for (Index tap = starts_[window]; tap < starts_[window + 1]; ++tap)
        columns[indices_[tap]].emplace_back(window, weights_[tap]);
    }
    Taps result(std::ssize(starts_) - 1);
    for (const auto& column : columns) {
      for (const auto& [window, weight] : column) result.add(window, weight);
      result.end_window();
    }
    return result;
  }

  Windows on(Device device) const {
    const auto upload = [&]<class T>(const std::vector<T>& values) {
      return Array::from_host(values.data(), {values.size()}, dtype_of<T>, device);
    };
    return {upload(starts_), upload(indices_), upload(weights_)};
  }

 private:
  Index size_;
  std::vector<Index> starts_{0};
  std::vector<Index> indices_;
  std::vector<double> weights_;
};

// Rule of avg_pool2d, adaptive_avg_pool2d, resize: y = T·x, dx = Tᵀ·g
struct WindowSums {
  const char* op;
  int dim;
  Taps taps;
  Traits traits() const { return {op}; }
  std::string attributes() const { return fmt::format("dim={}, {}", dim, taps.summary()); }
  Array forward(Arrays in) const { return window_sums(taps.on(in[0].device()), in[0], dim); }
  Tensor backward(const Pullback& p) const {
    return apply(WindowSums{op, dim, taps.transposed()}, p.gradient());
  }
  static Tensor jvp(const Pushforward& p) { return p.linear(); }
  Tensor split(const Split& s) const { return s.outside(dim); }
};

struct WindowArgmax {
  int dim;
  Taps taps;
  Traits traits() const { return {.name = "window_argmax", .derivative = Derivative::none}; }
  std::string attributes() const { return fmt::format("dim={}, {}", dim, taps.summary()); }
  Array forward(Arrays in) const { return window_argmax(taps.on(in[0].device()), in[0], dim); }
  Tensor split(const Split& s) const { return s.outside(dim); }
};

Tensor weighted(const char* op, const Operand& x, int dim, const Taps& taps) {
  return apply(WindowSums{op, dim, taps}, x);
}

Tensor largest(const char* op, const Operand& x, int dim, const Taps& taps) {
  // A gather's result is row-major, so it keeps the layout of x only if it sees x in memory order.
  // That order may differ between the ranks' parts.
  if (is_global(x) && layout_of(x).dim != dim)
    return on_part(x, [&](const Operand& own) { return largest(op, own, dim, taps); });
  const Dims order = is_global(x) ? row_major(x.ndim()) : array_of(x).memory_order();
  const Tensor indices = permute(apply(WindowArgmax{dim, taps}, x), order);
  const Tensor picked = gather_as(op, {permute(x, order), x.where()}, inverse(order)[dim], indices);
  return permute({picked, x.where()}, inverse(order));
}

using Resampler = decltype(&weighted);
using AxisOf = std::int64_t Size2d::*;

/// `taps_for(the axis's size, the axis)` gives its windows.
Tensor resample(const char* op, Resampler resampler, const Operand& x, const auto& taps_for) {
  if (resampler == weighted) check_floating(op, meta_of(x));
  if (x.dtype() == DType::boolean) fail("{}: needs numbers, got bool; convert it with to()", op);
  if (x.ndim() < 2 || std::min(x.shape()[-2], x.shape()[-1]) == 0 ||
      std::max(x.shape()[-2], x.shape()[-1]) > most)
    fail("{}: needs images that are not empty, with sides of at most {}, got shape {}", op, most,
         x.shape());
  const Taps rows = taps_for(x.shape()[-2], &Size2d::height);
  const Taps columns = taps_for(x.shape()[-1], &Size2d::width);
  if (rows.is_identity()) return resampler(op, x, x.ndim() - 1, columns);
  if (columns.is_identity()) return resampler(op, x, x.ndim() - 2, rows);
  // In a row-major image the width is the slower axis, so it gets the fewer rows. But the first of
  // equal maxima is found along the width first.
  if (resampler == weighted && rows.shrinks() && meta_of(x).strides()[-1] == 1)
    return weighted(op, {weighted(op, x, x.ndim() - 2, rows), x.where()}, x.ndim() - 1, columns);
  return resampler(op, {resampler(op, x, x.ndim() - 1, columns), x.where()}, x.ndim() - 2, rows);
}

void check_size(const char* op, const char* name, Size2d size, Index least = 1) {
  if (std::min(size.height, size.width) < least || std::max(size.height, size.width) > most) {
    fail("{}: the {} must be from {} to {}, got {} by {}", op, name, least, most, size.height,
         size.width);
  }
}

Index stride_along(AxisOf axis, Size2d kernels, PoolOptions options) {
  return options.stride.*axis == 0 ? kernels.*axis : options.stride.*axis;
}

Index count_windows(const char* op, const Shape& shape, AxisOf axis, Size2d kernels,
                    PoolOptions options) {
  check_size(op, "kernel", kernels);
  check_size(op, "stride", options.stride, 0);
  check_size(op, "padding", options.padding, 0);
  const Index size = shape[axis == &Size2d::height ? -2 : -1];
  const Index kernel = kernels.*axis;
  const Index stride = stride_along(axis, kernels, options);
  const Index padding = options.padding.*axis;
  // A window may overhang only in ceil_mode, by less than a stride, and must then start in the
  // image.
  const Index last =
      std::min(size + padding - kernel + (options.ceil_mode ? stride - 1 : 0), size - 1);
  if (2 * padding > kernel || last < -padding) {
    fail(
        "{}: the kernel must fit in the padded image, and be at least twice the padding; got "
        "kernel {} and padding {} for shape {}",
        op, kernel, padding, shape);
  }
  return (last + padding) / stride + 1;
}

Tensor pool(const char* op, Resampler resampler, const Operand& x, Size2d kernels,
            PoolOptions options) {
  return resample(op, resampler, x, [&](Index size, AxisOf axis) {
    const Index windows = count_windows(op, x.shape(), axis, kernels, options);
    const Index kernel = kernels.*axis;
    const Index stride = stride_along(axis, kernels, options);
    const Index padding = options.padding.*axis;
    Taps taps(size);
    for (Index start = -padding; start + padding < windows * stride; start += stride) {
      const Index begin = std::max<Index>(start, 0);
      const Index end = std::min(start + kernel, size);
      const Index count = options.count_include_pad
                              ? std::min(start + kernel, size + padding) - start
                              : end - begin;
      for (Index index = begin; index < end; ++index)
        taps.add(index, 1 / static_cast<double>(count));
      taps.end_window();
    }
    return taps;
  });
}

/// Long rows are pooled where they lie, with each plane as an image of one channel. That saves
/// transposing them.
bool suits_planes(const Array& x, const Shape& pooled) {
  return x.is_laid_out({0, 1, 2, 3}) && pooled[3] >= 16;
}

Array empty_images(const Shape& shape, bool by_planes, DType dtype, Device device) {
  return by_planes ? Array::empty(shape, dtype, device)
                   : Array::empty(shape, channels_last(4), dtype, device);
}

Array for_kernel(const Array& x, bool by_planes) {
  if (!by_planes) return x.laid_out(channels_last(4));
  const Shape& shape = x.shape();
  return x.contiguous().reshape({shape[0] * shape[1], 1, shape[2], shape[3]});
}

// On channels-last images, in one pass.
// Rule of max_pool2d: the first largest of each window gets g
struct MaxPool {
  Size2d kernel;
  PoolOptions options;
  Traits traits() const {
    return {.name = "max_pool2d", .save = Save::inputs, .kernel = Fused::max_pool};
  }
  std::string attributes() const {
    const auto pair = [](Size2d size) { return Shape{size.height, size.width}; };
    return fmt::format("kernel={}, stride={}, padding={}, ceil_mode={}", pair(kernel),
                       pair(pooling().stride), pair(options.padding), options.ceil_mode);
  }
  Pooling pooling() const {
    return {kernel,
            {stride_along(&Size2d::height, kernel, options),
             stride_along(&Size2d::width, kernel, options)},
            options.padding};
  }
  Array forward(Arrays in) const {
    const Shape& from = in[0].shape();
    const Shape shape{from[0], from[1],
                      count_windows("max_pool2d", from, &Size2d::height, kernel, options),
                      count_windows("max_pool2d", from, &Size2d::width, kernel, options)};
    const Device device = in[0].device();
    const bool by_planes = suits_planes(in[0], shape);
    const auto empty = [&](DType dtype) { return empty_images(shape, by_planes, dtype, device); };
    Array y = empty(in[0].dtype());
    const Array taps = in.auxiliary != nullptr ? empty(DType::u8) : Array();
    if (y.size() > 0) {
      backend(device).max_pool(pooling(), for_kernel(in[0], by_planes), for_kernel(y, by_planes),
                               taps.defined() ? for_kernel(taps, by_planes) : taps);
    }
    if (in.auxiliary != nullptr) *in.auxiliary = taps;
    return y;
  }
  Tensor fused_backward(const Pullback& p) const {
    const Array g = array_of(p.gradient());
    const bool by_planes = suits_planes(p.auxiliary(), g.shape());
    const Array dx = empty_images(p.shape(0), by_planes, g.dtype(), g.device());
    if (g.size() > 0) {
      backend(g.device())
          .max_pool_backward(pooling(), for_kernel(g, by_planes),
                             for_kernel(p.auxiliary(), by_planes), for_kernel(dx, by_planes));
    }
    return constant(dx);
  }
  Tensor split(const Split& s) const { return s.dim() < 2 ? s.elementwise() : Tensor(); }
  Tensor twin(Inputs in) const { return pool("max_pool2d", largest, in[0], kernel, options); }
};

Tensor adaptive_pool(const char* op, Resampler resampler, const Operand& x, Size2d grid) {
  check_size(op, "grid", grid);
  return resample(op, resampler, x, [&](Index size, AxisOf axis) {
    Taps taps(size);
    for (Index cell = 0; cell < grid.*axis; ++cell) {
      const Index begin = cell * size / grid.*axis;
      const Index end = divide_up((cell + 1) * size, grid.*axis);
      for (Index index = begin; index < end; ++index)
        taps.add(index, 1 / static_cast<double>(end - begin));
      taps.end_window();
    }
    return taps;
  });
}

/// A tent, or Keys's cubic. PyTorch gives the cubic another coefficient when it follows Pillow.
double filter(double distance, ResizeOptions options) {
  const double d = std::abs(distance);
  if (options.mode == Interpolation::bilinear) return std::max(1 - d, 0.0);
  const double a = options.antialias ? -0.5 : -0.75;
  if (d < 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

Taps interpolating(Index size, Index outputs, ResizeOptions options) {
  const double scale =
      options.align_corners
          ? static_cast<double>(size - 1) / static_cast<double>(std::max<Index>(outputs - 1, 1))
          : static_cast<double>(size) / static_cast<double>(outputs);
  const double stretch = options.antialias ? std::max(scale, 1.0) : 1;
  const double reach = (options.mode == Interpolation::bicubic ? 2 : 1) * stretch;
  Taps taps(size);
  for (Index pixel = 0; pixel < outputs; ++pixel) {
    const double half = options.align_corners ? 0 : 0.5;
    const double centre = (static_cast<double>(pixel) + half) * scale - half;
    auto first = static_cast<Index>(std::ceil(centre - reach));
    auto last = static_cast<Index>(std::floor(centre + reach));
    if (options.antialias) {  // taps beyond an edge are dropped; else they repeat the edge's pixel
      first = std::max<Index>(first, 0);
      last = std::min(last, size - 1);
    }
    const auto weight = [&](Index index) {
      return filter((static_cast<double>(index) - centre) / stretch, options);
    };
    double total = 0;
    for (Index index = first; index <= last; ++index) total += weight(index);
    for (Index index = first; index <= last; ++index)
      taps.add(std::clamp<Index>(index, 0, size - 1), weight(index) / total);
    taps.end_window();
  }
  return taps;
}

/// In f32, so as to pick the pixels that PyTorch does.
Taps nearest(Index size, Index outputs) {
  const float scale = static_cast<float>(size) / static_cast<float>(outputs);
  Taps taps(size);
  for (Index pixel = 0; pixel < outputs; ++pixel) {
    taps.add(std::min(static_cast<Index>(static_cast<float>(pixel) * scale), size - 1), 1);
    taps.end_window();
  }
  return taps;
}

}  // namespace

Tensor max_pool2d(const Operand& x, Size2d kernel, PoolOptions options) {
  const MaxPool primitive{kernel, options};
  constexpr Index most_taps = 256;  // their indices are bytes
  const bool suits = x.ndim() == 4 && is_floating(x.dtype()) && x.size() > 0 &&
                     std::max(kernel.height, kernel.width) <= most_taps &&
                     std::min(kernel.height, kernel.width) > 0 &&
                     kernel.height * kernel.width <= most_taps;
  return suits ? apply(primitive, x) : pool("max_pool2d", largest, x, kernel, options);
}

Tensor avg_pool2d(const Operand& x, Size2d kernel, PoolOptions options) {
  return pool("avg_pool2d", weighted, x, kernel, options);
}

Tensor adaptive_max_pool2d(const Operand& x, Size2d size) {
  return adaptive_pool("adaptive_max_pool2d", largest, x, size);
}

Tensor adaptive_avg_pool2d(const Operand& x, Size2d size) {
  return adaptive_pool("adaptive_avg_pool2d", weighted, x, size);
}

Tensor resize(const Operand& x, Size2d size, ResizeOptions options) {
  check_size("resize", "size", size);
  const bool is_nearest = options.mode == Interpolation::nearest;
  if (is_nearest ? options.align_corners || options.antialias
                 : options.align_corners && options.antialias) {
    fail("resize: give at most one of the mode nearest, align_corners and antialias");
  }
  return resample("resize", weighted, x, [&](Index from, AxisOf axis) {
    return is_nearest ? nearest(from, size.*axis) : interpolating(from, size.*axis, options);
  });
}

}  // namespace weft
