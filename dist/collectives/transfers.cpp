// How each collective moves its data: over a link between GPUs, or else by way of the host.
// A transfer over a link that is not kept joins the device's other work at once.
#include <cstring>
#include <numeric>

#include "autograd/debug/profiler.h"
#include "dist/collectives/communicator.h"
#include "tensor/compute.h"
#include "tensor/kernels/dispatch.h"

namespace weft::dist {
namespace {

/// A large sum goes in pieces with this much for each rank, which stay in the cache meanwhile.
constexpr std::int64_t piece_bytes = 4 << 20;

std::span<std::byte> bytes_of(const Array& x) {
  return {x.data(), static_cast<std::size_t>(x.bytes())};
}

/// out = the sum of `terms`, in their order. `out` may be one of them. It uses no threads, since it
/// also runs beside a backward pass that has the cores.
void add_up(const std::vector<const std::byte*>& terms, const Array& out) {
  const auto add = [&]<class T>(T) {
    // Signed integers add as unsigned ones, which wrap.
    using Number = std::conditional_t<std::is_same_v<T, std::int64_t>, std::uint64_t, T>;
    std::array<Computed<Number>, 1024> block;
    for (std::int64_t begin = 0; begin < out.size(); begin += std::ssize(block)) {
      const std::int64_t count = std::min(std::ssize(block), out.size() - begin);
      std::copy_n(reinterpret_cast<const Number*>(terms.front()) + begin, count, block.data());
      for (std::size_t rank = 1; rank < terms.size(); ++rank) {
        const Number* term = reinterpret_cast<const Number*>(terms[rank]) + begin;
        for (std::int64_t i = 0; i < count; ++i) block[i] += term[i];
      }
      std::copy_n(block.data(), count, out.data<Number>() + begin);
    }
  };
  out.dtype() == DType::bf16 ? add(BFloat16{}) : with_number_type(out.dtype(), add);
}

/// The payloads one after the other, with the dtype and device of `like`.
Array joined(const std::vector<Communicator::Bytes>& payloads, const Shape& shape,
             const Array& like) {
  const Array all = Array::empty(shape, like.dtype(), Device::cpu());
  std::byte* next = all.data();
  for (const auto& payload : payloads) next = std::copy(payload.begin(), payload.end(), next);
  return all.to(like.device());
}

Array empty_rows(std::int64_t rows, const Array& like) {
  Shape shape = like.shape();
  shape[0] = rows;
  return Array::empty(shape, like.dtype(), like.device());
}

/// The consecutive stretches of a flat array that have these lengths.
std::vector<Array> stretches(const Array& flat, const DeviceTransport::Counts& counts) {
  std::vector<Array> all;
  all.reserve(counts.size());
  for (std::int64_t begin = 0; const std::int64_t count : counts) {
    all.push_back(flat.slice(0, begin, begin + count));
    begin += count;
  }
  return all;
}

template <class Byte>
std::vector<std::span<Byte>> spans_of(const std::vector<Array>& arrays) {
  std::vector<std::span<Byte>> spans(arrays.size());
  std::ranges::transform(arrays, spans.begin(), bytes_of);
  return spans;
}

/// Has `fill` write `out`: directly if that is on the host, and else by way of a copy there.
void fill_on_host(const Array& out, const std::function<void(const Array&)>& fill) {
  if (out.device().is_cpu()) return fill(out);
  const Array host = Array::empty(out.shape(), out.dtype(), Device::cpu());
  fill(host);
  copy_into(host, out);
}

}  // namespace

DeviceTransport::Counts elements_in(std::vector<std::int64_t> rows, const Array& x) {
  Shape row = x.shape();
  row[0] = 1;
  for (std::int64_t& count : rows) count *= row.elements();
  return rows;
}

/// Sends each rank its part, and sums what the others send with this rank's own.
void Communicator::sum_own_part(const std::vector<Array>& parts, const Array& total) {
  const Array& own = parts[rank_];
  const Array received = Array::empty({size_, own.size()}, own.dtype(), Device::cpu());
  std::vector<std::span<const std::byte>> out;
  std::vector<std::span<std::byte>> in;
  std::vector<const std::byte*> terms;
  for (int rank = 0; rank < size_; ++rank) {
    out.emplace_back(bytes_of(parts[rank]));
    in.push_back(bytes_of(received.slice(0, rank, rank + 1)));
    terms.push_back(rank == rank_ ? own.data() : in.back().data());
  }
  mesh_.exchange(out, in, deadline_);
  add_up(terms, total);
}

std::vector<std::int64_t> Communicator::sum_into(const Call& call, const Array& x,
                                                 const Array& total) {
  if (bytes_of(x).size() <= inline_bytes) {
    const Replies replies = compare(call, bytes_of(x));
    std::vector<const std::byte*> terms;
    terms.reserve(size_);
    for (const Bytes& payload : replies.payloads) terms.push_back(payload.data());
    add_up(terms, total);
    return replies.counts;
  }
  // Each rank sums one part, and then hands it to the others.
  const Replies replies = compare(call, {});
  const std::int64_t piece = piece_bytes * size_ / size_of(x.dtype());
  for (std::int64_t begin = 0; begin < x.size(); begin += piece) {
    const std::int64_t count = std::min(piece, x.size() - begin);
    DeviceTransport::Counts counts(size_);
    for (int rank = 0; rank < size_; ++rank)
      counts[rank] = count * (rank + 1) / size_ - count * rank / size_;
    const auto parts_of = [&](const Array& all) {
      return stretches(all.reshape({all.size()}).slice(0, begin, begin + count), counts);
    };
    const std::vector<Array> sums = parts_of(total);
    sum_own_part(parts_of(x), sums[rank_]);
    const auto in = spans_of<std::byte>(sums);
    mesh_.exchange({in.size(), in[rank_]}, in, deadline_);
  }
  return replies.counts;
}

Communicator::Result Communicator::all_reduce(const Call& call, const Array& x) {
  if (DeviceTransport* link = link_for(call, x)) {
    return over_link(call, [&](const DeviceTransport::Counts&) {
      Array total = Array::empty(x.shape(), x.dtype(), x.device());
      link->all_reduce(call.name(), x.contiguous(), total);
      return total;
    });
  }
  const Array own = x.to(Device::cpu()).contiguous();
  const Array total = Array::empty(x.shape(), x.dtype(), Device::cpu());
  std::vector<std::int64_t> counts;
  run_after_queue(call, [&] { counts = sum_into(call, own, total); });
  return {total.to(x.device()), counts};
}

Communicator::Result Communicator::all_gather(Call call, const Array& x) {
  call.count = x.shape()[0];
  if (DeviceTransport* link = link_for(call, x)) {
    return over_link(call, [&](const DeviceTransport::Counts& rows) {
      Array all = empty_rows(std::reduce(rows.begin(), rows.end()), x);
      link->all_gather(call.name(), x.contiguous(), elements_in(rows, x), all);
      return all;
    });
  }
  const Array own = x.to(Device::cpu()).contiguous();
  Replies replies;
  run_after_queue(call, [&] { replies = compare(call, bytes_of(own)); });
  Shape shape = x.shape();
  shape[0] = std::reduce(replies.counts.begin(), replies.counts.end());
  return {joined(replies.payloads, shape, x), replies.counts};
}

Communicator::Result Communicator::all_stack(const Call& call, const Array& x) {
  Shape shape{size_};
  for (const std::int64_t size : x.shape()) shape.push_back(size);
  if (DeviceTransport* link = link_for(call, x)) {
    return over_link(call, [&](const DeviceTransport::Counts&) {
      Array all = Array::empty(shape, x.dtype(), x.device());
      link->all_gather(call.name(), x.contiguous(), DeviceTransport::Counts(size_, x.size()), all);
      return all;
    });
  }
  const Array own = x.to(Device::cpu()).contiguous();
  Replies replies;
  run_after_queue(call, [&] { replies = compare(call, bytes_of(own)); });
  return {joined(replies.payloads, shape, x), replies.counts};
}

Array Communicator::reduce_scatter(const Call& call, const Array& x,
                                   const std::vector<std::int64_t>& rows) {
  Array part = empty_rows(rows[rank_], x);
  await(start_reduce_scatter(call, {{part.reshape({part.size()}),
                                     x.contiguous().reshape({x.size()}), elements_in(rows, x)}}));
  return part;
}

Communicator::Result Communicator::all_to_all(const Call& call, const Array& x,
                                              const std::vector<std::int64_t>& rows) {
  DeviceTransport* link = link_for(call, x);
  const Array own = (link != nullptr ? x : x.to(Device::cpu())).contiguous().reshape({x.size()});
  Result result;
  run_after_queue(call, [&] {
    for (const Bytes& theirs : compare(call, std::as_bytes(std::span(rows))).payloads)
      std::memcpy(&result.counts.emplace_back(), &theirs[rank_ * sizeof(std::int64_t)],
                  sizeof(std::int64_t));
    result.value = empty_rows(std::reduce(result.counts.begin(), result.counts.end()), x);
    const Array all = result.value.reshape({result.value.size()});
    const DeviceTransport::Counts sent = elements_in(rows, x);
    const DeviceTransport::Counts received = elements_in(result.counts, x);
    if (link != nullptr) {
      link->all_to_all(call.name(), own, sent, received, all);
      return;
    }
    fill_on_host(all, [&](const Array& host) {
      const auto out = spans_of<const std::byte>(stretches(own, sent));
      const auto in = spans_of<std::byte>(stretches(host, received));
      std::ranges::copy(out[rank_], in[rank_].begin());
      mesh_.exchange(out, in, deadline_);
    });
  });
  return result;
}

std::shared_future<void> Communicator::start_all_reduce(Call call, const Array& x) {
  const auto on_link = [](DeviceTransport& link, const std::string& name, const Parted& array) {
    return link.all_reduce(name, array.whole, array.whole);
  };
  const auto on_host = [this](const Call& called, const std::vector<Parted>& arrays) {
    const Array& whole = arrays.front().whole;
    const Array host = whole.to(Device::cpu());
    sum_into(called, host, host);
    if (!whole.device().is_cpu()) copy_into(host, whole);
  };
  return start(std::move(call), {{{}, x, {}}}, on_link, on_host);
}

std::shared_future<void> Communicator::start_all_gather(Call call, std::vector<Parted> arrays) {
  const auto on_link = [](DeviceTransport& link, const std::string& name, const Parted& array) {
    return link.all_gather(name, array.part, array.counts, array.whole);
  };
  const auto on_host = [this](const Call& called, const std::vector<Parted>& all) {
    compare(called, {});
    for (const Parted& array : all) {
      fill_on_host(array.whole, [&](const Array& host) {
        const auto in = spans_of<std::byte>(stretches(host, array.counts));
        const Array own = array.part.to(Device::cpu());
        std::ranges::copy(bytes_of(own), in[rank_].begin());
        mesh_.exchange({in.size(), in[rank_]}, in, deadline_);
      });
    }
  };
  return start(std::move(call), std::move(arrays), on_link, on_host);
}

std::shared_future<void> Communicator::start_reduce_scatter(Call call, std::vector<Parted> arrays) {
  const auto on_link = [](DeviceTransport& link, const std::string& name, const Parted& array) {
    return link.reduce_scatter(name, array.whole, array.counts, array.part);
  };
  const auto on_host = [this](const Call& called, const std::vector<Parted>& all) {
    compare(called, {});
    for (const Parted& array : all) {
      fill_on_host(array.part, [&](const Array& host) {
        sum_own_part(stretches(array.whole.to(Device::cpu()), array.counts), host);
      });
    }
  };
  return start(std::move(call), std::move(arrays), on_link, on_host);
}

std::vector<Communicator::Bytes> Communicator::all_gather_bytes(const Call& call,
                                                                std::span<const std::byte> bytes) {
  Replies replies;
  run_after_queue(call, [&] { replies = compare(call, bytes); });
  return std::move(replies.payloads);
}

}  // namespace weft::dist
