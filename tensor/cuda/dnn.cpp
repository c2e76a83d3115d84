// One GPU's cuDNN: its handle, and for each problem a plan or the reason that there is none.
#include <cmath>

#include "tensor/compute.h"
#include "tensor/cuda/cudnn_plan.h"
#include "tensor/cuda/products.h"

namespace weft::cuda {
namespace {

using Part = Convolution::Part;

/// It waits for the GPU.
double norm_of(const Array& x) {
  double squares = 0;
  reduce("conv2d", formulas::SumOfSquares{}, x, row_major(4), DType::f64).to_host(&squares);
  return std::sqrt(squares);
}

class Cudnn final : public Dnn {
 public:
  explicit Cudnn(const Gpu& gpu) : gpu_(gpu) {
    gpu.select();
    gpu.retry_with_room([&] { check(cudnn().cudnnCreate(&handle_), "cudnnCreate"); });
  }

  std::string convolve(const Convolution& c, Part unknown) override {
    Problem& problem = problems_[{Geometry(c).key(), c.groups, unknown, tf32(), c.input.dtype()}];
    if (!problem.failure.empty()) return problem.failure;
    try {
      follow_stream();
      gpu_.retry_with_room([&] {
        if (!problem.plan) problem.plan = std::make_unique<CudnnPlan>(handle_, c, unknown);
        problem.plan->run(c);
      });
    } catch (const Error& error) {
      return problem.failure = error.what();
    }
    if (c.input.dtype() == DType::bf16 && !problem.was_finite) check_finite(problem, c, unknown);
    return problem.failure;
  }

  std::string serialized_properties() override {
#if CUDNN_VERSION >= 90800
    const CudnnApi& api = cudnn();
    gpu_.select();
    cudnnBackendDescriptor_t device = nullptr;
    check(api.cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &device),
          "describing the device, which needs cuDNN 9.8,");
    const Descriptor<cudnnBackendDescriptor_t> owner(device, api.cudnnBackendDestroyDescriptor);
    const std::int32_t index = gpu_.device().index();
    check(api.cudnnBackendSetAttribute(device, CUDNN_ATTR_DEVICEPROP_DEVICE_ID, CUDNN_TYPE_INT32, 1,
                                       &index),
          "cudnnBackendSetAttribute");
    check(api.cudnnBackendFinalize(device), "cudnnBackendFinalize");
    std::int64_t size = 0;
    const auto read = [&](char* text) {
      check(api.cudnnBackendGetAttribute(device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                         CUDNN_TYPE_CHAR, size, &size, text),
            "cudnnBackendGetAttribute");
    };
    read(nullptr);
    std::string json(size, '\0');
    read(json.data());
    return json;
#else
    fail<Unavailable>("device properties need cuDNN 9.8, and weft was built with an older one");
#endif
  }

 private:
  using Key = std::tuple<std::array<Index, 13>, Index, Part, bool, DType>;

  struct Problem {
    std::unique_ptr<CudnnPlan> plan;
    std::string failure;
    bool was_finite = false;
  };

  void follow_stream() {
    if (gpu_.stream() == stream_) return;
    check(cudnn().cudnnSetStream(handle_, gpu_.stream()), "cudnnSetStream");
    stream_ = gpu_.stream();
  }

  /// The legacy API has been reported to give NaN in bf16, so a plan is read back until one result
  /// is finite. No element can exceed the product of the operands' norms.
  static void check_finite(Problem& problem, const Convolution& c, Part unknown) {
    problem.was_finite = std::isfinite(norm_of(part_of(c, unknown)));
    if (problem.was_finite) return;
    double bound = 1;
    for (const Part part : {Part::input, Part::weight, Part::output})
      bound *= part == unknown ? 1 : norm_of(part_of(c, part));
    if (bound < 1e38) problem.failure = "its result is not finite, though its inputs are";
  }

  const Gpu& gpu_;
  cudaStream_t stream_ = nullptr;
  cudnnHandle_t handle_ = nullptr;
  std::map<Key, Problem> problems_;
};

}  // namespace

std::unique_ptr<Dnn> start_cudnn(const Gpu& gpu) { return std::make_unique<Cudnn>(gpu); }

std::string cudnn_version() {
  const std::size_t version = cudnn().cudnnGetVersion();
  return fmt::format("{}.{}.{}", version / 10'000, version / 100 % 100, version % 100);
}

}  // namespace weft::cuda
