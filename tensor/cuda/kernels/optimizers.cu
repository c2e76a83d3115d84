// Multi-tensor optimizers and norms: one launch covers as many tensors as its arguments can name.
#include "tensor/cuda/kernels/column_reduce.cuh"

namespace weft::cuda {
namespace {

constexpr Index chunk_size = 1 << 14;  // the elements of one tensor that a block takes

/// Tensors, each with a `size`, and the blocks that work on them. It is a kernel's argument, so
/// that nothing need be uploaded, and leaves the other arguments 256 of their 4,096 bytes.
template <class Tensor>
struct Table {
  static constexpr int capacity = (4096 - 256) / (sizeof(Tensor) + sizeof(int));

  std::array<Tensor, capacity> tensors;
  std::array<int, capacity + 1> first_blocks;
  int count;
  Index first;  ///< the number of its first tensor, among those of all tables

  int blocks() const { return first_blocks[count]; }
  Grid grid() const { return {dim3(blocks()), block_size}; }

  struct Chunk {
    int tensor;
    Index begin;
    Index end;
  };
  /// This block's.
  __device__ Chunk chunk() const {
    const int block = static_cast<int>(blockIdx.x);
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (first_blocks[middle] <= block ? low : high) = middle;
    }
    const Index begin = (block - first_blocks[low]) * chunk_size;
    const Index size = tensors[low].size;
    return {low, begin, begin + chunk_size < size ? begin + chunk_size : size};
  }
};

/// The tables that hold `describe(item)` for each of the items.
template <class Tensor>
std::vector<Table<Tensor>> tables_of(const auto& items, const auto& describe) {
  std::vector<Table<Tensor>> tables;
  for (Index i = 0; i < std::ssize(items); ++i) {
    if (i % Table<Tensor>::capacity == 0) tables.push_back({{}, {}, 0, i});
    Table<Tensor>& table = tables.back();
    const Tensor& tensor = table.tensors[table.count] = describe(items[i]);
    table.first_blocks[table.count + 1] =
        table.blocks() + static_cast<int>(divide_up(tensor.size, chunk_size));
    ++table.count;
  }
  return tables;
}

template <class T>
using Parameters = Table<formulas::Parameter<T>>;

template <class T>
std::vector<Parameters<T>> tables_of(const MultiTensorUpdate& step) {
  return tables_of<formulas::Parameter<T>>(step.parameters,
                                           [](const ParameterUpdate& one) { return one.as<T>(); });
}

template <int Width, class Step, class T, class... State>
__device__ void update_pack(const Step& step, T clip_factor, Index index, T* weight,
                            const T* gradient, State*... state) {
  const auto apply = [&](Pack<T, Width> weights, const Pack<T, Width>& gradients, auto... states) {
#pragma unroll
    for (int lane = 0; lane < Width; ++lane)
      step(weights[lane], clip_factor * gradients[lane], states[lane]...);
    store_pack(weight, index, weights);
    (store_pack(state, index, states), ...);
  };
  const Index offset = index * Width;
  apply(load<Width>(weight + offset), load<Width>(gradient + offset),
        load<Width>(state + offset)...);
}

/// Whole packs go first, if the arrays are aligned to one, and the remaining elements one by one.
template <class Step, class T, class... Arrays>
__device__ void update_range(const Step& step, T clip_factor, Index begin, Index end,
                             Arrays*... arrays) {
  constexpr int width = pack_width<T>;
  if ((reinterpret_cast<std::uintptr_t>(arrays) | ...) % 16 == 0) {
    for (Index i = begin / width + threadIdx.x; i < end / width; i += block_size)
      update_pack<width>(step, clip_factor, i, arrays...);
    begin = end / width * width;
  }
  for (Index i = begin + threadIdx.x; i < end; i += block_size)
    update_pack<1>(step, clip_factor, i, arrays...);
}

template <class Formula, class T>
WEFT_KERNEL void update_kernel(const __grid_constant__ Parameters<T> table, Formula formula,
                               Input<double> lr, Input<T> clip_factor, const double* steps,
                               const double* squares) {
  if (!formulas::is_valid_lr(lr[0])) return;
  const auto chunk = table.chunk();
  const formulas::Parameter<T>& parameter = table.tensors[chunk.tensor];
  if (squares != nullptr) squares += 2 * (table.first + chunk.tensor);
  const auto step = formula.template at<T>(parameter.inputs(lr[0], steps, squares));
  parameter.with_state(formula, [&](auto*... state) {
    update_range(step, clip_factor[0], chunk.begin, chunk.end, parameter.weight, parameter.gradient,
                 state...);
  });
}

/// `Count` sums at once.
template <int Count>
struct Sums {
  using Total = Pack<double, Count>;

  __device__ static Total start() { return Total::of(0); }
  __device__ static Total merge(Total a, const Total& b) {
    for (int i = 0; i < Count; ++i) a[i] += b[i];
    return a;
  }

