#include "autograd/distributed/loss_terms.h"

#include <ranges>
#include <unordered_set>

#include "autograd/distributed/process_group.h"
#include "autograd/engine/primitive.h"
#include "tensor/compute.h"

namespace weft {
namespace {

/// How a record depends on means, by way of linear ops alone.
struct Ancestry {
  bool has_batch_mean = false;
  bool is_of_batch_means = false;  ///< and of nothing else
  bool is_of_means = false;        ///< along any dimension
  /// Stands for the denominators of the batch means below it, by any ops, down to the collectives.
  std::uint64_t denominators = 0;
};
using Ancestries = std::unordered_map<const Record*, Ancestry>;

/// A product or a quotient is linear only with a constant scalar.
Linearity linearity_of(const Record& record) {
  const Linearity declared =
      record.primitive ? record.primitive->traits.linearity : Linearity::none;
  const bool has_constant = record.scalars && record.scalars->constant.defined();
  return declared == Linearity::sum || has_constant ? declared : Linearity::none;
}

/// Those that are in the pass.
std::vector<const Record*> inputs_of(const Record& record, const Ancestries& known) {
  std::vector<const Record*> inputs;
  for (const Edge& edge : record.edges) {
    if (known.contains(edge.source.get())) inputs.push_back(edge.source.get());
  }
  return inputs;
}

Ancestries ancestries_of(const std::vector<const Record*>& records) {
  Ancestries known(records.size());
  for (const Record* record : std::views::reverse(records)) {
    const Linearity linearity = linearity_of(*record);
    Ancestry own;
    if (linearity == Linearity::batch_mean) {
      own = {true, true, true};
    } else if (linearity != Linearity::none) {
      const std::vector<const Record*> inputs = inputs_of(*record, known);
      own = {false, !inputs.empty(), !inputs.empty()};
      for (const Record* input : inputs) {
        own.has_batch_mean |= known[input].has_batch_mean;
        own.is_of_batch_means &= known[input].is_of_batch_means;
        own.is_of_means &= known[input].is_of_means;
      }
      own.is_of_means |= linearity == Linearity::mean;
    }
    for (const Edge& edge : record->edges) {
      const auto input = known.find(edge.source.get());
      if (input != known.end() && record->collective == nullptr)
        own.denominators |= input->second.denominators;
    }
    if (linearity == Linearity::batch_mean && record->scalars->constant.device().is_cpu())
      own.denominators |= 1ULL << (std::llround(host_value(record->scalars->constant)) % 47);
    known[record] = own;
  }
  return known;
}

std::vector<const Record*> means_below(const Record& mean, const Ancestries& known) {
  std::vector<const Record*> found;
  std::vector<const Record*> open = inputs_of(mean, known);
  for (std::unordered_set<const Record*> seen; !open.empty();) {
    const Record* record = open.back();
    open.pop_back();
    if (!known.at(record).is_of_means || !seen.insert(record).second) continue;
    if (linearity_of(*record) >= Linearity::mean) {
      found.push_back(record);
    } else {
      std::ranges::copy(inputs_of(*record, known), std::back_inserter(open));
    }
  }
  return found;
}

// A mean's numbers, for the other ranks.
enum Number : std::uint8_t { outer_count, inner_means, inner_counts, all_below, numbers_per_mean };

}  // namespace

double host_value(const Array& scalar) {
  double value = 0;
  scalar.to(DType::f64).to_host(&value);
  return value;
}

LossTerms::LossTerms(const std::vector<const Record*>& records) {
  const Ancestries known = ancestries_of(records);
  if (records.empty() || !known.at(records.front()).has_batch_mean) return;
  std::unordered_set<const Record*> reached{records.front()};
  for (const Record* record : records) {
    if (!reached.contains(record)) continue;
    if (linearity_of(*record) == Linearity::batch_mean) {
      const auto total = known.find(record->edges[0].source.get());
      means_.push_back({record, means_below(*record, known),
                        total == known.end() ? 0 : total->second.denominators});
      continue;
    }
    // The tape keeps the values of scalars alone, so any other term must be made of means.
    const std::vector<const Record*> inputs = inputs_of(*record, known);
    const auto is_term = [&](const Record* input) {
      return input->output.size() == 1 || known.at(input).is_of_batch_means;
    };
    const bool opens = known.at(record).has_batch_mean && std::ranges::all_of(inputs, is_term);
    if (opens) reached.insert(inputs.begin(), inputs.end());
    if (record->scalars)
      shared_.push_back(opens ? record->scalars->constant : record->scalars->output);
  }
  std::erase_if(shared_, [](const Array& x) { return !x.defined(); });
}

std::vector<Invariant> LossTerms::invariants(const Invariant& whole, const Array& loss,
                                             bool with_gpu) const {
  std::vector<Invariant> all{whole};
  const auto is_compared = [&](const Array& x) { return with_gpu || x.device().is_cpu(); };
  if (means_.empty()) {
    if (is_compared(loss)) all[0].value = Checksum(loss);
    return all;
  }
  all[0].exact = key_of(whole.exact, shared_.size());
  for (const Mean& mean : means_) {
    all[0].exact = key_of(all[0].exact, mean.record->output.shape(),
                          mean.record->scalars->constant.device().is_cpu());
  }
  for (std::size_t i = 0; i < shared_.size(); ++i) {
    if (!is_compared(shared_[i])) continue;
    all.push_back(whole);
    all.back().key = key_of(whole.key, i);
    all.back().value = Checksum(shared_[i]);
  }
  return all;
}

const Array& LossTerms::denominator_of(const Record& mean) const {
  const Array* divisor = divisor_of(mean);
  return divisor != nullptr ? *divisor : mean.scalars->constant;
}

std::vector<double> LossTerms::numbers() const {
  std::vector<double> all;
  for (const auto& [record, inner, below] : means_) {
    const Array& count = denominator_of(*record);
    double counts = 0;  // for one inner mean its denominator, and for more a fingerprint
    for (const Record* mean : inner)
      counts = std::fmod(counts * 1021, 0x1p40) + host_value(denominator_of(*mean));
    all.insert(all.end(), {count.device().is_cpu() ? host_value(count) : 0,
                           static_cast<double>(inner.size()), counts, static_cast<double>(below)});
  }
  return all;
}

void LossTerms::weigh(ProcessGroup& group, const std::vector<std::vector<double>>& all,
                      Source where) {
  for (std::size_t first = 0; const Mean& mean : means_) {
    const auto differs = [&](Number number) {
      return std::ranges::any_of(all, [&](const std::vector<double>& theirs) {
        return theirs[first + number] != all[0][first + number];
      });
    };
    const auto average = [&](const Record* record, Number number) {
      double total = 0;
      for (const std::vector<double>& theirs : all) total += theirs[first + number];
      divisors_[record] = Array::number(total / group.size(), record->output.dtype());
    };
    if (const Array& count = denominator_of(*mean.record); !count.device().is_cpu()) {
      divisors_[mean.record] =
          map("backward", formulas::Divide{}, group.sum("a mean's denominator", where, count),
              Array::number(group.size(), count.dtype()));
    } else if (differs(outer_count)) {
      average(mean.record, outer_count);
    } else if (!divisors_.contains(mean.record) && (differs(inner_counts) || differs(all_below))) {
      // The ranks' own rows may be what an inner mean is over, or the lengths of their samples.
      if (differs(inner_means) || mean.inner.size() != 1 || !differs(inner_counts) ||
          all[0][first + outer_count] == 1) {
        fail<Refusal>(
            "backward at {}: the mean at {} is of other means, whose denominators differ between "
            "the ranks; write dist::batch_mean(items, world) for the one that is over the batch",
            to_string(where), to_string(mean.record->where));
      }
      average(mean.inner[0], inner_counts);
    }
    first += numbers_per_mean;
  }
}

const Array* LossTerms::divisor_of(const Record& record) const {
  const auto found = divisors_.find(&record);
  return found == divisors_.end() ? nullptr : &found->second;
}

std::vector<Denominator> LossTerms::denominators() const {
  std::vector<Denominator> all;
  const auto add = [&](const Record& mean) { all.push_back({mean.where, denominator_of(mean)}); };
  for (const Mean& mean : means_) {
    add(*mean.record);
    const bool has_inner =
        mean.inner.size() == 1 && linearity_of(*mean.inner[0]) == Linearity::batch_mean;
    if (has_inner && mean.inner[0]->output.size() > 1) add(*mean.inner[0]);
  }
  return all;
}

}  // namespace weft
