// The differentiable ops. Names and broadcasting are NumPy's, and a negative dimension counts from
// the end. The tensors of one op must have one dtype and one device.
#pragma once

#include <weft/autograd/image_ops.h>
#include <weft/autograd/layer_ops.h>
#include <weft/autograd/tensor.h>

#include <optional>
#include <string_view>

namespace weft {

// Arithmetic. A number takes the dtype of the tensor beside it. Integers wrap, and don't divide.

WEFT_API Tensor operator+(const Operand& a, const Operand& b);
WEFT_API Tensor operator-(const Operand& a, const Operand& b);
WEFT_API Tensor operator*(const Operand& a, const Operand& b);
WEFT_API Tensor operator/(const Operand& a, const Operand& b);
WEFT_API Tensor operator+(const Operand& a, detail::Number b);
WEFT_API Tensor operator-(const Operand& a, detail::Number b);
WEFT_API Tensor operator*(const Operand& a, detail::Number b);
WEFT_API Tensor operator/(const Operand& a, detail::Number b);
WEFT_API Tensor operator+(detail::Number a, const Operand& b);
WEFT_API Tensor operator-(detail::Number a, const Operand& b);
WEFT_API Tensor operator*(detail::Number a, const Operand& b);
WEFT_API Tensor operator/(detail::Number a, const Operand& b);
WEFT_API Tensor operator-(const Operand& x);

/// NaN wins. Where the two are equal, each gets half of the gradient.
WEFT_API Tensor maximum(const Operand& a, const Operand& b);
/// As `maximum`, in NaN and in the gradient.
WEFT_API Tensor minimum(const Operand& a, const Operand& b);
WEFT_API Tensor pow(const Operand& base, const Operand& exponent);
WEFT_API Tensor pow(const Operand& base, double exponent);
WEFT_API Tensor pow(double base, const Operand& exponent);

/// The elementwise sum of one or more tensors of one shape.
WEFT_API Tensor add_all(const std::vector<Tensor>& terms, Source where = Source::current());

// Functions of each element.

namespace detail {
/// Applies the function of this name in tensor/kernels/unary.h.
WEFT_API Tensor unary(std::string_view name, const Operand& x);
}  // namespace detail

inline Tensor square(const Operand& x) { return detail::unary("square", x); }
inline Tensor sqrt(const Operand& x) { return detail::unary("sqrt", x); }
inline Tensor exp(const Operand& x) { return detail::unary("exp", x); }
inline Tensor log(const Operand& x) { return detail::unary("log", x); }
inline Tensor tanh(const Operand& x) { return detail::unary("tanh", x); }
/// max(x, 0). Its derivative at 0 is 0.
inline Tensor relu(const Operand& x) { return detail::unary("relu", x); }
WEFT_API Tensor leaky_relu(const Operand& x, double slope = 0.01);
/// 1 / sqrt(x).
inline Tensor rsqrt(const Operand& x) { return detail::unary("rsqrt", x); }
/// exp(x) - 1, accurate near 0.
inline Tensor expm1(const Operand& x) { return detail::unary("expm1", x); }
/// log(1 + x), accurate near 0.
inline Tensor log1p(const Operand& x) { return detail::unary("log1p", x); }
inline Tensor sin(const Operand& x) { return detail::unary("sin", x); }
inline Tensor cos(const Operand& x) { return detail::unary("cos", x); }
inline Tensor erf(const Operand& x) { return detail::unary("erf", x); }
inline Tensor sigmoid(const Operand& x) { return detail::unary("sigmoid", x); }
/// log(1 + exp(x)), without overflow.
inline Tensor softplus(const Operand& x) { return detail::unary("softplus", x); }
/// x · sigmoid(x).
inline Tensor silu(const Operand& x) { return detail::unary("silu", x); }

struct GeluOptions {
  /// Takes the formula with tanh, as GPT-2 does, in place of the one with erf.
  bool approximate = false;
};
WEFT_API Tensor gelu(const Operand& x, GeluOptions options = {});

/// Its derivative at 0 is 0.
inline Tensor abs(const Operand& x) { return detail::unary("abs", x); }
/// Either limit may be infinite. At a limit the derivative is 1.
WEFT_API Tensor clamp(const Operand& x, double low, double high);

// These have derivative 0.

/// That of NaN is 0.
inline Tensor sign(const Operand& x) { return detail::unary("sign", x); }
inline Tensor floor(const Operand& x) { return detail::unary("floor", x); }
inline Tensor ceil(const Operand& x) { return detail::unary("ceil", x); }
/// A half goes to the even neighbour.
inline Tensor round(const Operand& x) { return detail::unary("round", x); }

// Comparisons and masks, which are bool and have no gradient.

WEFT_API Tensor operator<(const Operand& a, const Operand& b);
WEFT_API Tensor operator<=(const Operand& a, const Operand& b);
WEFT_API Tensor operator>(const Operand& a, const Operand& b);
WEFT_API Tensor operator>=(const Operand& a, const Operand& b);
WEFT_API Tensor operator<(const Operand& a, detail::Number b);
WEFT_API Tensor operator<=(const Operand& a, detail::Number b);
WEFT_API Tensor operator>(const Operand& a, detail::Number b);
WEFT_API Tensor operator>=(const Operand& a, detail::Number b);
WEFT_API Tensor operator<(detail::Number a, const Operand& b);
WEFT_API Tensor operator<=(detail::Number a, const Operand& b);
WEFT_API Tensor operator>(detail::Number a, const Operand& b);
WEFT_API Tensor operator>=(detail::Number a, const Operand& b);
/// A bool mask. There is no `==`, since C++ expects one bool of that.
WEFT_API Tensor equal(const Operand& a, const Operand& b);
WEFT_API Tensor equal(const Operand& a, detail::Number b);
WEFT_API Tensor not_equal(const Operand& a, const Operand& b);
WEFT_API Tensor not_equal(const Operand& a, detail::Number b);
WEFT_API Tensor is_nan(const Operand& x);
WEFT_API Tensor is_finite(const Operand& x);

WEFT_API Tensor operator&(const Operand& a, const Operand& b);
WEFT_API Tensor operator|(const Operand& a, const Operand& b);
WEFT_API Tensor operator^(const Operand& a, const Operand& b);
WEFT_API Tensor operator~(const Operand& mask);

/// `a` where `mask` is true, and else `b`. All three broadcast.
WEFT_API Tensor where(const Operand& mask, const Tensor& a, const Tensor& b);
WEFT_API Tensor where(const Operand& mask, const Tensor& a, detail::Number b);
WEFT_API Tensor where(const Operand& mask, detail::Number a, const Tensor& b);
/// `x`, with `value` where `mask` is true.
WEFT_API Tensor masked_fill(const Operand& x, const Tensor& mask, detail::Number value);
/// Zeroes what lies above a diagonal of the last two dimensions: the one `offset` columns to the
/// right.
WEFT_API Tensor tril(const Operand& x, std::int64_t offset = 0);
/// As `tril`, but it zeroes what lies below.
WEFT_API Tensor triu(const Operand& x, std::int64_t offset = 0);

// Reductions, over every dimension or over `dims`. Sums run in f64 or i64, whatever the dtype.

struct ReduceOptions {
  /// Leaves each reduced dimension in the shape, with size 1.
  bool keepdims = false;
};

/// The sum of u8 or bool elements is an i64.
WEFT_API Tensor sum(const Operand& x);
WEFT_API Tensor sum(const Operand& x, const Dims& dims, ReduceOptions options = {});
/// The mean of no elements is NaN.
WEFT_API Tensor mean(const Operand& x);
WEFT_API Tensor mean(const Operand& x, const Dims& dims, ReduceOptions options = {});
/// NaN wins, and no elements are an error. Equal extremes share the gradient evenly.
WEFT_API Tensor max(const Operand& x);
WEFT_API Tensor max(const Operand& x, const Dims& dims, ReduceOptions options = {});
/// As `max`, in NaN and in the gradient.
WEFT_API Tensor min(const Operand& x);
WEFT_API Tensor min(const Operand& x, const Dims& dims, ReduceOptions options = {});
/// The i64 index of the first largest element: along `dim`, or among all in row-major order.
WEFT_API Tensor argmax(const Operand& x);
WEFT_API Tensor argmax(const Operand& x, std::int64_t dim, ReduceOptions options = {});
/// As `argmax`, for the smallest.
WEFT_API Tensor argmin(const Operand& x);
WEFT_API Tensor argmin(const Operand& x, std::int64_t dim, ReduceOptions options = {});
/// Takes only a bool mask.
WEFT_API Tensor any(const Operand& mask);
WEFT_API Tensor any(const Operand& mask, const Dims& dims, ReduceOptions options = {});
/// Takes only a bool mask.
WEFT_API Tensor all(const Operand& mask);
WEFT_API Tensor all(const Operand& mask, const Dims& dims, ReduceOptions options = {});

struct VarianceOptions {
  /// The squares are divided by their number minus this. The default is PyTorch's; NumPy's is 0.
  double correction = 1;
  bool keepdims = false;
};
/// The variance, by default unbiased as in PyTorch, and unlike NumPy's.
WEFT_API Tensor var(const Operand& x);
WEFT_API Tensor var(const Operand& x, const Dims& dims, VarianceOptions options = {});
/// The standard deviation, the square root of `var`. At 0 the gradient is 0.
WEFT_API Tensor stddev(const Operand& x);
WEFT_API Tensor stddev(const Operand& x, const Dims& dims, VarianceOptions options = {});

struct NormOptions {
  /// From 1 up, or infinity.
  double p = 2;
  bool keepdims = false;
};
/// (Σ |x|^p)^(1/p). At 0 the gradient is 0.
WEFT_API Tensor norm(const Operand& x);
WEFT_API Tensor norm(const Operand& x, const Dims& dims, NormOptions options = {});

/// log(sum(exp(x))), without overflow.
WEFT_API Tensor logsumexp(const Operand& x);
WEFT_API Tensor logsumexp(const Operand& x, const Dims& dims, ReduceOptions options = {});
/// exp(x) / sum(exp(x)) along `dim`, without overflow.
WEFT_API Tensor softmax(const Operand& x, std::int64_t dim);
/// x - log(sum(exp(x))) along `dim`, without overflow.
WEFT_API Tensor log_softmax(const Operand& x, std::int64_t dim);

// Order along one dimension. NaN is larger than any number, and equal elements keep their order.

/// The running sum of u8 or bool elements is an i64.
WEFT_API Tensor cumsum(const Operand& x, std::int64_t dim);

/// What `sort` and `topk` give. The gradient flows through the values.
struct Sorted {
  Tensor values;
  Tensor indices;  ///< i64: where each value came from
};
struct SortOptions {
  bool descending = false;
};
/// Stable, with NaN larger than any number.
WEFT_API Sorted sort(const Operand& x, std::int64_t dim = -1, SortOptions options = {});
WEFT_API Tensor argsort(const Operand& x, std::int64_t dim = -1, SortOptions options = {});
struct TopkOptions {
  bool largest = true;
};
/// The `k` largest or smallest elements along `dim`, the most extreme first.
WEFT_API Sorted topk(const Operand& x, std::int64_t k, std::int64_t dim = -1,
                     TopkOptions options = {});

// Views, which share their input's memory. Only `reshape` and `flatten` may have to copy.

/// One size may be -1, for whatever is left.
WEFT_API Tensor reshape(const Operand& x, const Shape& shape);
/// Joins the dimensions from `first` on into one.
WEFT_API Tensor flatten(const Operand& x, std::int64_t first = 0);
WEFT_API Tensor transpose(const Operand& x, std::int64_t first, std::int64_t second);
WEFT_API Tensor permute(const Operand& x, const Dims& order);
WEFT_API Tensor broadcast_to(const Operand& x, const Shape& shape);
/// Indices `begin` up to but not including `end`. Negative ones count from the end; any that are
/// out of range are an error.
WEFT_API Tensor slice(const Operand& x, std::int64_t dim, std::int64_t begin, std::int64_t end);

/// The slice at `index` along `dim`, without that dimension.
WEFT_API Tensor select(const Operand& x, std::int64_t dim, std::int64_t index);
/// `broadcast_to`, where -1 keeps a size.
WEFT_API Tensor expand(const Operand& x, const Shape& shape);
/// Without every dimension of size 1, or without `dims`, which must have that size.
WEFT_API Tensor squeeze(const Operand& x);
WEFT_API Tensor squeeze(const Operand& x, const Dims& dims);
/// With a new dimension of size 1, which is `dim` of the result.
WEFT_API Tensor unsqueeze(const Operand& x, std::int64_t dim);
/// Slices of `size` elements, of which the last may be shorter.
WEFT_API std::vector<Tensor> split(const Operand& x, std::int64_t size, std::int64_t dim = 0);
/// Slices of the given sizes, which must add up to that of `dim`.
WEFT_API std::vector<Tensor> split_sizes(const Operand& x, const std::vector<std::int64_t>& sizes,
                                         std::int64_t dim = 0);
/// The elements (i, i + offset) of the last two dimensions.
WEFT_API Tensor diagonal(const Operand& x, std::int64_t offset = 0);

// Joining and indexing. Indices are i64, from 0 up, and may repeat.

WEFT_API Tensor cat(const std::vector<Tensor>& parts, std::int64_t dim = 0,
                    Source where = Source::current());
/// Joins tensors of one shape along a new dimension.
WEFT_API Tensor stack(const std::vector<Tensor>& parts, std::int64_t dim = 0,
                      Source where = Source::current());
/// Square matrices with the last dimension of `x` on their diagonals.
WEFT_API Tensor diag_embed(const Operand& x);
WEFT_API Tensor flip(const Operand& x, const Dims& dims);
/// Index i goes to i + shift, and what falls off one end comes in at the other.
WEFT_API Tensor roll(const Operand& x, std::int64_t shift, std::int64_t dim);

/// What lies beyond an edge. For `abc`, these give `00|abc`, `cb|abc`, `aa|abc` and `bc|abc`.
enum class Padding : std::uint8_t { constant, reflect, replicate, circular };
struct PadOptions {
  Padding mode = Padding::constant;
  double value = 0;
};
/// Adds so many elements before and after those of `dim`.
WEFT_API Tensor pad(const Operand& x, std::int64_t dim, std::int64_t before, std::int64_t after,
                    PadOptions options = {});

/// The slices of `x` along `dim` that the one-dimensional `indices` name.
WEFT_API Tensor index_select(const Operand& x, std::int64_t dim, const Tensor& indices);
/// For `dim` 1, out[i][j] = x[i][indices[i][j]]. In its other dimensions, `indices` has the size of
/// `x`, or size 1.
WEFT_API Tensor gather(const Operand& x, std::int64_t dim, const Tensor& indices);

/// For `dim` 1, a copy of `x` with values[i][j] added at [i][indices[i][j]]. `indices` broadcasts
/// to `values`, which outside `dim` has the shape of `x`.
WEFT_API Tensor scatter_add(const Operand& x, std::int64_t dim, const Tensor& indices,
                            const Tensor& values);
/// i64 [..., classes], with a 1 at each index.
WEFT_API Tensor one_hot(const Operand& indices, std::int64_t classes);

// Matrix multiplication.

/// The matrix product over the last two dimensions; those before them broadcast. A vector is a row
/// on the left, and a column on the right.
WEFT_API Tensor matmul(const Operand& a, const Operand& b);

/// x · weightᵀ + bias, for `x` [..., inputs], `weight` [outputs, inputs] and `bias` [outputs]. The
/// bias may be undefined.
WEFT_API Tensor linear(const Operand& x, const Tensor& weight, const Tensor& bias = {});

struct AttentionOptions {
  /// [queries, keys], or with all the dimensions of the scores, of which any may be 1: for padded
  /// keys, [batch, 1, 1, keys]. It is true where a query may see a key, or else of the queries'
  /// dtype, and added to the scores.
  Tensor mask = {};
  /// Query i sees only keys 0 to i.
  bool causal = false;
  /// By default, 1 / √width.
  std::optional<double> scale = {};
};

/// softmax(q · kᵀ · scale) · v, for `q` [..., queries, width], `k` [..., keys, width] and `v`
/// [..., keys, any]. A query that sees no key gets zeros. Its memory is linear in the sequence,
/// since it takes a block of queries at a time and computes the scores again for the gradient.
WEFT_API Tensor attention(const Operand& q, const Tensor& k, const Tensor& v,
                          const AttentionOptions& options = {});

}  // namespace weft