  /// The block adds up `term(i)` from `begin` to `end`, into `out[blockIdx.x]`. It loads no packs,
  /// so that the order does not depend on an array's address.
  __device__ static void of_block(Index begin, Index end, Total* out, const auto& term) {
    const Tiling one_column{0, 1, 1, block_size};
    const Total total = merge_threads(
        one_column, total_of<Sums>(term, begin + threadIdx.x, block_size, end),
        [](const Total& a, const Total& b) { return merge(a, b); }, threadIdx.x == 0);
    if (threadIdx.x == 0) out[blockIdx.x] = total;
  }
};

using TwoSums = Sums<2>::Total;

template <class Formula, class T>
WEFT_KERNEL void chunk_squares_kernel(const __grid_constant__ Parameters<T> table, Formula formula,
                                      Input<T> clip_factor, const double* steps,
                                      TwoSums* partials) {
  const auto chunk = table.chunk();
  const formulas::Parameter<T>& parameter = table.tensors[chunk.tensor];
  const auto step = formula.template at<T>(parameter.inputs(0, steps, nullptr));
  const T factor = clip_factor[0];
  Sums<2>::of_block(chunk.begin, chunk.end, partials, [&](Index i) {
    const T weight = parameter.weight[i];
    const double direction = parameter.with_state(formula, [&](const auto*... state) {
      return step.direction(weight, factor * parameter.gradient[i], state[i]...);
    });
    return TwoSums{{static_cast<double>(weight) * weight, direction * direction}};
  });
}

/// A block for each parameter.
template <class T>
WEFT_KERNEL void layer_squares_kernel(const __grid_constant__ Parameters<T> table,
                                      const TwoSums* partials, TwoSums* squares) {
  Sums<2>::of_block(table.first_blocks[blockIdx.x], table.first_blocks[blockIdx.x + 1],
                    squares + table.first, [&](Index i) { return partials[i]; });
}

template <class Formula, class T>
void layer_squares_as(const Gpu& gpu, const Formula& formula, const MultiTensorUpdate& step) {
  for (const Parameters<T>& table : tables_of<T>(step)) {
    const Array partials = Array::empty({table.blocks(), 2}, DType::f64, gpu.device());
    launch(gpu, chunk_squares_kernel<Formula, T>, table.grid(), table, formula,
           Input<T>::of(step.clip_factor), step.steps.data<double>(), partials.data<TwoSums>());
    launch(gpu, layer_squares_kernel<T>, {dim3(table.count), block_size}, table,
           partials.data<TwoSums>(), step.squares.data<TwoSums>());
  }
}

template <class T>
struct Elements {
  const T* data;
  Index size;
};

template <class T>
WEFT_KERNEL void sum_of_squares_kernel(const __grid_constant__ Table<Elements<T>> table,
                                       Sums<1>::Total* partials) {
  const auto chunk = table.chunk();
  const T* x = table.tensors[chunk.tensor].data;
  Sums<1>::of_block(chunk.begin, chunk.end, partials,
                    [&](Index i) { return Sums<1>::Total::of(static_cast<double>(x[i]) * x[i]); });
}

WEFT_KERNEL void count_step_kernel(Input<double> lr, Index size, double* steps) {
  if (!formulas::is_valid_lr(lr[0])) return;
  for (Index i = first_item(); i < size; i += item_step()) ++steps[i];
}

WEFT_KERNEL void schedule_kernel(formulas::WarmupCosine formula, Index size, const double* x,
                                 double* out) {
  for (Index i = first_item(); i < size; i += item_step()) out[i] = formula(x[i]);
}

}  // namespace

void CudaBackend::update(const MultiTensorUpdate& step) {
  with_formula(step.formula, step.dtype(), [&]<class Formula, class T>(const Formula& formula, T) {
    for (const Parameters<T>& table : tables_of<T>(step)) {
      launch(gpu_, update_kernel<Formula, T>, table.grid(), table, formula,
             Input<double>::of(step.lr), Input<T>::of(step.clip_factor), step.steps.data<double>(),
             step.squares.data<double>());
    }
  });
}

void CudaBackend::layer_squares(const MultiTensorUpdate& step) {
  with_formula(step.formula, step.dtype(), [&]<class Formula, class T>(const Formula& formula, T) {
    if constexpr (std::is_base_of_v<formulas::Layerwise, Formula>)
      layer_squares_as<Formula, T>(gpu_, formula, step);
  });
}

void CudaBackend::sum_of_squares(const std::vector<Array>& arrays, const Array& out) {
  Index chunks = 0;
  for (const Array& x : arrays) chunks += divide_up(x.size(), chunk_size);
  const Array partials = Array::empty({1, chunks, 1}, DType::f64, gpu_.device());
  auto* next = partials.data<Sums<1>::Total>();
  with_floating_type(arrays.front().dtype(), [&]<class T>(T) {
    const auto describe = [](const Array& x) { return Elements<T>{x.data<T>(), x.size()}; };
    for (const auto& table : tables_of<Elements<T>>(arrays, describe)) {
      launch(gpu_, sum_of_squares_kernel<T>, table.grid(), table, next);
      next += table.blocks();
    }
  });
  reduce(formulas::Sum{}, partials, out.reshape({1, 1}));
}

void CudaBackend::count_step(const Array& lr, const Array& steps) {
  launch(gpu_, count_step_kernel, grid_for(gpu_, steps.size()), Input<double>::of(lr), steps.size(),
         steps.data<double>());
}

void CudaBackend::schedule(const formulas::WarmupCosine& formula, const Array& x,
                           const Array& out) {
  launch(gpu_, schedule_kernel, grid_for(gpu_, x.size()), formula, x.size(), x.data<double>(),
         out.data<double>());
}

}  // namespace weft::cuda
