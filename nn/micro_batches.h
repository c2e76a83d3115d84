// GradCache: a batch that is too large for memory, taken in chunks with the whole batch's gradient.
#pragma once

#include <weft/nn/module.h>

namespace weft::nn {

struct MicroBatchOptions {
  /// The most samples that a rank takes through the model at a time.
  std::int64_t size = 0;
  /// Lets a batch norm in training, or `batch_mean`, use each chunk's statistics, which is other
  /// mathematics than the whole batch's. Without this, such a model is refused.
  bool per_chunk_statistics = false;
};

/// `model(x)`, with the activations of only one chunk in memory. Take any loss of the result, even
/// one that couples the samples: `backward` differentiates it once, and then replays each chunk.
/// The model must last until then, and its output must have a row for each of the input's.
///
/// It is a collective, and every rank takes the same number of chunks. In a `SampleScope`, a chunk
/// holds all the views of its samples, and they get the dropout that they would in one pass.
WEFT_API Tensor in_micro_batches(Module& model, const Operand& x, const dist::Group& group,
                                 MicroBatchOptions options);

/// The same for a function of several inputs, which all have the same rows. It keeps a copy of `f`.
WEFT_API Tensor in_micro_batches(const std::function<Tensor(const std::vector<Tensor>&)>& f,
                                 const std::vector<Tensor>& inputs, const dist::Group& group,
                                 MicroBatchOptions options, Source where = Source::current());

}  // namespace weft::nn
