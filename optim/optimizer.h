// The base of all optimizers, and those that treat each element on its own.
#pragma once

#include <weft/autograd/gradients.h>
#include <weft/autograd/named_tensors.h>

#include <optional>

namespace weft::optim {

/// How some parameters differ from the optimizer's settings.
struct GroupOptions {
  /// A factor on the optimizer's rate, whatever a schedule makes that.
  double lr_scale = 1;
  std::optional<double> weight_decay = {};
  /// False turns off what LARS, LAMB and Muon do to a parameter as a whole.
  bool adapt = true;
};

/// The base of all optimizers. A parameter that is listed twice is stepped once. For one of your
/// own, derive from it and override `update`.
class WEFT_API Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Updates the parameters that have a gradient. It first finishes any reduction across ranks, so
  /// it is a collective if a gradient is still local; if that fails, nothing has changed.
  ///
  /// If bf16 went into the gradients and one of them is not finite, every rank skips the step. One
  /// that only this rank has stops only the variables that only it has.
  void step(const Gradients& gradients, Source where = Source::current());

  /// How many steps were skipped since a gradient from bf16 was not finite. On a GPU, this waits.
  std::int64_t skipped_steps() const;

  /// Adds parameters, or gives other options to some that it has.
  void add_group(const std::vector<Tensor>& parameters, GroupOptions options = {});

  /// If the rate is on a GPU, this waits for it, and throws if it is not usable.
  double lr() const;
  /// For the steps from now on. It must be finite and not negative.
  void set_lr(double lr);
  /// Takes a scalar that may stay on the device. The host does not look at it, so a rate that is
  /// negative or not finite is no error here: at such a rate, a step of any of weft's optimizers
  /// changes nothing.
  void set_device_lr(const Tensor& lr);

  /// The rate, the counts of steps, and what it keeps for each parameter, by the order in which
  /// those were added. The other settings are the program's to give again. It is whole, so with
  /// sharded or partitioned parameters this is a collective.
  NamedTensors state_dict() const;
  /// Names and shapes must match exactly. If they don't, it lists the faults and changes nothing.
  void load_state_dict(const NamedTensors& state);

 protected:
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  /// One parameter, and what the optimizer keeps for it.
  struct Slot {
    Tensor parameter;
    double lr_scale = 1;
    double weight_decay = 0;
    std::int64_t steps = 0;  ///< the present one included
    std::vector<Tensor> state = {};
    bool adapt = true;
  };

  /// Each parameter gets `state_size` variables of state, which start as zeros.
  Optimizer(const std::vector<Tensor>& parameters, double lr, double weight_decay,
            std::size_t state_size);

  /// Changes the parameter and its state with `assign`. It runs under `NoGrad`. The gradient and
  /// the state have the parameter's dtype, device and layout. A sharded parameter, its gradient and
  /// its state are gathered for the call, and a partitioned one comes as this rank's part.
  virtual void update(const Slot& slot, const Tensor& gradient) = 0;

 private:
  friend struct FusedStep;

  /// The slots that have a gradient, and where those are.
  struct Arrived {
    std::vector<Slot*> slots;
    const Gradients& gradients;
  };

  bool is_built_in() const { return !kind_.empty(); }

  void step_unless_overflowed(const Gradients& reduced, const Arrived& arrived, Source where);
  void step_if(const Tensor& is_sound, const Arrived& arrived);
  void step_all(const Arrived& arrived);
  void update_sharded(Slot& slot, const Tensor& gradient);
  void prepare_state(Slot& slot) const;
  void count_step(const Arrived& arrived);

  std::vector<Slot> slots_;
  Tensor lr_;         // an f64 scalar
  Tensor steps_;      // each slot's steps at a usable rate, as f64 on the parameters' device
  Tensor skipped_;    // an i64 scalar
  std::string kind_;  // of one of weft's own optimizers, and else empty
  Tensor factor_;     // by which `update` has yet to clip the present gradient
  double weight_decay_;
  std::size_t state_size_;
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// `torch.optim.SGD`, in one pass over each parameter.
class WEFT_API SGD : public Optimizer {
 public:
  explicit SGD(const std::vector<Tensor>& parameters, SGDOptions options = {});

 private:
  void update(const Slot& slot, const Tensor& gradient) override;
  SGDOptions options_;
};

struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  /// Added to the gradient, unlike AdamW's.
  double weight_decay = 0;
};

/// `torch.optim.Adam`, in one pass over each parameter.
class WEFT_API Adam : public Optimizer {
 public:
  explicit Adam(const std::vector<Tensor>& parameters, AdamOptions options = {});

 private:
  void update(const Slot& slot, const Tensor& gradient) override;
  AdamOptions options_;
};

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

/// `torch.optim.AdamW`, in one pass over each parameter.
class WEFT_API AdamW : public Optimizer {
 public:
  explicit AdamW(const std::vector<Tensor>& parameters, AdamWOptions options = {});

 private:
  void update(const Slot& slot, const Tensor& gradient) override;
  AdamWOptions options_;
};

}  // namespace weft::optim
