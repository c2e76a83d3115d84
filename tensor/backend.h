#pragma once

#include <string>

#include "tensor/array.h"
#include "tensor/formulas.h"
#include "tensor/image_view.h"
#include "tensor/philox.h"
#include "tensor/updates.h"

namespace weft {

/// The three arrays of a 2-D convolution, each laid out channels-last. Any two give the third:
/// the output, or the gradient of the input or weight when `output` holds the output's gradient.
struct Convolution {
  enum class Part : std::uint8_t { input, weight, output };

  Array input;   ///< [images, channels, height, width]
  Array weight;  ///< [filters, channels, kernel height, kernel width]
  Array output;  ///< [images, filters, output height, output width]
  Size2d stride;
  Size2d padding;
};

/// y = (x - mean) · scale + shift, and then perhaps a ReLU. The arrays are contiguous f64
/// [channels].
struct Normalization {
  Array mean;
  Array scale;
  Array shift;
  bool relu = false;
};

/// Everything that a device does. Each backend is a library of its own, loaded on first use.
///
/// The contract suits a device that works asynchronously, in memory that the host cannot read:
/// - Calls take effect in order, and may return before they have run. Only `download` waits.
/// - Results go to arrays that the caller allocated, so no size depends on a device's data.
/// - Callers have checked shapes, dtypes and devices. Any array may be empty, unless stated.
/// - The same inputs and thread count give the same bits.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string describe() const = 0;

  // Memory. Only `Allocator` calls the first two.

  /// A block aligned to at least 64 bytes, or null if there is no room.
  virtual void* allocate(std::int64_t bytes) = 0;
  virtual void release(void* block) = 0;
  /// `out` is contiguous. The caller may reuse `host` as soon as this returns.
  virtual void upload(const void* host, const Array& out) = 0;
  /// `x` is contiguous.
  virtual void download(const Array& x, void* host) = 0;

  // Elementwise, on arrays of one shape and any strides. Except in `copy`, `out` has no gaps.

  virtual void fill(double value, const Array& out) = 0;
  /// Converts to the dtype of `out`.
  virtual void copy(const Array& x, const Array& out) = 0;
  virtual void map(const formulas::Unary& formula, const Array& x, const Array& out) = 0;
  virtual void map(const formulas::Binary& formula, const Array& a, const Array& b,
                   const Array& out) = 0;
  /// `out` is contiguous.
  virtual void random(Distribution distribution, RandomKey key, const Array& out) = 0;

  // Along the middle of [outer, n, inner]. Only `index` may be strided.

  /// `x` is f32, f64 or i64. `out` is [outer, inner], of that dtype or, for f32, of f64.
  virtual void reduce(const formulas::Reduction& formula, const Array& x, const Array& out) = 0;
  /// out[o, j, i] = x[o, index[o, j, i], i]. An index out of range is an `Error` that names `op`,
  /// thrown here or by a later `download`.
  virtual void gather(const char* op, const Array& x, const Array& index, const Array& out) = 0;
  /// out[o, index[o, j, i], i] += x[o, j, i], for indices that `gather` has accepted.
  virtual void scatter_add(const Array& x, const Array& index, const Array& out) = 0;

  // Products, of arrays that are not empty.

  /// [batch, m, k] times [batch, k, n], into contiguous [batch, m, n]. Each matrix is row-major or
  /// column-major, with rows or columns that don't overlap.
  virtual void matmul(const Array& a, const Array& b, const Array& out) = 0;
  /// Writes the part `unknown`, from the other two.
  virtual void convolve(const Convolution& convolution, Convolution::Part unknown) = 0;

  // Batch normalisation, on contiguous [rows, channels]. Sums are f64 [2, channels].

  /// Each channel's mean, and its sum of squared deviations from that; zeros if there is no row.
  virtual void moments(const Array& x, const Array& out) = 0;
  virtual void normalize(const Normalization& norm, const Array& x, const Array& out) = 0;
  /// Σ g and Σ g · (x - mean), where g is `gradient` taken back through the ReLU.
  virtual void normalize_sums(const Normalization& norm, const Array& x, const Array& gradient,
                              const Array& out) = 0;
  /// scale · (g - line[0] - line[1] · (x - mean)), with g as above.
  virtual void normalize_backward(const Normalization& norm, const Array& x, const Array& gradient,
                                  const Array& line, const Array& out) = 0;

  // Optimizers, in place, on arrays without gaps that are laid out alike.

  /// `velocity` is undefined when there is no momentum.
  virtual void update(const formulas::SgdUpdate& formula, const Array& weight,
                      const Array& gradient, const Array& velocity) = 0;
  virtual void update(const formulas::AdamWUpdate& formula, const Array& weight,
                      const Array& gradient, const Array& mean, const Array& mean_square) = 0;

  /// Views of contiguous u8 `images` [n, channels, height, width], into channels-last f32 `out`.
  /// Its row v · samples + s is view v of image `samples[s]`, drawn from `key[samples[s]][v]`.
  /// `statistics` is f32 [2, channels]: the means and deviations to normalise with. An index out
  /// of range is an error, as in `gather`.
  virtual void augment(const formulas::ViewRecipe& recipe, RandomKey key, const Array& images,
                       const Array& samples, const Array& statistics, const Array& out) = 0;
};

/// Throws if the device cannot be used.
Backend& backend(Device device);

}  // namespace weft

/// The one symbol that a backend's library exports. The backend is never destroyed.
extern "C" [[gnu::visibility("default")]] weft::Backend* weft_backend(int device_index);
