#pragma once

#include <weft/nn/module.h>

namespace weft::optim {

struct MovingAverageOptions {
  /// Whether buffers, such as running statistics, are averaged too; integer ones are then copied.
  /// If not, they are left to the teacher's own forward passes.
  bool buffers = true;
};

/// EMA: keeps one module, the teacher, as an exponential moving average of a matching student. It
/// freezes the teacher, and holds the variables of both, so the modules may be moved.
///
/// For a teacher in bf16 it keeps the average in f32, since steps so small would round away.
class WEFT_API MovingAverage {
 public:
  MovingAverage(nn::Module& teacher, const nn::Module& student, MovingAverageOptions options = {});

  /// teacher = momentum · teacher + (1 - momentum) · student.
  void update(double momentum);

  /// The averages, in full precision and under the teacher's names.
  NamedTensors state_dict() const;
  /// A sharded state dict, whose tensors are gathered as they are read; see `nn::Module`'s.
  NamedTensors lazy_state_dict() const;
  /// Sets the teacher too.
  void load_state_dict(const NamedTensors& state);

 private:
  struct Entry {
    std::string name;
    Tensor teacher;
    Tensor student;
    bool is_buffer;
    Tensor precise;  // only while the teacher is bf16

    Tensor average() const;
    void set(const Tensor& value);
  };

  std::vector<Entry> entries_;
};

}  // namespace weft::optim
