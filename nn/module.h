// Modules: functions that own variables, and can be saved, cloned, replicated and sharded.
#pragma once

#include <weft/autograd/named_tensors.h>
#include <weft/dist/group.h>

#include <functional>
#include <optional>
#include <tuple>

namespace weft::detail {

struct FsdpUnit;
struct ModuleCall;

/// Runs `build`, and shards each trainable variable as it is made.
WEFT_API void shard_new_parameters(const dist::Group& group, const std::function<void()>& build,
                                   Source where);

/// Visits the tensors in a result: one tensor, or any optional, tuple or container of some. A
/// tuple of references is passed over, since it may refer to members.
template <class T>
void for_each_tensor([[maybe_unused]] T& result, const auto& visit) {
  if constexpr (std::convertible_to<T&, Tensor&>) {
    visit(result);
  } else if constexpr (requires { result.value_or(*result); }) {
    if (result) for_each_tensor(*result, visit);
  } else if constexpr (requires { std::tuple_size<T>::value, T(); }) {
    std::apply([&](auto&... parts) { (for_each_tensor(parts, visit), ...); }, result);
  } else if constexpr (requires { result.get_allocator(), result.begin(); }) {
    for (auto&& part : result) for_each_tensor(part, visit);
  }
}

}  // namespace weft::detail

namespace weft::nn {

class Module;

/// What a module lists its variables and children to. An undefined tensor is left out.
class WEFT_API Members {
 public:
  /// A variable that is trained. Listing one under two names ties them.
  void parameter(const std::string& name, Tensor& variable);
  /// State that is saved and replicated, but not trained: `variable(x, {.trainable = false})`.
  void buffer(const std::string& name, Tensor& variable);
  /// A module whose members go under `name` and a dot.
  void child(const std::string& name, Module& module);

 private:
  friend class Module;
  struct Entry {
    std::string name;
    Tensor* variable;
    bool is_parameter;
    std::size_t owner;
  };
  struct Position {
    std::string name;
    int depth;
    std::size_t prefix_size;
    std::size_t parent;
  };

  /// Each once.
  std::vector<Tensor> variables() const;

  std::string prefix_;
  std::vector<Entry> entries_;
  std::vector<Module*> modules_;
  std::vector<Position> positions_{{"", 0, 0, 0}};  // one for each module
  std::size_t owner_ = 0;
};

/// How `Module::load_state_dict` matches names.
struct LoadOptions {
  /// If not, names may be missing or unexpected, as long as one matches. Shapes must still agree.
  bool strict = true;
  /// Taken off the front of the names that start with it, such as "backbone.".
  std::string strip_prefix = {};
};

/// The names that a load which was not strict has passed over.
struct LoadReport {
  std::vector<std::string> missing;
  std::vector<std::string> unexpected;
};

/// A function with variables. Derive from it, override `forward`, and list the members in
/// `declare`.
///
/// Modules can be moved but not copied, since a copy would share its variables; see `Cloneable`.
class WEFT_API Module {
 public:
  Module() = default;
  virtual ~Module() = default;

  /// Runs `forward` through `call`. Use this, and not `forward` itself.
  Tensor operator()(const Operand& x);
  /// What the module computes from one tensor. A module with other arguments need not override it.
  virtual Tensor forward(const Tensor& x);

  /// Runs `body` as a call of this module, and returns its result. A call gathers sharded
  /// parameters, checks the replicated ones, and shows in the tape's viewer and in the profiler. A
  /// method with other arguments than `forward`'s wraps its work in one:
  ///
  ///     return call([&] { return head(left(a) + right(b)); });
  template <std::invocable Body>
  auto call(const Body& body, Source where = Source::current()) {
    using Result = std::decay_t<std::invoke_result_t<const Body&>>;
    if constexpr (std::is_void_v<Result>) {
      run_call(std::cref(body), where);
    } else {
      std::optional<Result> result;
      const auto run = [&] {
        result.emplace(body());
        if (unit_) weft::detail::for_each_tensor(*result, mark_output);
      };
      run_call(std::cref(run), where);
      return std::move(*result);
    }
  }

  /// The parameters of this module and all below it, each once.
  std::vector<Tensor> parameters() const;
  /// The parameters under PyTorch's names, such as "0.weight". A tied one has each of its names.
  NamedTensors named_parameters() const;
  /// The variables that are saved but not trained, such as running statistics.
  NamedTensors named_buffers() const;
  /// This module and all below it.
  std::vector<Module*> modules();
  /// A table of this module and all below it, with their parameters. `<<` prints it.
  std::string summary() const;

  /// The present values of the parameters and buffers, whole. So if some are sharded or partitioned
  /// this is a collective.
  NamedTensors state_dict() const;
  /// A sharded state dict: the same, but each tensor is gathered only when it is read, which is a
  /// collective. `io::save_checkpoint` and `load_state_dict` read one at a time, and keep none.
  NamedTensors lazy_state_dict() const;
  /// Names and shapes must match exactly. If they don't, it lists the faults and changes nothing.
  void load_state_dict(const NamedTensors& state);
  /// Loads a part of the state, or one whose names have a prefix, and tells what it passed over.
  LoadReport load_state_dict(const NamedTensors& state, const LoadOptions& options);

