#include "tensor/cuda/copies.h"

#include <bit>
#include <cstring>
#include <utility>

namespace weft::cuda {
namespace {

/// It is never freed, since that would wait for the GPU.
std::byte* pinned(const Gpu& gpu, Index bytes) {
  gpu.select();
  void* block = nullptr;
  check(cudaHostAlloc(&block, bytes, cudaHostAllocDefault), "cudaHostAlloc");
  return static_cast<std::byte*>(block);
}

void copy(std::byte* to, const std::byte* from, Index bytes, cudaMemcpyKind kind,
          cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, kind, stream), "cudaMemcpyAsync");
}

}  // namespace

/// The ring stops growing at a sixteenth of the GPU's memory. The host then waits for the oldest.
void Uploads::take_next_buffer() {
  const std::size_t most = gpu_.properties().totalGlobalMem / 16 / capacity;
  if (!buffers_.empty()) buffers_.back().emptied.emplace(gpu_.stream());
  const std::optional<Event> oldest = buffers_.empty() ? std::nullopt : buffers_.front().emptied;
  if (oldest && (oldest->is_reached() || buffers_.size() >= most)) {
    oldest->wait();
    buffers_.splice(buffers_.end(), buffers_, buffers_.begin());
  } else {
    buffers_.push_back({pinned(gpu_, capacity)});
  }
  used_ = 0;
}

void Uploads::start(const void* host, const Array& out) {
  gpu_.capture().interrupt("it uploads data from the host");
  const bool is_large = out.bytes() > 64 << 10;  // a smaller one is faster without the second copy
  const std::lock_guard lock(mutex_);
  for (Index done = 0; done < out.bytes();) {
    if (used_ == capacity) take_next_buffer();
    Buffer& buffer = buffers_.back();
    const Index bytes = std::min(out.bytes() - done, capacity - used_);
    std::byte* const staged = buffer.on_host + used_;
    std::memcpy(staged, static_cast<const std::byte*>(host) + done, bytes);
    if (is_large && buffer.on_device == nullptr) buffer.on_device = gpu_.allocate(capacity);
    if (is_large && buffer.on_device != nullptr) {
      std::byte* const arrived = buffer.on_device + used_;
      copy(arrived, staged, bytes, cudaMemcpyHostToDevice, gpu_.upload_stream());
      Event(gpu_.upload_stream()).make_wait(gpu_.stream());
      copy(out.data() + done, arrived, bytes, cudaMemcpyDeviceToDevice, gpu_.stream());
    } else {
      copy(out.data() + done, staged, bytes, cudaMemcpyHostToDevice, gpu_.stream());
    }
    used_ += divide_up(bytes, 256) * 256;
    done += bytes;
  }
}

void Uploads::release_device_memory() {
  const std::lock_guard lock(mutex_);
  for (Buffer& buffer : buffers_) {
    if (buffer.on_device != nullptr) gpu_.release(std::exchange(buffer.on_device, nullptr));
  }
}

/// A block may be returned while a copy into it is queued, since the next one is queued after it.
std::shared_ptr<std::byte> Downloads::borrow(Index bytes) {
  const auto capacity =
      static_cast<Index>(std::bit_ceil<std::uint64_t>(std::max<Index>(bytes, 4096)));
  const std::lock_guard lock(mutex_);
  std::vector<std::byte*>& blocks = spare_[capacity];
  if (blocks.empty()) blocks.push_back(pinned(gpu_, capacity));
  std::byte* block = blocks.back();
  blocks.pop_back();
  return {block, [this, &blocks](std::byte* returned) {
            const std::lock_guard held(mutex_);
            blocks.push_back(returned);
          }};
}

Downloads::Download Downloads::start(const Array& x) {
  gpu_.capture().interrupt("it reads a tensor on the host");
  const Index bytes = x.bytes();
  const std::shared_ptr<std::byte> block = borrow(bytes);
  if (bytes > 0) copy(block.get(), x.data(), bytes, cudaMemcpyDeviceToHost, gpu_.stream());
  return {&gpu_, block, bytes, Event(gpu_.stream())};
}

void Downloads::Download::operator()(void* host) const {
  copied.wait();
  gpu->throw_failure();
  std::copy_n(block.get(), bytes, static_cast<std::byte*>(host));
}

void Downloads::finish_now(const Array& x, void* host) {
  // The host empties one piece while the GPU fills the next.
  const Array flat = x.reshape({x.size()});
  const Index piece = (4 << 20) / size_of(x.dtype());
  const auto start_at = [&](Index begin) {
    return start(flat.slice(0, begin, std::min(begin + piece, x.size())));
  };
  Download current = start_at(0);
  for (Index begin = piece; begin < x.size(); begin += piece) {
    Download next = start_at(begin);
    current(host);
    host = static_cast<std::byte*>(host) + current.bytes;
    current = std::move(next);
  }
  current(host);
}

}  // namespace weft::cuda
