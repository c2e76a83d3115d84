#include <weft/autograd/ops.h>
#include <weft/optim/moving_average.h>

#include <set>

#include "autograd/distributed/lazy_tensor.h"
#include "autograd/distributed/sharding.h"
#include "autograd/engine/autocast.h"
#include "autograd/engine/variable.h"
#include "autograd/name_mismatch.h"
#include "optim/update_batch.h"
#include "tensor/fail.h"
#include "tensor/kernels/bfloat16.h"

namespace weft::optim {
namespace {

NamedTensors variables_of(const nn::Module& module, bool buffers) {
  NamedTensors all = module.named_parameters();
  for (const auto& [name, buffer] : buffers ? module.named_buffers() : NamedTensors())
    all.add(name, buffer);
  return all;
}

bool are_sharded_alike(const Tensor& a, const Tensor& b) {
  return is_sharded(a) && is_sharded(b) && shard_spec_of(a)->group == shard_spec_of(b)->group &&
         a.dtype() == b.dtype() && a.dtype() != DType::bf16 && a.device() == b.device();
}

/// Whether the backend's multi-tensor kernel can update what this rank stores of the teacher.
bool suits_kernel(const Tensor& teacher, const Tensor& student) {
  if (is_global(teacher) || is_global(student)) return false;
  if (!has_fused(teacher.device(), Fused::optimizers)) return false;
  if (is_sharded(teacher) || is_sharded(student)) return are_sharded_alike(teacher, student);
  return teacher.dtype() == student.dtype() && teacher.device() == student.device() &&
         teacher.dtype() != DType::bf16 && teacher.dtype() != DType::boolean;
}

}  // namespace

MovingAverage::MovingAverage(nn::Module& teacher, const nn::Module& student,
                             MovingAverageOptions options) {
  const NamedTensors teachers = variables_of(teacher, options.buffers);
  const NamedTensors students = variables_of(student, options.buffers);
  Differences(students, teachers).refuse("MovingAverage: in the teacher");
  const NamedTensors buffers = teacher.named_buffers();
  std::set<const TensorImpl*> seen;
  for (const auto& [name, variable] : teachers) {
    if (&TensorImpl::of(variable) == &TensorImpl::of(students.at(name)))
      fail("MovingAverage: the teacher's '{}' is the student's own variable; clone() the student",
           name);
    if (seen.insert(&TensorImpl::of(variable)).second)
      entries_.push_back({name, variable, students.at(name), buffers.contains(name), {}});
  }
  teacher.freeze();
}

/// The f32 average, except where something else has written the teacher since the last update.
Tensor MovingAverage::Entry::average() const {
  Tensor held = widened(value_of(teacher));
  if (!precise.defined() || teacher.dtype() != DType::bf16) return held;
  const Tensor kept = precise.to(teacher.device());
  return where(equal(kept.to(DType::bf16), teacher), kept, held);
}

void MovingAverage::Entry::set(const Tensor& value) {
  precise = teacher.dtype() == DType::bf16 ? detach(value).to(DType::f32) : Tensor();
  assign(teacher, value);
}

void MovingAverage::update(double momentum) {
  if (!(momentum >= 0 && momentum <= 1))
    fail("MovingAverage: the momentum must be from 0 to 1, got {}", momentum);
  UpdateBatch batch(Array::number(1 - momentum, DType::f64));
  for (Entry& entry : entries_) {
    if (suits_kernel(entry.teacher, entry.student)) {
      const Array value = array_of(stored_part(entry.student));
      const Array& average = mutate(part_to_write(entry.teacher));
      batch.add(formulas::AverageUpdate{}, {average, value.laid_out(average.memory_order())}, {});
      entry.precise = {};
      continue;
    }
    if (are_sharded_alike(entry.teacher, entry.student)) {  // so each rank updates its own shard
      const Tensor old = detach(stored_part(entry.teacher));
      assign(part_to_write(entry.teacher),
             old + (1 - momentum) * (detach(stored_part(entry.student)) - old));
      continue;
    }
    Tensor value =
        value_of(entry.student).to(entry.teacher.device()).to(computed(entry.teacher.dtype()));
    if (is_floating(value.dtype())) {
      const Tensor old = entry.average();
      const Tensor moved = old + (1 - momentum) * (value - old);
      // An infinity that both hold, as in a mask, would become NaN.
      value = entry.is_buffer ? where(equal(value, old), old, moved) : moved;
    }
    entry.set(value);
  }
  batch.run();
}

NamedTensors MovingAverage::state_dict() const { return fetched(lazy_state_dict()); }

NamedTensors MovingAverage::lazy_state_dict() const {
  NamedTensors state;
  for (const Entry& entry : entries_) {
    state.add(entry.name, entry.teacher.dtype() == DType::bf16
                              ? as_saved(entry.teacher, entry.average())
                              : lazily_saved(entry.teacher));
  }
  return state;
}

void MovingAverage::load_state_dict(const NamedTensors& state) {
  Differences(lazy_state_dict(), state).refuse("load_state_dict");
  for (Entry& entry : entries_) entry.set(as_loaded(entry.teacher, state.at(entry.name)));
}

}  // namespace weft::optim
