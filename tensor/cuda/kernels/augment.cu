// Random views of images: crop, resize and flip, and then the colour augmentations.
#include "tensor/cuda/kernels/column_reduce.cuh"

namespace weft::cuda {
namespace {

/// `ViewKeys`, for a kernel.
struct Rows {
  RandomKey key;
  Input<Index> epoch;
  const Index* samples;
  Index sample_count;
  Index first_view;
  Index count;

  static Rows of(const ViewKeys& rows, const Array& out) {
    return {rows.key,
            Input<Index>::of(rows.epoch),
            rows.samples.data<Index>(),
            rows.samples.size(),
            rows.first_view,
            out.shape()[0]};
  }

  __device__ Index sample_of(Index row) const { return samples[row % sample_count]; }
  __device__ RandomKey key_of(Index row) const {
    return key[epoch[0]][sample_of(row)][first_view + row / sample_count];
  }
};

/// Up to four channels of all the views. Their statistics go by value, to avoid an upload.
struct Views {
  formulas::ViewRecipe recipe;
  Rows rows;
  IndexCheck range;
  Index channels;
  formulas::Extent image;
  formulas::Extent size;
  Index first_channel = 0;
  std::array<formulas::ChannelStats, 4> stats = {};
};

template <class T, class Pixel>
__device__ void render(const Views& views, const formulas::ImageView<T>& view, const Pixel* image,
                       Index pixel, T* out) {
  const Index width = view.image.width;
  const auto x = static_cast<int>(pixel % view.size.width);
  const auto y = static_cast<int>(pixel / view.size.width);
  const formulas::Neighbours<T> rows = view.row(y);
  const formulas::Neighbours<T> columns = view.column(x);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Index c = views.first_channel + i;
    if (c >= views.channels) break;
    const Pixel* plane = image + c * view.image.height * width;
    const auto in_column = [&](int column) {
      return rows.blend(formulas::level_of(plane[rows.first * width + column]),
                        formulas::level_of(plane[rows.second * width + column]));
    };
    const T level = view.shrinks()
                        ? view.filtered(plane, x, y)
                        : columns.blend(in_column(columns.first), in_column(columns.second));
    out[c] =
        view.finish(view.tone(level), x, y, T(views.stats[i].mean), 1 / T(views.stats[i].stddev));
  }
}

/// A block for each view. One thread draws its random parameters, and all render it.
template <class T, class Pixel>
WEFT_KERNEL void augment_kernel(Views views, const Pixel* images, T* out) {
  __shared__ formulas::ImageView<T> view;
  const Index pixels = Index{views.size.height} * views.size.width;
  for (Index row = blockIdx.x; row < views.rows.count; row += gridDim.x) {
    const Index sample = views.recipe.is_cropped ? row : views.rows.sample_of(row);
    if (!accepts(views.range, sample)) continue;  // in every thread alike
    if (threadIdx.x == 0) view = {views.recipe, views.rows.key_of(row), views.image, views.size};
    __syncthreads();
    const Pixel* image = images + sample * views.channels * views.image.height * views.image.width;
    for (Index pixel = threadIdx.x; pixel < pixels; pixel += blockDim.x)
      render(views, view, image, pixel, out + (row * pixels + pixel) * views.channels);
    __syncthreads();  // before the next view replaces this one
  }
}

/// A `ColorView`'s team: the threads of a whole block.
struct BlockTeam {
  template <class Body>
  __device__ static void each(Index count, const Body& body) {
    for (Index i = threadIdx.x; i < count; i += block_size) body(i);
    __syncthreads();
  }
  template <class Body>
  __device__ static void each(int height, int width, const Body& body) {
    each(Index{height} * width, [&](Index i) { body(int(i / width), int(i % width)); });
  }
  template <class T>
  __device__ static void blur(const formulas::BlurPass<T>& pass) {
    each(pass.values, [&](Index i) { pass.to[i] = pass.blurred(i); });
  }
  template <class Term>
  __device__ static double sum(Index count, const Term& term) {
    double total = 0;
    for (Index i = threadIdx.x; i < count; i += block_size) total += term(i);
    return merge_threads({count, 1, 1, block_size}, total, formulas::Add{});
  }
};

/// A block for each view. `color_view` is that of the first, with the first block's scratch.
template <class T>
WEFT_KERNEL void augment_color_kernel(Rows rows, formulas::ViewRecipe view_recipe,
                                      formulas::ColorRecipe recipe,
                                      formulas::ColorView<T, BlockTeam> color_view) {
  __shared__ formulas::ImageView<T> view;
  const formulas::Extent size{color_view.width, color_view.height};
  const Index values = color_view.pixels() * color_view.channels;
  T* const first = color_view.values;
  color_view.scratch += blockIdx.x * values;
  for (Index row = blockIdx.x; row < rows.count; row += gridDim.x) {
    if (threadIdx.x == 0) view = {view_recipe, rows.key_of(row), size, size};
    __syncthreads();
    color_view.values = first + row * values;
    color_view.augment_color(recipe, view, rows.key_of(row));
  }
}

WEFT_KERNEL void uniform_rows_kernel(Rows rows, Index width, double* out) {
  for (Index i = first_item(); i < rows.count * width; i += item_step())
    out[i] = rows.key_of(i / width).uniform(i % width);
}

}  // namespace

void CudaBackend::augment(const ViewKeys& rows, const ViewSource& source, const Array& out) {
  if (out.size() == 0) return;
  Views views{source.recipe,
              Rows::of(rows, out),
              gpu_.index_check("augment", source.images.shape()[0]),
              out.shape()[1],
              extent_of(source.images),
              extent_of(out)};
  for (; views.first_channel < views.channels; views.first_channel += 4) {
    std::copy_n(&source.stats[views.first_channel],
                std::min<Index>(4, views.channels - views.first_channel), views.stats.begin());
    with_floating_type(out.dtype(), [&]<class T>(T) {
      const auto from = [&]<class Pixel>(const Pixel* images) {
        launch(gpu_, augment_kernel<T, Pixel>, grid_for(gpu_, views.rows.count * block_size), views,
               images, out.data<T>());
      };
      source.images.dtype() == DType::u8 ? from(source.images.data<std::uint8_t>())
                                         : from(source.images.data<float>());
    });
  }
}

void CudaBackend::augment_color(const ViewKeys& rows, const formulas::ViewRecipe& view,
                                const formulas::ColorRecipe& recipe, const Array& out) {
  if (out.size() == 0) return;
  const Grid grid = grid_for(gpu_, out.shape()[0] * block_size);
  const Array scratch =
      Array::empty({grid.blocks.x, out.size() / out.shape()[0]}, out.dtype(), out.device());
  const formulas::Extent size = extent_of(out);
  with_floating_type(out.dtype(), [&]<class T>(T) {
    launch(gpu_, augment_color_kernel<T>, grid, Rows::of(rows, out), view, recipe,
           formulas::ColorView<T, BlockTeam>{{},
                                             out.data<T>(),
                                             scratch.data<T>(),
                                             size.height,
                                             size.width,
                                             static_cast<int>(out.shape()[1])});
  });
}

void CudaBackend::uniform_rows(const ViewKeys& rows, const Array& out) {
  launch(gpu_, uniform_rows_kernel, grid_for(gpu_, out.size()), Rows::of(rows, out), out.shape()[1],
         out.data<double>());
}

}  // namespace weft::cuda
