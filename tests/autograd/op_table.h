// The op table. Each row has a row of the same name in make_fixtures.py, which gives its inputs and
// PyTorch's results. ops_test.cpp checks every row in every way.
#pragma once

#include <set>

#include "autograd/ops/rules.h"
#include "tensor/kernels/bfloat16.h"
#include "tests/support/support.h"

namespace weft::test {

using In = const std::vector<Tensor>&;
using Function = std::function<Tensor(In)>;

inline Tensor batch_norm(In x, bool relu, bool training) {
  nn::BatchNorm norm(x[1].size());
  norm.to(computed(x[0].dtype()));
  norm.to(device());
  norm.train(training);
  norm.weight = x[1];
  norm.bias = x[2];
  assign(norm.running_mean, full(x[1].shape(), 0.5));
  assign(norm.running_var, full(x[1].shape(), 4));
  return relu ? norm.with_relu(x[0]) : norm(x[0]);
}

inline const std::map<std::string, Function> table{
    {"add", [](In x) { return x[0] + x[1]; }},
    {"add, broadcasting", [](In x) { return x[0] + x[1]; }},
    {"subtract", [](In x) { return x[0] - x[1]; }},
    {"multiply", [](In x) { return x[0] * x[1]; }},
    {"multiply by a scalar", [](In x) { return x[0] * x[1]; }},
    {"divide", [](In x) { return x[0] / x[1]; }},
    {"negate", [](In x) { return -x[0]; }},
    {"numbers on the right", [](In x) { return ((x[0] + 1.5) * 3 - 2) / 7; }},
    {"numbers on the left", [](In x) { return 2 - 3 * (7 / (1.5 + x[0])); }},
    {"add_all",
     [](In x) {
       return add_all({x[0], x[1], x[0]});
     }},
    {"square", [](In x) { return square(x[0]); }},
    {"sqrt", [](In x) { return sqrt(x[0]); }},
    {"exp", [](In x) { return exp(x[0]); }},
    {"log", [](In x) { return log(x[0]); }},
    {"tanh", [](In x) { return tanh(x[0]); }},
    {"relu", [](In x) { return relu(x[0]); }},
    {"detach", [](In x) { return x[0] * detach(x[1]).to(x[0].dtype()); }},
    {"to",
     [](In x) { return x[0].to(DType::f64).to(Device::cpu()).to(x[0].dtype()).to(device()); }},
    {"sum", [](In x) { return sum(x[0]); }},
    {"sum over rows", [](In x) { return sum(x[0], 0); }},
    {"sum over two dimensions",
     [](In x) {
       return sum(x[0], {0, -1}, {.keepdims = true});
     }},
    {"mean", [](In x) { return mean(x[0]); }},
    {"mean over a dimension", [](In x) { return mean(x[0], 1); }},
    {"softmax", [](In x) { return softmax(x[0], -1); }},
    {"softmax over the middle", [](In x) { return softmax(x[0], 1); }},
    {"log_softmax", [](In x) { return log_softmax(x[0], -1); }},
    {"log_softmax over rows", [](In x) { return log_softmax(x[0], 0); }},
    {"reshape",
     [](In x) {
       return reshape(x[0], {-1, 2, 2});
     }},
    {"flatten", [](In x) { return flatten(x[0], 1); }},
    {"transpose", [](In x) { return transpose(x[0], 0, -1); }},
    {"permute",
     [](In x) {
       return permute(x[0], {1, 2, 0});
     }},
    {"broadcast_to",
     [](In x) {
       return broadcast_to(x[0], {2, x[0].shape()[0], 4});
     }},
    {"slice", [](In x) { return slice(x[0], 1, 1, -1); }},
    {"cat",
     [](In x) {
       return cat({x[0], x[1], x[0]});
     }},
    {"cat along columns", [](In x) { return cat(x, 1); }},
    {"index_select", [](In x) { return index_select(x[0], 0, x[1]); }},
    {"index_select columns", [](In x) { return index_select(x[0], 1, x[1]); }},
    {"gather", [](In x) { return gather(x[0], 1, x[1]); }},
    {"matmul", [](In x) { return matmul(x[0], x[1]); }},
    {"matmul over rows", [](In x) { return matmul(x[0], x[1]); }},
    {"matmul of batches", [](In x) { return matmul(x[0], x[1]); }},
    {"matmul of a batch and a matrix", [](In x) { return matmul(x[0], x[1]); }},
    {"matmul of a matrix and a vector", [](In x) { return matmul(x[0], x[1]); }},
    {"matmul of a vector and a batch", [](In x) { return matmul(x[0], x[1]); }},
    {"matmul of vectors", [](In x) { return matmul(x[0], x[1]); }},
    {"linear", [](In x) { return linear(x[0], x[1], x[2]); }},
    {"linear of a batch, without a bias", [](In x) { return linear(x[0], x[1]); }},
    {"linear of no inputs", [](In x) { return linear(x[0], x[1], x[2]); }},
    {"conv2d", [](In x) { return conv2d(x[0], x[1]); }},
    {"conv2d with stride and padding",
     [](In x) {
       return conv2d(x[0], x[1], {.stride = {2, 3}, .padding = {1, 2}});
     }},
    {"adaptive_avg_pool2d",
     [](In x) {
       return adaptive_avg_pool2d(x[0], {2, 3});
     }},
    {"standardize", [](In x) { return nn::standardize(x[0], {}); }},
    {"batch_norm", [](In x) { return batch_norm(x, false, true); }},
    {"batch_norm of images, with relu", [](In x) { return batch_norm(x, true, true); }},
    {"batch_norm in evaluation", [](In x) { return batch_norm(x, true, false); }},
    {"cross_entropy", [](In x) { return losses::cross_entropy(x[0], x[1]); }},
    {"barlow_twins", [](In x) { return losses::barlow_twins(x[0], x[1], {}); }},
    {"rsqrt", [](In x) { return rsqrt(x[0]); }},
    {"expm1", [](In x) { return expm1(x[0]); }},
    {"log1p", [](In x) { return log1p(x[0]); }},
    {"sin", [](In x) { return sin(x[0]); }},
    {"cos", [](In x) { return cos(x[0]); }},
    {"erf", [](In x) { return erf(x[0]); }},
    {"sigmoid", [](In x) { return sigmoid(x[0]); }},
    {"softplus", [](In x) { return softplus(x[0]); }},
    {"silu", [](In x) { return silu(x[0]); }},
    {"gelu", [](In x) { return gelu(x[0]); }},
    {"abs", [](In x) { return abs(x[0]); }},
    {"leaky_relu", [](In x) { return leaky_relu(x[0]); }},
    {"sign", [](In x) { return sign(2 * x[0]) * x[0]; }},
    {"floor", [](In x) { return floor(2 * x[0]) * x[0]; }},
    {"ceil", [](In x) { return ceil(2 * x[0]) * x[0]; }},
    {"round", [](In x) { return round(2 * x[0]) * x[0]; }},
    {"gelu with tanh", [](In x) { return gelu(x[0], {.approximate = true}); }},
    {"clamp", [](In x) { return clamp(x[0], -1, 1); }},
    {"maximum", [](In x) { return maximum(x[0], x[1]); }},
    {"minimum", [](In x) { return minimum(x[0], x[1]); }},
    {"pow", [](In x) { return pow(x[0], x[1]); }},
    {"pow with numbers", [](In x) { return pow(x[0], 3) + pow(1.5, x[0]) + pow(x[0], 0); }},
    {"comparisons",
     [](In x) {
       return where(x[0] < x[1], x[0], x[1] * x[1]) + where(x[0] >= 0, x[1], 2) +
              where(1 > x[1], 3, x[0]);
     }},
    {"masks",
     [](In x) {
       return masked_fill(x[0], (equal(x[1], 0) | (x[0] > 1)) ^ (~not_equal(x[1], 1) & (x[0] <= 0)),
                          7);
     }},
    {"any and all",
     [](In x) {
       return where(any(x[0] > 1, 1, {.keepdims = true}) & ~all(x[0] > -1, 0), x[0], -x[0]);
     }},
    {"tril", [](In x) { return tril(x[0], -1); }},
    {"triu", [](In x) { return triu(x[0], 1); }},
    {"max",
     [](In x) {
       return max(x[0], {1, 2});
     }},
    {"min", [](In x) { return min(x[0], 1, {.keepdims = true}); }},
    {"argmax", [](In x) { return gather(x[1], 1, argmax(x[0], 1, {.keepdims = true})) + x[0]; }},
    {"argmin", [](In x) { return argmin(x[0], -1).to(x[0].dtype()) * sum(x[0], -1); }},
    {"var",
     [](In x) {
       return var(x[0], {1, 2});
     }},
    {"stddev", [](In x) { return stddev(x[0], 1, {.correction = 0, .keepdims = true}); }},
    {"norm", [](In x) { return norm(x[0]); }},
    {"other norms",
     [](In x) {
       return norm(x[0], 1, {.p = 1}) + norm(x[0], 1, {.p = 3}) + norm(x[0], 1, {.p = INFINITY});
     }},
    {"logsumexp",
     [](In x) {
       return logsumexp(x[0], {1, -1});
     }},
    {"cumsum", [](In x) { return cumsum(x[0], 1) + cumsum(x[0], 0); }},
    {"sort", [](In x) { return sort(x[0]).values; }},
    {"argsort",
     [](In x) { return argsort(x[0], 0, {.descending = true}).to(x[0].dtype()) * x[0]; }},
    {"topk",
     [](In x) { return topk(x[0], 2, 1).values + topk(x[0], 2, 1, {.largest = false}).values; }},
    {"select", [](In x) { return select(x[0], 1, -2); }},
    {"expand",
     [](In x) {
       return expand(x[0], {2, -1, 3});
     }},
    {"squeeze and unsqueeze", [](In x) { return unsqueeze(squeeze(x[0], 1), -1) * squeeze(x[1]); }},
    {"split",
     [](In x) {
       return split(x[0], 2, 1)[1] * split(x[0], 2, 1)[2] + split_sizes(x[0], {3, 0, 2}, -1)[2];
     }},
    {"stack",
     [](In x) {
       return stack({x[0], x[1], x[0]}, -2);
     }},
    {"diagonal",
     [](In x) {
       return cat({diagonal(x[0]), diagonal(x[0], -2), diagonal(x[0], 1), diagonal(x[0], 9)}, -1);
     }},
    {"diag_embed", [](In x) { return diag_embed(x[0]); }},
    {"flip",
     [](In x) {
       return flip(x[0], {0, -1});
     }},
    {"roll", [](In x) { return roll(roll(x[0], -7, 1), 1, 0); }},
    {"pad", [](In x) { return pad(x[0], 0, 1, 2, {.value = 3}); }},
    {"pad, reflect", [](In x) { return pad(x[0], -1, 2, 1, {.mode = Padding::reflect}); }},
    {"pad, replicate", [](In x) { return pad(x[0], -1, 2, 1, {.mode = Padding::replicate}); }},
    {"pad, circular", [](In x) { return pad(x[0], -1, 2, 1, {.mode = Padding::circular}); }},
    {"scatter_add", [](In x) { return scatter_add(x[0], 1, x[1], x[2]); }},
    {"one_hot", [](In x) { return one_hot(x[1], 5).to(x[0].dtype()) * x[0]; }},
    {"conv2d with dilation",
     [](In x) {
       return conv2d(x[0], x[1], {.stride = {1, 2}, .padding = 1, .dilation = {2, 3}});
     }},
    {"conv2d with groups", [](In x) { return conv2d(x[0], x[1], {.groups = 2}); }},
    {"max_pool2d", [](In x) { return max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); }},
    {"max_pool2d with ceil_mode",
     [](In x) {
       return max_pool2d(x[0], {2, 3}, {.ceil_mode = true});
     }},
    {"avg_pool2d",
     [](In x) {
       return avg_pool2d(x[0], 3, {.stride = {2, 3}, .padding = 1, .ceil_mode = true});
     }},
    {"avg_pool2d without its padding",
     [](In x) { return avg_pool2d(x[0], 2, {.padding = 1, .count_include_pad = false}); }},
    {"adaptive_max_pool2d",
     [](In x) {
       return adaptive_max_pool2d(x[0], {2, 3});
     }},
    {"resize, nearest",
     [](In x) {
       return resize(x[0], {2, 7}, {.mode = Interpolation::nearest});
     }},
    {"resize, bilinear",
     [](In x) {
       return resize(x[0], {2, 4}, {.mode = Interpolation::bilinear});
     }},
    {"resize, bilinear by corners",
     [](In x) {
       return resize(x[0], {2, 4}, {.mode = Interpolation::bilinear, .align_corners = true});
     }},
    {"resize, bilinear with antialiasing",
     [](In x) {
       return resize(x[0], {2, 4}, {.mode = Interpolation::bilinear, .antialias = true});
     }},
    {"resize, bicubic",
     [](In x) {
       return resize(x[0], {2, 4}, {.mode = Interpolation::bicubic});
     }},
    {"resize, bicubic by corners",
     [](In x) {
       return resize(x[0], {2, 4}, {.mode = Interpolation::bicubic, .align_corners = true});
     }},
    {"resize, bicubic with antialiasing",
     [](In x) {
       return resize(x[0], {2, 4}, {.mode = Interpolation::bicubic, .antialias = true});
     }},
    {"attention", [](In x) { return attention(x[0], x[1], x[2]); }},
    {"attention, causal",
     [](In x) { return attention(x[0], x[1], x[2], {.causal = true, .scale = 0.3}); }},
    {"attention with a mask", [](In x) { return attention(x[0], x[1], x[2], {.mask = x[3] > 0}); }},
    {"attention with a bias", [](In x) { return attention(x[0], x[1], x[2], {.mask = x[3]}); }},
    {"layer_norm", [](In x) { return layer_norm(x[0] + arange(8).to(x[0].dtype()), x[1], x[2]); }},
    {"layer_norm over two dimensions", [](In x) { return layer_norm(x[0], x[1], {}, 0.1); }},
    {"rms_norm", [](In x) { return rms_norm(x[0], x[1]); }},
    {"group_norm", [](In x) { return group_norm(x[0], 2, x[1], x[2]); }},
    {"add_relu", [](In x) { return add_relu(x[0], x[1]); }},
    {"embedding",
     [](In x) {
       nn::Embedding table(4, 3);
       table.weight = x[0];
       return table(x[1]);
     }},
    {"cross_entropy with smoothing and an ignored index",
     [](In x) {
       return losses::cross_entropy(slice(x[0], 0, 0, x[1].size() + 2),
                                    cat({x[1], tensor<std::int64_t>({-1, 2})}), {},
                                    {.label_smoothing = 0.2, .ignore_index = -1});
     }},
    {"cross_entropy with soft labels",
     [](In x) {
       return losses::cross_entropy(x[0] + arange(5).to(x[0].dtype()), softmax(x[1], 0), {},
                                    {.label_smoothing = 0.1});
     }},
    {"mse", [](In x) { return losses::mse(x[0], x[1]); }},
    {"l1", [](In x) { return losses::l1(x[0], x[1]); }},
    {"huber", [](In x) { return losses::huber(x[0], x[1], {}, {.delta = 0.8}); }},
    {"binary_cross_entropy_with_logits",
     [](In x) {
       return losses::binary_cross_entropy_with_logits(x[0], sigmoid(x[1])) +
              losses::binary_cross_entropy_with_logits(
                  x[1], sigmoid(x[0]), {}, {.positive_weight = arange(5).to(x[0].dtype())});
     }},
    {"kl_divergence", [](In x) { return losses::kl_divergence(x[0], x[1]); }},
    {"cosine", [](In x) { return losses::cosine(x[0], x[1] + arange(5).to(x[0].dtype())); }},
};

