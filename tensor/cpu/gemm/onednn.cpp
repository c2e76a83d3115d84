// Convolutions and large matmuls through oneDNN 2.6 or 3.x.
#include <array>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>

#include "tensor/cpu/gemm/engines.h"
#include "tensor/cpu/signals.h"
#include "tensor/fail.h"
#include "tensor/kernels/bfloat16.h"

namespace weft::cpu::onednn {
namespace {

using Part = Convolution::Part;
using Tag = dnnl::memory::format_tag;

#if defined(__x86_64__)
constexpr bool has_tuned_gemm = true;
#else
constexpr bool has_tuned_gemm = false;
#endif

/// oneDNN divides its work among the threads that it asks for, and gives a wrong result or hangs if
/// OpenMP grants fewer. While one of these lives, it asks for a number that it will get.
/// This thread's signals are deferred meanwhile, and workers that start get none; see signals.h.
class ExactTeam {
 public:
  [[nodiscard]] ExactTeam() {
    const bool can_fork = !is_in_parallel() && omp_get_max_active_levels() > 0;
    omp_set_dynamic(0);
    omp_set_num_threads(can_fork ? std::min(threads(), omp_get_thread_limit()) : 1);
  }
  ~ExactTeam() {
    note_openmp_region();
    omp_set_dynamic(was_dynamic_);
    omp_set_num_threads(outer_threads_);
    pthread_sigmask(SIG_SETMASK, &outer_signals_, nullptr);
  }

 private:
  sigset_t outer_signals_ = block_signals();
  int was_dynamic_ = omp_get_dynamic();
  int outer_threads_ = omp_get_max_threads();
};

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

bool has(dnnl::cpu_isa set) {
  static const auto present = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  return (present & static_cast<unsigned>(set)) == static_cast<unsigned>(set);
}

dnnl::memory::data_type type_of(const Array& x) {
  return x.dtype() == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

dnnl::memory::desc describe(const Array& x, Tag tag) {
  return {{x.shape().begin(), x.shape().end()}, type_of(x), tag};
}

/// The weight in weft's layout, or in the primitive's preferred one. Groups get a dimension.
dnnl::memory::desc describe_weight(const Convolution& c, bool in_our_layout) {
  if (c.groups == 1) return describe(c.weight, in_our_layout ? Tag::ohwi : Tag::any);
  const Shape& shape = c.weight.shape();
  return {{c.groups, shape[0] / c.groups, shape[1], shape[2], shape[3]},
          type_of(c.weight),
          in_our_layout ? Tag::gohwi : Tag::any};
}

/// Hides the one difference between the versions: 2.x wants the arguments in a `desc` first.
template <class Primitive>
typename Primitive::primitive_desc descriptor_for(const auto& arguments, const auto&... hint) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return std::apply(
      [&](const auto&... values) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
        return {engine(), values..., hint..., attributes};
#else
        return {typename Primitive::desc(values...), attributes, engine(), hint...};
#endif
      },
      arguments);
}

/// A compiled primitive. Activations stay channels-last; only the weight is reordered, to or from
/// the layout that the primitive prefers.
struct ConvPrimitive {
  dnnl::primitive primitive;
  std::array<int, 3> roles;  // of the input, the weight and the output
  dnnl::memory::desc weight;
  dnnl::memory::desc scratchpad;
  dnnl::reorder reorder;
};

std::optional<ConvPrimitive> make_primitive(const Convolution& c, Part unknown) {
  constexpr Index most = 1 << 20;  // its own arithmetic on these is in 32 bits
  for (const Size2d size : {c.stride, c.padding, c.dilation}) {
    if (size.height > most || size.width > most) return std::nullopt;
  }
  const dnnl::memory::dims padding{c.padding.height, c.padding.width};
  const std::tuple arguments{
      dnnl::algorithm::convolution_direct,
      describe(c.input, Tag::nhwc),
      describe_weight(c, /*in_our_layout=*/false),
      describe(c.output, Tag::nhwc),
      dnnl::memory::dims{c.stride.height, c.stride.width},
      dnnl::memory::dims{c.dilation.height - 1, c.dilation.width - 1},  // oneDNN counts the gaps
      padding,
      padding};
  const auto finish = [&](const auto& chosen, const dnnl::memory::desc& weight,
                          std::array<int, 3> roles) -> std::optional<ConvPrimitive> {
    // Its reference kernels, such as "gemm:ref", are slower than Eigen.
    if (std::strstr(chosen.impl_info_str(), "ref") != nullptr) return std::nullopt;
    const dnnl::memory::desc ours = describe_weight(c, /*in_our_layout=*/true);
    const bool out = unknown == Part::weight;
    const dnnl::reorder::primitive_desc reorder(engine(), out ? weight : ours, engine(),
                                                out ? ours : weight);
    return ConvPrimitive{
        dnnl::primitive(chosen), roles, weight, chosen.scratchpad_desc(), {reorder}};
  };

  const auto forward = descriptor_for<dnnl::convolution_forward>(
      std::tuple_cat(std::tuple{dnnl::prop_kind::forward_training}, arguments));
  if (unknown == Part::output) {
    return finish(forward, forward.weights_desc(), {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST});
  }
  if (unknown == Part::input) {
    const auto data = descriptor_for<dnnl::convolution_backward_data>(arguments, forward);
    return finish(data, data.weights_desc(),
                  {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST});
  }
  const auto weights = descriptor_for<dnnl::convolution_backward_weights>(arguments, forward);
  return finish(weights, weights.diff_weights_desc(),
                {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST});
}

const std::optional<ConvPrimitive>& cached_primitive(const Convolution& c, Part unknown) {
  using Key = std::tuple<std::array<Index, 13>, Index, int, Part, DType>;
  thread_local std::map<Key, std::optional<ConvPrimitive>> plans;
  const Key key{Geometry(c).key(), c.groups, omp_get_max_threads(), unknown, c.input.dtype()};
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  constexpr std::size_t most_plans = 1024;
  if (plans.size() >= most_plans) plans.clear();
  return plans.emplace(key, make_primitive(c, unknown)).first->second;
}

void run(const ConvPrimitive& plan, const Convolution& c, Part unknown) {
  const auto allocate = [](const dnnl::memory::desc& desc) {
    return Array::empty({desc.get_size()}, DType::u8, Device::cpu());
  };
  const auto wrap = [](const dnnl::memory::desc& desc, const Array& x) {
    return dnnl::memory(desc, engine(), x.data());
  };
  const Array reordered = allocate(plan.weight);
  const Array scratchpad = allocate(plan.scratchpad);
  dnnl::memory ours = wrap(describe_weight(c, /*in_our_layout=*/true), c.weight);
  dnnl::memory theirs = wrap(plan.weight, reordered);

  dnnl::stream stream(engine());
  if (unknown != Part::weight) plan.reorder.execute(stream, ours, theirs);
  plan.primitive.execute(stream, {{plan.roles[0], wrap(describe(c.input, Tag::nhwc), c.input)},
                                  {plan.roles[1], theirs},
                                  {plan.roles[2], wrap(describe(c.output, Tag::nhwc), c.output)},
                                  {DNNL_ARG_SCRATCHPAD, wrap(plan.scratchpad, scratchpad)}});
  if (unknown == Part::weight) plan.reorder.execute(stream, theirs, ours);
  stream.wait();
}

}  // namespace