  /// Converts the floating-point parameters and buffers. Like loading, this keeps each variable's
  /// identity and placement, so an optimizer still has them.
  void to(DType dtype);
  /// Moves the parameters and buffers, which likewise stay the same variables.
  void to(Device device);

  /// DDP with SyncBatchNorm: gives every rank rank 0's state. From then on gradients are summed
  /// over the ranks, and batch norms use the statistics of the global batch. Together with `shard`
  /// over a subgroup, in either order, it is HSDP; see `dist::replicate`.
  void replicate(const dist::Group& group, Source where = Source::current());
  /// FSDP (ZeRO-3): as `replicate`, but a rank stores only its rows of the parameters; see
  /// `dist::shard`. A call gathers them a unit at a time, and frees them after: see
  /// `backward_barrier`. So every rank must call the same units, and use the same ones' results.
  void shard(const dist::Group& group, Source where = Source::current());

  /// Stops, or starts again, the gradients of this module's parameters and all below it. Only
  /// `eval` stops a batch norm's running statistics.
  void freeze(bool frozen = true);

  /// Sets the mode of this module and all below it, which dropout and batch norm follow.
  void train(bool on = true);
  void eval() { train(false); }
  bool is_training() const { return is_training_; }

 protected:
  // Not public, or assigning to a `Module&` would compile, and move only this part of a layer.
  Module(Module&&) = default;
  Module& operator=(Module&&) = default;

  /// Lists the variables and children. Whatever it leaves out is not trained, saved or replicated,
  /// so a step refuses the gradients of a child that is left out and that no optimizer has.
  virtual void declare(Members& /*members*/) {}

  /// All the ranks that this module was replicated or sharded over, or a group of one.
  const dist::Group& group() const { return group_; }
  /// The ranks that the batch is split over: `group`, or for a clone that of its original.
  dist::Group batch_group() const;
  /// The line that called the innermost running module, for the errors of its collectives.
  static Source caller();

  /// A module like `original`, with variables of its own that hold the same values.
  static std::unique_ptr<Module> copy_of(const Module& original);
  /// A module built as `original` was, whatever its values.
  static std::unique_ptr<Module> blank_of(const Module& original);

 private:
  friend class Members;
  friend Module& backward_barrier(Module& module);
  std::map<const weft::detail::TensorImpl*, std::size_t> mark_barriers(const Members& all);
  virtual std::unique_ptr<Module> make_blank() const;
  Members declared() const;
  Members members() const;  // the same, checked to be variables
  void mark_if_undeclared(Module& outermost);
  void check_replica(Source where) const;
  void run_call(const std::function<void()>& body, Source where);
  static void mark_output(Tensor& output);
  weft::detail::ModuleCall described(Source where) const;
  void convert(const std::function<Tensor(const Tensor&)>& conversion);

  bool is_training_ = true;
  bool was_looked_up_ = false;  // among the members of a module that called it
  dist::Group group_;
  std::weak_ptr<weft::detail::GroupImpl> original_group_;  // of a clone, until it is placed
  std::uint64_t barrier_ = 0;
  std::shared_ptr<weft::detail::FsdpUnit> unit_;  // what a call gathers
};

/// Makes the module an FSDP unit, apart from any barriers inside it, and keeps its gradients in
/// buckets of their own. Call it before `shard`.
WEFT_API Module& backward_barrier(Module& module);

/// `backward_barrier` for a module that is being built: `blocks.add(backward_barrier(Block()))`.
template <std::derived_from<Module> Layer>
Layer backward_barrier(Layer&& layer) {
  backward_barrier(static_cast<Module&>(layer));
  return std::forward<Layer>(layer);
}

/// FSDP's sharded initialisation: returns the module that `build` makes, after `shard(group)`. Each
/// parameter is sharded as soon as it is made, so no rank ever holds the whole model. All ranks
/// draw rank 0's random numbers meanwhile.
template <std::invocable Build>
auto build_sharded(const dist::Group& group, const Build& build, Source where = Source::current()) {
  std::optional<std::invoke_result_t<const Build&>> model;
  weft::detail::shard_new_parameters(
      group, [&] { model.emplace(build()); }, where);
  model->shard(group, where);
  return std::move(*model);
}

WEFT_API std::ostream& operator<<(std::ostream& out, const Module& module);

/// The base of a module that can be cloned. `Self` provides `Self blank() const`, which builds a
/// module of the same structure and settings.
template <class Self>
class Cloneable : public Module {
 public:
  /// A module with variables of its own, which hold the same values and have the same ties. They
  /// are not replicated, but its batch norms cover the ranks that the original's do, as a teacher's
  /// must. After `replicate({})`, it belongs to this process alone.
  Self clone() const { return std::move(static_cast<Self&>(*copy_of(*this))); }

 private:
  std::unique_ptr<Module> make_blank() const override {
    return std::make_unique<Self>(static_cast<const Self&>(*this).blank());
  }
};

}  // namespace weft::nn