/// The rows that give f32 for bf16.
inline const std::set<std::string> loss_rows{"cross_entropy",
                                             "cross_entropy with smoothing and an ignored index",
                                             "cross_entropy with soft labels",
                                             "barlow_twins",
                                             "mse",
                                             "l1",
                                             "huber",
                                             "binary_cross_entropy_with_logits",
                                             "kl_divergence",
                                             "cosine"};

/// The rows that take integers too.
inline const std::set<std::string> integer_rows{"add",           "add, broadcasting",
                                                "subtract",      "multiply",
                                                "add_all",       "square",
                                                "relu",          "abs",
                                                "sign",          "maximum",
                                                "minimum",       "comparisons",
                                                "masks",         "sum",
                                                "sum over rows", "max",
                                                "min",           "argmax",
                                                "cumsum",        "sort",
                                                "argsort",       "topk",
                                                "tril",          "triu",
                                                "reshape",       "permute",
                                                "slice",         "cat",
                                                "select",        "expand",
                                                "split",         "stack",
                                                "diagonal",      "diag_embed",
                                                "flip",          "roll",
                                                "pad",           "pad, reflect",
                                                "index_select",  "gather",
                                                "scatter_add",   "one_hot",
                                                "max_pool2d",    "adaptive_max_pool2d"};

}  // namespace weft::test
