// How each collective moves its data: over a link between GPUs, or else through the host.
#include <cstring>
#include <numeric>

#include "autograd/debug/profiler.h"
#include "dist/collectives/communicator.h"
#include "dist/collectives/sum.h"
#include "tensor/compute.h"

namespace weft::dist {
namespace {

/// Over a network, a large all-reduce goes in chunks with this much for each rank, so that they
/// stay in the cache.
constexpr std::int64_t chunk_bytes = 4 << 20;

std::span<std::byte> bytes_of(const Array& x) {
  return {x.data(), static_cast<std::size_t>(x.bytes())};
}

/// An array with the dtype and the row shape of `like`, and as many rows as the counts add up to.
Array empty_rows(const DeviceTransport::Counts& rows, const Array& like, Device device) {
  Shape shape = like.shape();
  shape[0] = std::reduce(rows.begin(), rows.end());
  return Array::empty(shape, like.dtype(), device);
}

/// The consecutive slices of a flat array that have these lengths.
std::vector<Array> split_flat(const Array& flat, const DeviceTransport::Counts& counts) {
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

/// Has `fill` write `out`: directly if that is on the host, and otherwise through a copy there.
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
void Communicator::reduce_own_part(const std::vector<Array>& parts, const Array& total) {
  const Array& own = parts[rank_];
  const Array received = Array::empty({size_, own.size()}, own.dtype(), Device::cpu());
  Transport::Incoming in;
  std::vector<const void*> terms;
  for (int rank = 0; rank < size_; ++rank) {
    in.push_back(bytes_of(received.slice(0, rank, rank + 1)));
    terms.push_back(rank == rank_ ? own.data() : in.back().data());
  }
  router_.all_to_all(spans_of<const std::byte>(parts), in,
                     std::ranges::max(parts, {}, &Array::size).bytes());
  sum_in_order(total.dtype(), total.size(), terms, {total.data()});
}

std::vector<std::int64_t> Communicator::sum_into(const Call& call, const Array& x,
                                                 const Array& total) {
  if (bytes_of(x).size() <= inline_bytes()) {
    const Replies replies = compare(call, bytes_of(x));
    std::vector<const void*> terms(size_);
    std::ranges::transform(replies.payloads, terms.begin(), std::ranges::data);
    sum_in_order(total.dtype(), total.size(), terms, {total.data()});
    return replies.counts;
  }
  const Replies replies = compare(call, {});
  const Transport::Incoming buffers = transport_->shared_buffers();
  buffers.empty() ? sum_by_messages(x, total) : sum_in_shared_memory(x, total, buffers);
  return replies.counts;
}

/// A reduce-scatter and then an all-gather.
void Communicator::sum_by_messages(const Array& x, const Array& total) {
  const std::int64_t chunk = chunk_bytes * size_ / size_of(x.dtype());
  for (std::int64_t begin = 0; begin < x.size(); begin += chunk) {
    const std::int64_t count = std::min(chunk, x.size() - begin);
    DeviceTransport::Counts counts(size_);
    for (int rank = 0; rank < size_; ++rank)
      counts[rank] = count * (rank + 1) / size_ - count * rank / size_;
    const auto parts_of = [&](const Array& all) {
      return split_flat(all.reshape({all.size()}).slice(0, begin, begin + count), counts);
    };
    const std::vector<Array> sums = parts_of(total);
    reduce_own_part(parts_of(x), sums[rank_]);
    router_.all_gather(spans_of<std::byte>(sums));
  }
}

/// The same sums, a chunk at a time. Each rank copies the others' parts into its buffer, and then
/// sums its own part across the buffers. It writes the sum over the terms, so that a cache line
/// goes to another core and back only once.
void Communicator::sum_in_shared_memory(const Array& x, const Array& total,
                                        const Transport::Incoming& buffers) {
  constexpr std::int64_t cache_line = 64;
  const std::int64_t chunk = std::ssize(buffers[rank_]);
  for (std::int64_t begin = 0; begin < x.bytes(); begin += chunk) {
    const std::int64_t bytes = std::min(chunk, x.bytes() - begin);
    const auto start_of = [&](int rank) {
      return rank == size_ ? bytes : bytes * rank / size_ / cache_line * cache_line;
    };
    const std::int64_t first = start_of(rank_);
    const std::int64_t last = start_of(rank_ + 1);
    const auto copy_other_parts = [&](const std::byte* from, std::byte* to) {
      std::memcpy(to, from, first);
      std::memcpy(to + last, from + last, bytes - last);
    };
    std::vector<const void*> terms(size_);
    std::vector<void*> sums(size_);
    for (int rank = 0; rank < size_; ++rank) terms[rank] = sums[rank] = &buffers[rank][first];
    terms[rank_] = x.data() + begin + first;
    sums[rank_] = total.data() + begin + first;

    copy_other_parts(x.data() + begin, buffers[rank_].data());
    router_.barrier();
    sum_in_order(x.dtype(), (last - first) / size_of(x.dtype()), terms, sums);
    router_.barrier();
    copy_other_parts(buffers[rank_].data(), total.data() + begin);
    router_.bytes_sent += bytes + (size_ - 2) * (last - first);
  }
}

Communicator::Result Communicator::all_reduce(const Call& call, const Array& x) {
  if (DeviceTransport* link = link_for(call, x)) {
    return over_link(call, [&](const DeviceTransport::Counts&) {
      Array total = Array::empty(x.shape(), x.dtype(), x.device());
      link->all_reduce({call.name()}, x.contiguous(), total);
      return total;
    });
  }
  const Array own = x.to(Device::cpu()).contiguous();
  const Array total = Array::empty(x.shape(), x.dtype(), Device::cpu());
  std::vector<std::int64_t> counts;
  run_after_queue(call, [&] { counts = sum_into(call, own, total); });
  return {total.to(x.device()), counts};
}

/// Each rank gives `Call::count` rows, or else exactly one.
Communicator::Result Communicator::gather_rows(const Call& call, const Array& x,
                                               bool is_count_rows) {
  const auto rows_for = [&](const DeviceTransport::Counts& counts) {
    return is_count_rows ? counts : DeviceTransport::Counts(size_, 1);
  };
  if (DeviceTransport* link = link_for(call, x)) {
    return over_link(call, [&](const DeviceTransport::Counts& counts) {
      Array all = empty_rows(rows_for(counts), x, x.device());
      link->all_gather({call.name()}, x.contiguous(), elements_in(rows_for(counts), x), all);
      return all;
    });
  }
  const Array own = x.to(Device::cpu()).contiguous();
  Replies replies;
  run_after_queue(call, [&] { replies = compare(call, bytes_of(own)); });
  const Array all = empty_rows(rows_for(replies.counts), x, Device::cpu());
  char* next = all.data<char>();
  for (const std::string& payload : replies.payloads) next = std::ranges::copy(payload, next).out;
  return {all.to(x.device()), replies.counts};
}

Communicator::Result Communicator::all_gather(Call call, const Array& x) {
  call.count = x.shape()[0];
  return gather_rows(call, x, /*is_count_rows=*/true);
}

Communicator::Result Communicator::all_stack(const Call& call, const Array& x) {
  Shape row{1};
  for (const std::int64_t size : x.shape()) row.push_back(size);
  return gather_rows(call, x.contiguous().reshape(row), /*is_count_rows=*/false);
}

Array Communicator::reduce_scatter(const Call& call, const Array& x,
                                   const std::vector<std::int64_t>& rows) {
  Array part = empty_rows({rows[rank_]}, x, x.device());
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
    std::vector<std::int64_t> their_rows(size_);
    std::int64_t most_rows = 0;
    for (const std::string& theirs : compare(call, std::as_bytes(std::span(rows))).payloads) {
      std::memcpy(their_rows.data(), theirs.data(), theirs.size());
      result.counts.push_back(their_rows[rank_]);
      most_rows = std::max(most_rows, std::ranges::max(their_rows));
    }
    result.value = empty_rows(result.counts, x, x.device());
    const Array all = result.value.reshape({result.value.size()});
    const DeviceTransport::Counts sent = elements_in(rows, x);
    const DeviceTransport::Counts received = elements_in(result.counts, x);
    if (link != nullptr) {
      link->all_to_all({call.name()}, own, sent, received, all);
      return;
    }
    fill_on_host(all, [&](const Array& host) {
      const auto out = spans_of<const std::byte>(split_flat(own, sent));
      const auto in = spans_of<std::byte>(split_flat(host, received));
      std::ranges::copy(out[rank_], in[rank_].begin());
      router_.all_to_all(out, in, elements_in({most_rows}, x).front() * size_of(x.dtype()));
    });
  });
  return result;
}

std::shared_future<void> Communicator::start_all_reduce(Call call, const Array& x) {
  const auto on_link = [](DeviceTransport& link, const DeviceTransport::Request& request,
                          const ShardedArray& array) {
    return link.all_reduce(request, array.whole, array.whole);
  };
  const auto on_host = [this](const Call& called, const std::vector<ShardedArray>& arrays) {
    const Array& whole = arrays.front().whole;
    const Array host = whole.to(Device::cpu());
    sum_into(called, host, host);
    if (!whole.device().is_cpu()) copy_into(host, whole);
  };
  return start(std::move(call), {{{}, x, {}}}, on_link, on_host);
}

std::shared_future<void> Communicator::start_all_gather(Call call,
                                                        std::vector<ShardedArray> arrays) {
  const auto on_link = [](DeviceTransport& link, const DeviceTransport::Request& request,
                          const ShardedArray& array) {
    return link.all_gather(request, array.part, array.counts, array.whole);
  };
  const auto on_host = [this](const Call& called, const std::vector<ShardedArray>& all) {
    compare(called, {});
    for (const ShardedArray& array : all) {
      fill_on_host(array.whole, [&](const Array& host) {
        const auto in = spans_of<std::byte>(split_flat(host, array.counts));
        const Array own = array.part.to(Device::cpu());
        std::ranges::copy(bytes_of(own), in[rank_].begin());
        router_.all_gather(in);
      });
    }
  };
  return start(std::move(call), std::move(arrays), on_link, on_host);
}

std::shared_future<void> Communicator::start_reduce_scatter(Call call,
                                                            std::vector<ShardedArray> arrays) {
  const auto on_link = [](DeviceTransport& link, const DeviceTransport::Request& request,
                          const ShardedArray& array) {
    return link.reduce_scatter(request, array.whole, array.counts, array.part);
  };
  const auto on_host = [this](const Call& called, const std::vector<ShardedArray>& all) {
    compare(called, {});
    for (const ShardedArray& array : all) {
      fill_on_host(array.part, [&](const Array& host) {
        reduce_own_part(split_flat(array.whole.to(Device::cpu()), array.counts), host);
      });
    }
  };
  return start(std::move(call), std::move(arrays), on_link, on_host);
}

std::vector<std::string> Communicator::all_gather_bytes(const Call& call, std::string_view bytes) {
  Replies replies;
  run_after_queue(call, [&] { replies = compare(call, std::as_bytes(std::span(bytes))); });
  return std::move(replies.payloads);
}

}  // namespace weft::dist