std::string version() {
  const dnnl::version_t* loaded = dnnl::version();
  return fmt::format("{}.{}.{}", loaded->major, loaded->minor, loaded->patch);
}

bool multiply(const Matrix<float>& a, const Matrix<float>& b, const Matrix<float>& out) {
  constexpr Index large = Index{64} * 64 * 64;
  if (!has_tuned_gemm || out.rows * out.columns * a.columns < large) return false;
  const auto flag = [](const Matrix<float>& m) { return m.is_row_major() ? 'N' : 'T'; };
  const auto step = [](const Matrix<float>& m) {
    return m.is_row_major() ? m.row_step : m.column_step;
  };
  const ExactTeam team;
  return dnnl::sgemm(flag(a), flag(b), out.rows, out.columns, a.columns, 1, a.data, step(a), b.data,
                     step(b), 0, out.data, out.row_step) == dnnl::status::success;
}

bool has_bf16() { return has(dnnl::cpu_isa::avx512_core_bf16); }
bool has_amx() { return has(dnnl::cpu_isa::avx512_core_amx); }

bool multiply(const Array& a, const Array& b, const Array& bias, const Array& out) try {
  const ExactTeam team;
  const auto wrap = [](const Array& x) {
    const Matrix<BFloat16> m = matrix_of<BFloat16>(x, 0);
    const Index batch = x.strides()[0] == 0 ? 1 : x.shape()[0];
    const Index step =
        batch > 1 ? x.strides()[0] : std::max(m.rows * m.row_step, m.columns * m.column_step);
    const dnnl::memory::dims strides{step, m.row_step, m.column_step};
    return dnnl::memory({{batch, m.rows, m.columns}, type_of(x), strides}, engine(), x.data());
  };
  if (a.strides()[0] == 0 && b.strides()[0] == 0 && out.shape()[0] > 1) return false;
  std::unordered_map<int, dnnl::memory> arrays{
      {DNNL_ARG_SRC, wrap(a)}, {DNNL_ARG_WEIGHTS, wrap(b)}, {DNNL_ARG_DST, wrap(out)}};
  if (bias.defined()) arrays[DNNL_ARG_BIAS] = wrap(bias.reshape({1, 1, bias.size()}));
  const auto layout = [&](int role) {
    return arrays.contains(role) ? arrays[role].get_desc() : dnnl::memory::desc();
  };
  const auto plan = descriptor_for<dnnl::matmul>(std::tuple{
      layout(DNNL_ARG_SRC), layout(DNNL_ARG_WEIGHTS), layout(DNNL_ARG_BIAS), layout(DNNL_ARG_DST)});
  if (std::strstr(plan.impl_info_str(), "ref") != nullptr) return false;

  const Array scratchpad =
      Array::empty({plan.scratchpad_desc().get_size()}, DType::u8, Device::cpu());
  arrays[DNNL_ARG_SCRATCHPAD] = dnnl::memory(plan.scratchpad_desc(), engine(), scratchpad.data());
  dnnl::stream stream(engine());
  dnnl::matmul(plan).execute(stream, arrays);
  stream.wait();
  return true;
} catch (const dnnl::error& error) {
  if (error.status == dnnl_unimplemented || error.status == dnnl_invalid_arguments) return false;
  fail("matmul: oneDNN failed on {} and {}: {}", a.shape(), b.shape(), error.what());
}

bool convolve(const Convolution& convolution, Part unknown) {
  const ExactTeam team;
  try {
    const std::optional<ConvPrimitive>& plan = cached_primitive(convolution, unknown);
    if (plan) run(*plan, convolution, unknown);
    return plan.has_value();
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_unimplemented) return false;
    fail("conv2d: oneDNN failed on input {} and weight {}: {}", convolution.input.shape(),
         convolution.weight.shape(), error.what());
  }
}

}  // namespace weft::cpu::onednn
