#include "tensor/cuda/kernels/launch.cuh"

namespace weft::cuda {
namespace {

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

/// The first `packs` packs go whole, and the remaining elements one by one.
template <class Formula, class T, class... State>
WEFT_KERNEL void update_kernel(Formula formula, Input<double> lr, Input<double> steps,
                               Input<T> clip_factor, Index packs, Index size, T* weight,
                               const T* gradient, State*... state) {
  if (!formulas::is_valid_lr(lr[0])) return;
  constexpr int width = pack_width<T>;
  const auto step = formula.template at<T>(lr[0], steps[0]);
  for (Index i = first_item(); i < packs; i += item_step())
    update_pack<width>(step, clip_factor[0], i, weight, gradient, state...);
  for (Index i = packs * width + first_item(); i < size; i += item_step())
    update_pack<1>(step, clip_factor[0], i, weight, gradient, state...);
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
         grid_for(gpu, std::max(packs, size - packs * width)), formula, Input<double>::of(step.lr),
         Input<double>::of(step.steps), Input<T>::of(step.clip_factor), packs, size,
         weight.data<T>(), gradient.data<T>(), state.template data<T>()...);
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

void CudaBackend::update(const ParameterUpdate& step) {
  with_floating_type(step.weight.dtype(), [&]<class T>(T) {
    step.visit([&](const auto& formula, const auto&... state) {
      update_as<T>(gpu_, formula, step.scalars, step.weight, step.gradient, state...);
    });
  });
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
