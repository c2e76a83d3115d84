// Tensor parallelism: linear layers whose weights are partitioned over a group's ranks, which all
// take the same batch.
//
// A `ColumnLinear`, an activation and a `RowLinear` need one collective between them. Dropout
// belongs after the row layer: between the two, all ranks would draw one mask for their parts.
//
// They start as `Linear` does and save whole weights, so either loads the other's. Call `replicate`
// on the model that holds them, with their group or one that contains it.
#pragma once

#include <weft/nn/layers.h>

namespace weft::nn {

/// Takes the whole input, and gives this rank's `group.share` of the outputs.
class WEFT_API ColumnLinear : public Cloneable<ColumnLinear> {
 public:
  ColumnLinear(std::int64_t inputs, std::int64_t outputs, dist::Group group,
               LinearOptions options = {});
  Tensor forward(const Tensor& x) override;
  ColumnLinear blank() const;

  Tensor weight;  ///< [this rank's outputs, inputs]
  Tensor bias;    ///< [this rank's outputs], or undefined

 protected:
  void declare(Members& members) override;

 private:
  std::int64_t outputs_;
  dist::Group ranks_;
};

/// Takes this rank's `group.share` of the inputs, and gives the whole output. It is a collective.
class WEFT_API RowLinear : public Cloneable<RowLinear> {
 public:
  RowLinear(std::int64_t inputs, std::int64_t outputs, dist::Group group,
            LinearOptions options = {});
  Tensor forward(const Tensor& x) override;
  RowLinear blank() const;

  Tensor weight;  ///< [outputs, this rank's inputs]
  Tensor bias;    ///< [outputs], or undefined

 protected:
  void declare(Members& members) override;

 private:
  std::int64_t inputs_;
  dist::Group ranks_;
};

}  // namespace weft::nn
