// Checksums, and their comparison across ranks.
#include <cstring>

#include "autograd/distributed/invariants.h"
#include "autograd/distributed/process_group.h"
#include "tensor/backend.h"
#include "tensor/compute.h"

namespace weft {
namespace {

/// Ranks on different processors round differently. Real differences are far larger.
double tolerance_for(DType dtype) {
  if (dtype == DType::bf16) return 1e-2;
  if (dtype == DType::f32) return context().autocasts ? 1e-3 : 1e-4;
  return 1e-9;
}

template <class T>
std::string_view bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <class T>
std::vector<T> values_in(std::string_view bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

}  // namespace

// Two arrays' projections differ by about the norm of their difference.
Checksum::Checksum(const Array& x)
    : shape_(key_of(x.shape())), tolerance_(tolerance_for(x.dtype())) {
  if (x.size() == 0) return;
  const Array flat = x.reshape({x.size()});
  const std::int64_t chunk = std::min<std::int64_t>(x.size(), 1 << (x.device().is_cpu() ? 14 : 22));
  const Array weights = Array::empty({chunk}, DType::f64, x.device());
  backend(x.device()).random(Distribution::uniform, {0, Purpose::gradient_check}, 0, weights);
  const std::int64_t chunks = (x.size() + chunk - 1) / chunk;
  const Array sums = Array::empty({2 * chunks}, DType::f64, x.device());
  for (std::int64_t i = 0; i < chunks; ++i) {
    const Array some = flat.slice(0, i * chunk, std::min((i + 1) * chunk, x.size())).to(DType::f64);
    reduce_into(formulas::Sum{},
                map("checksum", formulas::Multiply{}, some, weights.slice(0, 0, some.size())),
                sums.slice(0, 2 * i, 2 * i + 1));
    reduce_into(formulas::SumOfSquares{}, some, sums.slice(0, 2 * i + 1, 2 * i + 2));
  }
  sums_ = reduce("checksum", formulas::Sum{}, sums.reshape({chunks, 2}), 0, DType::f64);
}

void Comparison::add(const Invariant& invariant, bool waits) {
  if (invariant.group != nullptr && invariant.group != &group_) return;
  const Array& sums = invariant.value.sums_;
  std::array<double, 2> read{};
  if (sums.defined() && !sums.device().is_cpu() && !waits) {
    // Other comparisons may use the same key before this arrives.
    GroupChecks::Download late{invariant, start_download(sums)};
    late.invariant.key = key_of(invariant.key, group_.calls());
    group_.checks->downloads.back().push_back(std::move(late));
    read.fill(NAN);  // so that only its exact part is compared now
  } else if (sums.defined()) {
    sums.to_host(read.data());
  }
  add_entry(invariant, invariant.key, read);
}

void Comparison::add_downloads() {
  auto& downloads = group_.checks->downloads;
  for (const auto& [invariant, finish] : downloads.front()) {
    std::array<double, 2> read{};
    finish(read.data());
    add_entry(invariant, invariant.key, read);
  }
  downloads.pop_front();
  downloads.emplace_back();
}

void Comparison::add_entry(const Invariant& invariant, std::uint64_t key,
                           std::array<double, 2> sums) {
  entries_.push_back({key, invariant.exact ^ invariant.value.shape_, sums[0],
                      invariant.value.tolerance_ * std::sqrt(sums[1]) / 4, invariant.alternative});
  texts_.emplace_back(invariant.what, invariant.remedy);
}

std::string Comparison::encode(const std::vector<double>& numbers) const {
  const std::vector<std::size_t> count{numbers.size()};
  return std::string(bytes_of(count)).append(bytes_of(numbers)).append(bytes_of(entries_));
}

std::vector<std::vector<double>> Comparison::compare(const std::vector<std::string>& all) const {
  struct Seen {
    Entry first;
    int rank;
    std::optional<int> differing_rank = {};
    bool has_alternative = true;
  };
  std::vector<std::vector<double>> numbers;
  std::vector<Seen> seen;  // in order, so that the error names the first cause
  std::map<std::uint64_t, std::size_t> index_of_key;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    const std::string_view bytes = all[rank];
    constexpr std::size_t head = sizeof(std::size_t);
    const std::size_t size = values_in<std::size_t>(bytes.substr(0, head))[0] * sizeof(double);
    numbers.push_back(values_in<double>(bytes.substr(head, size)));
    for (const Entry& entry : values_in<Entry>(bytes.substr(head + size))) {
      const auto [index, is_new] = index_of_key.try_emplace(entry.key, seen.size());
      Seen& known = is_new ? seen.emplace_back(Seen{entry, rank}) : seen[index->second];
      // A value that is not finite tells nothing, and fails no comparison.
      const double slack = entry.slack + known.first.slack;
      const bool differs =
          entry.exact != known.first.exact || std::abs(entry.value - known.first.value) > slack;
      if (differs && !known.differing_rank) known.differing_rank = rank;
      known.has_alternative &= entry.alternative == known.first.alternative;
    }
  }
  for (const Seen& known : seen) {
    if (known.differing_rank && !known.has_alternative)
      refuse(known.first.key, known.rank, *known.differing_rank);
  }
  return numbers;
}

std::vector<std::vector<double>> Comparison::run(const char* name,
                                                 const std::vector<double>& numbers) {
  return compare(group_.all_gather_bytes(name, where_, encode(numbers)));
}

/// Not every rank has the invariant, so the first that does tells the rest.
void Comparison::refuse(std::uint64_t key, int first, int second) const {
  std::string text;
  if (group_.rank() == first) {
    const auto& [what, remedy] =
        texts_[std::ranges::find(entries_, key, &Entry::key) - entries_.begin()];
    const std::vector<int>& ranks = group_.job_ranks();
    text =
        fmt::format("{} differs between {}; {}", what,
                    first == second ? "the accumulated micro-batches"
                                    : fmt::format("ranks {} and {}", ranks[first], ranks[second]),
                    remedy);
  }
  fail<Refusal>("the result at {} would not be one process's: {}", to_string(where_),
                group_.all_gather_bytes("explain a difference", where_, text)[first]);
}

}  // namespace weft
