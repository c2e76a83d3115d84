// Convolution by im2col: copy the patch under each output pixel into a row, and multiply.
#include "tensor/cuda/kernels/launch.cuh"

namespace weft::cuda {
namespace {

using Part = Convolution::Part;

/// `patches` is [images, output height, output width, kernel height, kernel width, channels].
template <class T>
WEFT_KERNEL void to_patches_kernel(Geometry g, Index size, const T* images, T* patches) {
  for (Index i = first_item(); i < size; i += item_step()) {
    const Index tap = i / g.channels % g.taps();
    const Index pixel = i / g.channels / g.taps();
    const Index y = g.y.source(pixel / g.x.output % g.y.output, tap / g.x.kernel);
    const Index x = g.x.source(pixel % g.x.output, tap % g.x.kernel);
    const Index source = (pixel / g.output_pixels() * g.y.input + y) * g.x.input + x;
    patches[i] = y < 0 || x < 0 ? 0 : images[source * g.channels + i % g.channels];
  }
}

/// The output pixel that has input pixel `at` under this tap, or -1.
__device__ Index reader_of(const Axis& axis, Index at, Index tap) {
  const Index distance = at + axis.padding - tap * axis.dilation;
  return distance >= 0 && distance % axis.stride == 0 && distance / axis.stride < axis.output
             ? distance / axis.stride
             : -1;
}

/// The adjoint. Each element of the images gathers its own terms, so that it needs no atomic.
template <class T>
WEFT_KERNEL void from_patches_kernel(Geometry g, Index size, const T* patches, T* images) {
  for (Index i = first_item(); i < size; i += item_step()) {
    const Index pixel = i / g.channels;
    T total = 0;
    for (Index tap_y = 0; tap_y < g.y.kernel; ++tap_y) {
      const Index y = reader_of(g.y, pixel / g.x.input % g.y.input, tap_y);
      for (Index tap_x = 0; y >= 0 && tap_x < g.x.kernel; ++tap_x) {
        const Index x = reader_of(g.x, pixel % g.x.input, tap_x);
        const Index patch = (pixel / g.input_pixels() * g.y.output + y) * g.x.output + x;
        if (x >= 0)
          total += patches[(patch * g.taps() + tap_y * g.x.kernel + tap_x) * g.channels +
                           i % g.channels];
      }
    }
    images[i] = total;
  }
}

/// A channels-last array as one matrix with rows of that length.
Array as_matrix(const Array& x, Index columns) {
  return x.permute(channels_last(4)).reshape({1, x.size() / columns, columns});
}

}  // namespace

void convolve_by_im2col(const Gpu& gpu, Blas& blas, const Convolution& convolution, Part unknown) {
  const Geometry g(convolution);
  const Index patch = g.taps() * g.channels;
  const Array filters = as_matrix(convolution.weight, patch);
  constexpr Index scratch_elements = 1 << 25;
  const Index group = std::max<Index>(1, scratch_elements / (g.output_pixels() * patch));

  for (Index first = 0; first < g.images; first += group) {
    const Index end = std::min(first + group, g.images);
    const Array images = convolution.input.slice(0, first, end);
    const Array outputs = as_matrix(convolution.output.slice(0, first, end), g.filters);
    const Array patches =
        Array::empty({1, outputs.shape()[1], patch}, images.dtype(), images.device());
    if (unknown == Part::input) blas.multiply(outputs, filters, patches);
    with_floating_type(images.dtype(), [&]<class T>(T) {
      if (unknown == Part::input) {
        launch(gpu, from_patches_kernel<T>, grid_for(gpu, images.size()), g, images.size(),
               patches.data<T>(), images.data<T>());
      } else {
        launch(gpu, to_patches_kernel<T>, grid_for(gpu, patches.size()), g, patches.size(),
               images.data<T>(), patches.data<T>());
      }
    });
    if (unknown == Part::output) blas.multiply(patches, filters.transpose(1, 2), outputs);
    if (unknown == Part::weight)
      blas.multiply(outputs.transpose(1, 2), patches, filters, /*add=*/first > 0);
  }
}

}  // namespace weft::cuda
