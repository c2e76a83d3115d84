#pragma once

#include <weft/dist/group.h>
#include <weft/tensor/error.h>

namespace weft::detail {
class Membership;
}

namespace weft::dist {

/// Workers that each train a copy of a model, and communicate only in the rounds of `optim::DiLoCo`
/// or `optim::LocalSGD`. A worker is one rank, or a group of them. Copies are the same workers.
///
/// Under `weft run --elastic`, workers may join and leave. Under any other launcher they are fixed,
/// and a lost one is an error on all.
class WEFT_API Workers {
 public:
  /// This process alone.
  Workers();
  /// A collective: every `ranks_each` consecutive ranks of `world` are a worker. Under `weft run
  /// --elastic`, `init` gives only one worker's ranks, and the launcher says how many those are.
  explicit Workers(const Group& world, std::optional<int> ranks_each = {},
                   Source where = Source::current());

  /// This worker's ranks, to replicate or shard the model over.
  const Group& group() const;

  /// The number of workers. Elastic ones learn it, and their `place`, when their optimizer is made,
  /// and again with each round.
  int count() const;
  /// This worker's index among them, from 0.
  int place() const;
  /// This rank's part of `items`, which are split over the workers, and then over each one's ranks.
  Share share(std::int64_t items) const;

 private:
  friend class detail::Membership;
  std::shared_ptr<detail::Membership> membership_;
};

/// The coordinator has ended the job while this worker was still in it, or waiting to join.
class WEFT_API JobEnded : public Error {
 public:
  using Error::Error;
};

}  // namespace weft::dist
