// Layers, with PyTorch's parameter names, layouts and initialisation.
#pragma once

#include <weft/autograd/ops.h>
#include <weft/nn/module.h>

namespace weft::nn {

struct LinearOptions {
  bool bias = true;
};

/// x · weightᵀ + bias, along the last dimension.
class WEFT_API Linear : public Cloneable<Linear> {
 public:
  Linear(std::int64_t inputs, std::int64_t outputs, LinearOptions options = {});
  Tensor forward(const Tensor& x) override;
  Linear blank() const;

  Tensor weight;  ///< [outputs, inputs]
  Tensor bias;    ///< [outputs], or undefined

 protected:
  void declare(Members& members) override;
};

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  bool bias = true;
  Size2d dilation = 1;
  std::int64_t groups = 1;
};

/// `conv2d`, plus a bias for each filter.
class WEFT_API Conv2d : public Cloneable<Conv2d> {
 public:
  Conv2d(std::int64_t channels, std::int64_t filters, Size2d kernel, Conv2dOptions options = {});
  Tensor forward(const Tensor& x) override;
  Conv2d blank() const;
  /// What it passes to `conv2d`.
  ConvolutionOptions convolution() const;

  Tensor weight;  ///< [filters, channels / groups, height, width]
  Tensor bias;    ///< [filters], or undefined

 protected:
  void declare(Members& members) override;

 private:
  Conv2dOptions options_;
};

/// A row of `weight` for each i64 index: [...] gives [..., width].
class WEFT_API Embedding : public Cloneable<Embedding> {
 public:
  Embedding(std::int64_t count, std::int64_t width);
  Tensor forward(const Tensor& x) override;
  Embedding blank() const { return {weight.shape()[0], weight.shape()[1]}; }

  Tensor weight;  ///< [count, width]

 protected:
  void declare(Members& members) override;
};

/// `dropout` in training, and else the identity.
class WEFT_API Dropout : public Cloneable<Dropout> {
 public:
  explicit Dropout(double probability = 0.5) : probability_(probability) {}
  Tensor forward(const Tensor& x) override;
  Dropout blank() const { return Dropout(probability_); }

 private:
  double probability_;
};

/// `stochastic_depth` in training, and else the identity.
class WEFT_API StochasticDepth : public Cloneable<StochasticDepth> {
 public:
  explicit StochasticDepth(double probability) : probability_(probability) {}
  Tensor forward(const Tensor& x) override;
  StochasticDepth blank() const { return StochasticDepth(probability_); }

 private:
  double probability_;
};

/// Any function without variables of its own, as a layer.
class WEFT_API Lambda : public Cloneable<Lambda> {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}
  Tensor forward(const Tensor& x) override;
  Lambda blank() const { return Lambda(function_); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

/// `gelu` as a layer.
class WEFT_API GELU : public Cloneable<GELU> {
 public:
  explicit GELU(GeluOptions options = {}) : options_(options) {}
  Tensor forward(const Tensor& x) override;
  GELU blank() const { return GELU(options_); }

 private:
  GeluOptions options_;
};

/// `silu` as a layer.
class WEFT_API SiLU : public Cloneable<SiLU> {
 public:
  Tensor forward(const Tensor& x) override;
  static SiLU blank() { return {}; }
};

/// `relu` as a layer.
class WEFT_API ReLU : public Cloneable<ReLU> {
 public:
  Tensor forward(const Tensor& x) override;
  static ReLU blank() { return {}; }
};

/// Joins all dimensions but the first.
class WEFT_API Flatten : public Cloneable<Flatten> {
 public:
  Tensor forward(const Tensor& x) override;
  static Flatten blank() { return {}; }
};

/// `max_pool2d` as a layer.
class WEFT_API MaxPool2d : public Cloneable<MaxPool2d> {
 public:
  explicit MaxPool2d(Size2d kernel, PoolOptions options = {})
      : kernel_(kernel), options_(options) {}
  Tensor forward(const Tensor& x) override;
  MaxPool2d blank() const { return MaxPool2d(kernel_, options_); }

 private:
  Size2d kernel_;
  PoolOptions options_;
};

/// `avg_pool2d` as a layer.
class WEFT_API AvgPool2d : public Cloneable<AvgPool2d> {
 public:
  explicit AvgPool2d(Size2d kernel, PoolOptions options = {})
      : kernel_(kernel), options_(options) {}
  Tensor forward(const Tensor& x) override;
  AvgPool2d blank() const { return AvgPool2d(kernel_, options_); }

 private:
  Size2d kernel_;
  PoolOptions options_;
};

/// `adaptive_avg_pool2d` as a layer.
class WEFT_API AdaptiveAvgPool2d : public Cloneable<AdaptiveAvgPool2d> {
 public:
  explicit AdaptiveAvgPool2d(Size2d size) : size_(size) {}
  Tensor forward(const Tensor& x) override;
  AdaptiveAvgPool2d blank() const { return AdaptiveAvgPool2d(size_); }

 private:
  Size2d size_;
};

}  // namespace weft::nn
