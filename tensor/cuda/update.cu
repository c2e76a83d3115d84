#include "tensor/cuda/launch.cuh"

namespace weft::cuda {
namespace {

template <int Width, class Step, class T, class... State>
__device__ void update_pack(const Step& step, T factor, Index number, T* weight, const T* gradient,
                            State*... state) {
  const auto apply = [&](Pack<T, Width> weights, const Pack<T, Width>& gradients, auto... states) {
#pragma unroll
    for (int lane = 0; lane < Width; ++lane)
      step(weights[lane], factor * gradients[lane], states[lane]...);
    store_pack(weight, number, weights);
    (store_pack(state, number, states), ...);
  };
  const Index offset = number * Width;
  apply(load<Width>(weight + offset), load<Width>(gradient + offset),
        load<Width>(state + offset)...);
}

/// The first `packs` packs go whole, and the remaining elements one by one.
template <class Formula, class T, class... State>
WEFT_KERNEL void update_kernel(Formula formula, Input<double> rate, Input<double> steps,
                               Input<T> factor, Index packs, Index size, T* weight,
                               const T* gradient, State*... state) {
  if (!formulas::is_rate(rate[0])) return;
  constexpr int width = pack_width<T>;
  const auto step = formula.template at<T>(rate[0], steps[0]);
  for (Index i = first_item(); i < packs; i += item_step())
    update_pack<width>(step, factor[0], i, weight, gradient, state...);
  for (Index i = packs * width + first_item(); i < size; i += item_step())
    update_pack<1>(step, factor[0], i, weight, gradient, state...);
}

template <class T, class /*Array*/>
using ElementOf = T;

template <class T, class Formula, class... Arrays>
void update_as(const Gpu& gpu, const Formula& formula, const StepScalars& step, const Array& weight,
               const Array& gradient, const Arrays&... state) {
  constexpr int width = pack_width<T>;
  const Index size = weight.size();
  const Index packs = start_at_packs(width, weight, gradient, state...) ? size / width : 0;
  launch(gpu, update_kernel<Formula, T, ElementOf<T, Arrays>...>,
         grid_for(gpu, std::max(packs, size - packs * width)), formula,
         Input<double>::of(step.rate), Input<double>::of(step.steps), Input<T>::of(step.factor),
         packs, size, weight.data<T>(), gradient.data<T>(), state.template data<T>()...);
}

}  // namespace

void CudaBackend::update(const formulas::SgdUpdate& formula, const StepScalars& step,
                         const Array& weight, const Array& gradient, const Array& velocity) {
  with_floating_type(weight.dtype(), [&]<class T>(T) {
    if (velocity.defined()) return update_as<T>(gpu_, formula, step, weight, gradient, velocity);
    update_as<T>(gpu_, formula, step, weight, gradient);
  });
}

void CudaBackend::update(const formulas::AdamWUpdate& formula, const StepScalars& step,
                         const Array& weight, const Array& gradient, const Array& mean,
                         const Array& mean_square) {
  with_floating_type(weight.dtype(), [&]<class T>(T) {
    update_as<T>(gpu_, formula, step, weight, gradient, mean, mean_square);
  });
}

}  // namespace weft::cuda
