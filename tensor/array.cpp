// An array's memory: making it, copying it and moving it. The views are in views.cpp.
#include "tensor/array.h"

#include <mutex>

#include "tensor/backend.h"
#include "tensor/kernels/bfloat16.h"
#include "tensor/runtime/allocator.h"

namespace weft {

namespace {
std::mutex packing_mutex;
}  // namespace

struct Array::Storage {
  struct Packed {
    Array source;  // without its storage
    int layout;
    Array copy;
  };

  Storage(Allocator& owner, std::int64_t size)
      : allocator(owner), bytes(size), block(size > 0 ? owner.allocate(size) : nullptr) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() {
    if (block != nullptr) allocator.free(block, bytes);
  }

  Allocator& allocator;
  std::int64_t bytes;
  void* block;
  std::unique_ptr<Packed> packed;
};

Array Array::empty(const Shape& shape, DType dtype, Device device) {
  return empty(shape, row_major(shape.size()), dtype, device);
}

Array Array::empty(const Shape& shape, const Dims& order, DType dtype, Device device) {
  Array array;
  array.size_ = shape.elements();
  array.dtype_ = dtype;
  array.device_ = device;
  array.storage_ = std::make_shared<Storage>(allocator(device), array.bytes());
  array.data_ = static_cast<std::byte*>(array.storage_->block);
  array.lay_out(shape, order);
  return array;
}

Array Array::empty_like(const Array& other) {
  return empty(other.shape_, other.memory_order(), other.dtype_, other.device_);
}

Array Array::full(const Shape& shape, double value, DType dtype, Device device) {
  Array array = empty(shape, dtype, device);
  backend(device).fill(value, array);
  return array;
}

Array Array::number(double value, DType dtype) {
  Array array = full({}, value, computed(dtype), Device::cpu());
  array.is_number_ = true;
  return array;
}

Array Array::from_host(const void* values, const Shape& shape, DType dtype, Device device) {
  Array array = empty(shape, dtype, device);
  backend(device).upload(values, array);
  return array;
}

void Array::to_host(void* values) const { backend(device_).download(contiguous(), values); }

std::pair<std::weak_ptr<const void>, std::int64_t> Array::watch_memory() const {
  return {storage_, storage_ ? storage_->bytes : 0};
}

Array Array::packed(int layout, const std::function<Array()>& pack) const {
  if (const std::lock_guard lock(packing_mutex); storage_->packed) {
    const auto& [source, its_layout, copy] = *storage_->packed;
    if (its_layout == layout && source.data_ == data_ && source.shape_ == shape_ &&
        source.strides_ == strides_)
      return copy;
  }
  Array source = meta();
  source.data_ = data_;
  auto made = std::make_unique<Storage::Packed>(Storage::Packed{source, layout, pack()});
  const std::lock_guard lock(packing_mutex);
  std::swap(storage_->packed, made);
  return storage_->packed->copy;
}

void Array::forget_packed() const {
  if (storage_) storage_->packed = nullptr;
}

Array Array::meta() const {
  Array array;
  array.shape_ = shape_;
  array.strides_ = strides_;
  array.size_ = size_;
  array.device_ = device_;
  array.dtype_ = dtype_;
  array.is_number_ = is_number_;
  return array;
}

Array Array::in_memory_of(const Array& owner, std::ptrdiff_t offset) const {
  Array array = *this;
  array.storage_ = owner.storage_;
  array.data_ = owner.data_ + offset;
  return array;
}

Array Array::copied(const Dims& order, DType dtype) const {
  Array array = empty(shape_, order, dtype, device_);
  backend(device_).copy(*this, array);
  return array;
}

Array Array::laid_out(const Dims& order) const {
  return is_laid_out(order) ? *this : copied(order, dtype_);
}

Array Array::contiguous() const { return laid_out(row_major(ndim())); }

Array Array::to(DType dtype) const {
  return dtype == dtype_ ? *this : copied(memory_order(), dtype);
}

Array Array::to(Device device) const {
  if (device == device_) return *this;
  const Dims order = memory_order();
  Array array = empty(shape_, order, dtype_, device);
  if (device.is_cpu()) {
    permute(order).to_host(array.data());
  } else {
    backend(device).upload(to(Device::cpu()).laid_out(order).data(), array.permute(order));
  }
  return array;
}

Array Array::clone() const { return copied(memory_order(), dtype_); }

}  // namespace weft
