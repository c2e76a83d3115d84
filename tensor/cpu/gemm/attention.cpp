// Attention a block of scores at a time, as in FlashAttention (Dao et al., 2022). Forward keeps a
// running maximum and sum for each query. Backward computes each block's weights again, from the
// last of those. In bf16, scores and sums are in f32, and each matmul's operands are rounded.
#include <numeric>
#include <utility>

#include "tensor/compute.h"
#include "tensor/cpu/gemm/microkernel.h"
#include "tensor/cpu/simd.h"
#include "tensor/kernels/bfloat16.h"

namespace weft::cpu::gemm {
namespace {

constexpr Index block_queries = 18 * tile_rows;
constexpr Index block_keys = 256;
constexpr Index scores_step = block_keys + 16;  // so that rows meet different sets of the cache
constexpr Index scores_size = block_queries * scores_step;
constexpr float infinity = std::numeric_limits<float>::infinity();

// NOLINTNEXTLINE(readability-non-const-parameter)
Vector& vector_at(float* x) { return *reinterpret_cast<Vector*>(x); }

/// exp(x) for x up to about 0. A weight that is too small to matter is 0, since subnormal numbers
/// would slow the matmuls down.
[[gnu::always_inline]] inline Vector weight_of(Vector x) {
  Simd<float> lanes_of_x;
  vector_at(lanes_of_x.values.data()) = x;
  Simd<float> y = lanes_of_x.plain_exp();
  return x >= -60 ? vector_at(y.values.data()) : x < 0 ? 0 : x;
}

float fold(Vector x, const auto& combine) {
  std::array<float, lanes> values;
  vector_at(values.data()) = x;
#pragma GCC unroll 4
  for (Index half = lanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
    for (Index i = 0; i < half; ++i) values[i] = combine(values[i], values[i + half]);
  }
  return values[0];
}

/// Hands out parts of a task's memory.
struct Arena {
  float* next;

  float* take(Index size) { return std::exchange(next, next + divide_up(size, 16) * 16); }
  Panels panels(Index depth, Index columns) {
    return {take(Panels::size(depth, columns)), depth, columns};
  }
  Matrix<float> matrix(Index rows, Index columns) {
    return Matrix<float>::row_major(take(rows * columns), rows, columns);
  }
  template <class T>
  Panels packed(const Matrix<T>& m) {
    const Panels result = panels(divide_up(m.rows, per_word<T>), m.columns);
    result.pack(m);
    return result;
  }
};

/// One head of one sample.
struct Head {
  const Attention& a;
  Index index;

  Index offset_in(const Array& x) const {
    return index / x.shape()[1] * x.strides()[0] + index % x.shape()[1] * x.strides()[1];
  }
  template <class T>
  Matrix<T> of(const Array& x) const {
    return {x.data<T>() + offset_in(x), x.shape()[2], x.shape()[3], x.strides()[2], 1};
  }
  /// How many of the keys from `first` on, up to a block of them, the queries before `end` see.
  Index keys_seen(Index first, Index end) const {
    return std::min(block_keys, std::min(a.causal ? end : INT64_MAX, a.k.shape()[2]) - first);
  }

  /// Scales and masks a query's scores, for `count` keys from `first` on. They are padded with -∞
  /// to whole vectors. Returns the largest.
  float mask(float* scores, Index query, Index first, Index count) const {
    const auto scale = static_cast<float>(a.scale);
    const Index seen = std::max<Index>(keys_seen(first, query + 1), 0);
    const Index at = a.mask.defined() ? offset_in(a.mask) + query * a.mask.strides()[2] +
                                            first * a.mask.strides()[3]
                                      : 0;
    const auto add_mask = [&]<class T>(const T* from) {
      const Index step = a.mask.strides()[3];
      for (Index j = 0; j < seen; ++j) {
        if constexpr (std::is_same_v<T, std::uint8_t>) {
          scores[j] = from[j * step] != 0 ? scores[j] * scale : -infinity;
        } else {
          scores[j] = scores[j] * scale + from[j * step];
        }
      }
    };
    if (a.mask.defined() && a.mask.dtype() == DType::boolean)
      add_mask(a.mask.data<std::uint8_t>() + at);
    if (a.mask.defined() && a.mask.dtype() == DType::bf16) add_mask(a.mask.data<BFloat16>() + at);
    if (a.mask.defined() && a.mask.dtype() == DType::f32) add_mask(a.mask.data<float>() + at);

    const float factor = a.mask.defined() ? 1 : scale;
    Vector key = {};
    for (Index i = 0; i < lanes; ++i) key[i] = static_cast<float>(i);
    Vector largest = Vector{} - infinity;
    for (Index j = 0; j < count; j += lanes, key += static_cast<float>(lanes)) {
      const Vector x = key < static_cast<float>(seen) ? vector_at(scores + j) * factor : -infinity;
      vector_at(scores + j) = x;
      largest = x > largest ? x : largest;
    }
    return fold(largest, [](float x, float y) { return std::max(x, y); });
  }
};

/// Turns scores into exp(score - shift), and returns their sum.
float exponentiate(float* scores, Index count, float shift) {
  Vector sum = {};
  for (Index j = 0; j < count; j += lanes)
    sum += vector_at(scores + j) = weight_of(vector_at(scores + j) - shift);
  return fold(sum, std::plus());
}

void scale_row(float* row, Index size, float factor) {
  for (Index i = 0; i < size; ++i) row[i] *= factor;
}

template <class T>
void store(const Matrix<float>& from, const Matrix<T>& to) {
  for (Index i = 0; i < to.rows; ++i) std::copy_n(from.at(i, 0), to.columns, to.at(i, 0));
}

Matrix<float> zeroed(const Matrix<float>& m) {
  std::fill_n(m.data, m.rows * m.row_step, 0.0F);
  return m;
}

/// Rows that are padded with zeros to whole vectors, as `T`. They are converted in place.
template <class T>
Matrix<T> rounded(const Matrix<float>& m) {
  const Matrix<T> result{reinterpret_cast<T*>(m.data), m.rows, m.columns, m.row_step * per_word<T>,
                         1};
  if constexpr (per_word<T> == 2) {
    for (Index i = 0; i < m.rows; ++i) {
      for (Index j = 0; j < m.columns; j += lanes)
        store_narrowed(vector_at(m.at(i, j)), result.at(i, j), lanes);
    }
  }
  return result;
}

/// The transpose of `m` as words. For bf16 they are made in `memory`.
template <class T>
// NOLINTNEXTLINE(readability-non-const-parameter)
Matrix<float> transposed_words(const Matrix<T>& m, [[maybe_unused]] float* memory) {
  if constexpr (per_word<T> == 2) {
    const Matrix<float> words{memory, divide_up(m.rows, 2), m.columns, scores_step, 1};
    for (Index i = 0; i < m.rows; i += 2)
      interleave(m.at(i, 0), i + 1 < m.rows ? m.at(i + 1, 0) : nullptr, m.columns,
                 words.at(i / 2, 0));
    return words.transposed();
  } else {
    return m.transposed();
  }
}

/// `multiply_block`, where `a` is in words of `T`, and `b_row` counts elements.
template <class T>
void multiply_as(const Matrix<float>& a, const Panels& b, Index b_row, const Matrix<float>& out,
                 bool add, Prefetches& prefetches) {
  multiply_block(a, b, b_row / per_word<T>, out, add, per_word<T> == 2, prefetches);
}

/// The columns of `b` from `first` on, which starts a panel.
Panels from_column(const Panels& b, Index first) {
  return {b.at(0, first), b.depth, b.columns - first};
}

/// The queries from `top` to `bottom`.
template <class T>
void attend(const Head& head, Index top, Index bottom, const Panels& keys, const Panels& values,
            Arena arena) {
  float* const memory = arena.take(scores_size);
  const Matrix<float> q = words_of(head.of<T>(head.a.q).row_range(top, bottom));
  const Matrix<T> result = head.of<T>(head.a.out).row_range(top, bottom);
  const Matrix<float> out = arena.matrix(q.rows, result.columns);
  std::array<float, block_queries> largest;
  std::array<float, block_queries> sums{};
  largest.fill(std::numeric_limits<float>::lowest());
  Prefetches prefetches;
  for (Index i = 0; i < q.rows; ++i) prefetches.add(result.at(i, 0), out.columns / per_word<T>);
  for (Index i = 0; i < q.rows; ++i) prefetches.add(q.at(q.rows + i, 0), q.columns);
  for (Index first = 0, count = 0; (count = head.keys_seen(first, bottom)) > 0; first += count) {
    const Matrix<float> scores{memory, q.rows, count, scores_step, 1};
    multiply_as<T>(q, from_column(keys, first), 0,
                   scores.column_range(0, divide_up(count, lanes) * lanes), false, prefetches);
    std::array<float, block_queries> before = largest;
    for (Index i = 0; i < q.rows; ++i)
      largest[i] = std::max(largest[i], head.mask(scores.at(i, 0), top + i, first, count));
    for (Index i = 0; i < q.rows; ++i) {
      if (first > 0 && largest[i] != before[i]) {
        const float factor = std::exp(before[i] - largest[i]);
        sums[i] *= factor;
        scale_row(out.at(i, 0), out.columns, factor);
      }
      sums[i] += exponentiate(scores.at(i, 0), count, largest[i]);
    }
    multiply_as<T>(words_of(rounded<T>(scores)), values, first, out, first > 0, prefetches);
  }
  for (Index i = 0; i < q.rows; ++i) {
    scale_row(out.at(i, 0), out.columns, sums[i] == 0 ? 0 : 1 / sums[i]);
    if (!head.a.log_sums.defined()) continue;
    const Index query = head.index * head.a.q.shape()[2] + top + i;
    head.a.shifts.data<float>()[query] = largest[i];
    head.a.log_sums.data<float>()[query] = sums[i] == 0 ? 0 : std::log(sums[i]);
  }
  store(out, result);
}

/// One task of backward: some blocks of a head's keys.
template <class T>
class HeadGradients {
 public:
  HeadGradients(const Head& head, const AttentionGradients& g, Arena arena)
      : head_(head),
        g_(g),
        q_(head.of<T>(head.a.q)),
        upstream_(head.of<T>(g.out)),
        dq_(zeroed(arena.matrix(q_.rows, q_.columns))),
        packed_q_(arena.packed(q_)),
        packed_upstream_(arena.packed(upstream_)),
        means_(arena.take(q_.rows)),
        weights_(arena.take(scores_size)),
        derivatives_(arena.take(scores_size)),
        pairs_(arena.take(scores_size / 2)),
        rest_(arena) {
    const Matrix<T> out = head.of<T>(head.a.out);
    for (Index i = 0; i < q_.rows; ++i) {
      const T* y = out.at(i, 0);
      const T* upstream = upstream_.at(i, 0);
      float mean = 0;
#pragma omp simd reduction(+ : mean)
      for (Index j = 0; j < out.columns; ++j) mean += y[j] * upstream[j];
      means_[i] = mean;
    }
  }

  /// The sum over the keys that were added.
  const Matrix<float>& dq() const { return dq_; }

  static Index memory_for(const Attention& a) {
    const Index queries = a.q.shape()[2];
    const Index widest = std::max(a.q.shape()[3], a.v.shape()[3]);
    return 3 * Panels::size(queries, widest) + 2 * Panels::size(widest, block_keys) +
           3 * Panels::size(block_keys, widest) + 3 * scores_size + queries + 16;
  }

  void add_keys(Index first) {
    const Index end = std::min(first + block_keys, head_.a.k.shape()[2]);
    const auto block_of = [&](const Array& x) { return head_.of<T>(x).row_range(first, end); };
    const Matrix<T> k = block_of(head_.a.k);
    const Matrix<T> v = block_of(head_.a.v);
    Arena arena = rest_;
    const Panels keys = arena.packed(k);
    const Panels keys_transposed = arena.packed(k.transposed());
    const Panels values_transposed = arena.packed(v.transposed());
    const Matrix<float> dk = zeroed(arena.matrix(k.rows, k.columns));
    const Matrix<float> dv = zeroed(arena.matrix(v.rows, v.columns));
    const Index height = even_part(q_.rows, block_queries, tile_rows);
    for (Index top = head_.a.causal ? first : 0; top < q_.rows; top += height) {
      const Index bottom = std::min(top + height, q_.rows);
      const Index count = head_.keys_seen(first, bottom);
      const Index padded = divide_up(count, lanes) * lanes;
      const Matrix<float> weights{weights_, bottom - top, count, scores_step, 1};
      const Matrix<float> derivatives{derivatives_, bottom - top, count, scores_step, 1};
      multiply_as<T>(words_of(q_.row_range(top, bottom)), keys_transposed, 0,
                     weights.column_range(0, padded), false, none_);
      multiply_as<T>(words_of(upstream_.row_range(top, bottom)), values_transposed, 0,
                     derivatives.column_range(0, padded), false, none_);
      for (Index i = top; i < bottom; ++i)
        through_softmax(weights.at(i - top, 0), derivatives.at(i - top, 0), i, first, count);
      multiply_as<T>(transposed_words(rounded<T>(weights), pairs_), packed_upstream_, top,
                     dv.row_range(0, count), true, none_);
      const Matrix<T> operand = rounded<T>(derivatives);
      multiply_as<T>(transposed_words(operand, pairs_), packed_q_, top, dk.row_range(0, count),
                     true, none_);
      multiply_as<T>(words_of(operand), keys, 0, dq_.row_range(top, bottom), true, none_);
    }
    store(dk, block_of(g_.k));
    store(dv, block_of(g_.v));
  }

 private:
  /// Turns a query's scores into its weights, and the gradient at those into that at q·kᵀ.
  void through_softmax(float* scores, float* gradient, Index query, Index first,
                       Index count) const {
    head_.mask(scores, query, first, count);
    const float log_sum = head_.a.log_sums.data<float>()[head_.index * q_.rows + query];
    const float shift = head_.a.shifts.data<float>()[head_.index * q_.rows + query];
    const float mean = means_[query];
    const auto scale = static_cast<float>(head_.a.scale);
    for (Index j = 0; j < count; j += lanes) {
      const Vector weight = weight_of(vector_at(scores + j) - shift - log_sum);
      vector_at(scores + j) = weight;
      vector_at(gradient + j) = weight * (vector_at(gradient + j) - mean) * scale;
    }
  }

  Head head_;
  const AttentionGradients& g_;
  Matrix<T> q_;
  Matrix<T> upstream_;
  Matrix<float> dq_;
  Panels packed_q_;
  Panels packed_upstream_;
  float* means_;  // for each query, of the gradient at its weights, under those weights
  float* weights_;
  float* derivatives_;
  float* pairs_;
  Arena rest_;
  Prefetches none_;
};

Index work_of(const Attention& a) {
  return (a.q.size() + a.out.size()) * a.k.shape()[2] / multiplications_per_element;
}

/// The tasks for each head, so that few heads still keep all threads busy.
Index parts_for(const Attention& a, Index blocks) {
  const Index heads = a.q.shape()[0] * a.q.shape()[1];
  const Index workers = threads_for(work_of(a));
  return heads >= 4 * workers ? 1 : std::min(blocks, workers / std::gcd(heads, workers));
}

template <class T>
void attention_as(const Attention& a) {
  const Index queries = a.q.shape()[2];
  const Index keys = a.k.shape()[2];
  const Index height = even_part(queries, block_queries, tile_rows);
  const Index parts = parts_for(a, divide_up(queries, height));
  const Index size = Panels::size(a.k.shape()[3], keys) + Panels::size(keys, a.v.shape()[3]) +
                     scores_size + block_queries * a.v.shape()[3];
  tasks_with_scratch(
      // NOLINTNEXTLINE(readability-non-const-parameter)
      a.q.shape()[0] * a.q.shape()[1] * parts, work_of(a), size, [&](Index task, float* memory) {
        const Head head{a, task / parts};
        Arena arena{memory};
        const Panels keys_transposed = arena.packed(head.of<T>(a.k).transposed());
        const Panels values = arena.packed(head.of<T>(a.v));
        for (Index top = task % parts * height; top < queries; top += parts * height)
          attend<T>(head, top, std::min(top + height, queries), keys_transposed, values, arena);
      });
}

template <class T>
void attention_backward_as(const Attention& a, const AttentionGradients& g) {
  const Index heads = a.q.shape()[0] * a.q.shape()[1];
  const Index keys = a.k.shape()[2];
  const Index parts = parts_for(a, divide_up(keys, block_keys));
  const Array partials = parts > 1 ? scratch({parts, a.q.size()}) : Array();
  tasks_with_scratch(
      // NOLINTNEXTLINE(readability-non-const-parameter)
      heads * parts, work_of(a), HeadGradients<T>::memory_for(a), [&](Index task, float* memory) {
        const Head head{a, task / parts};
        HeadGradients<T> gradients(head, g, {memory});
        for (Index first = task % parts * block_keys; first < keys; first += parts * block_keys)
          gradients.add_keys(first);
        if (parts == 1) return store(gradients.dq(), head.of<T>(g.q));
        const Array own = partials.slice(0, task % parts, task % parts + 1).reshape(a.q.shape());
        store(gradients.dq(), head.of<float>(own));
      });
  if (parts > 1)
    copy_into(reduce("attention", formulas::Sum{}, partials, 0, DType::f32).reshape(a.q.shape()),
              g.q);
}

}  // namespace

bool pairs_up(const Attention& a) {
  return pairs_up(a.q, 3) && pairs_up(a.k, 3) && pairs_up(a.v, 3);
}

void attention(const Attention& a) {
  if constexpr (has_pairs) {
    if (a.q.dtype() == DType::bf16) return attention_as<BFloat16>(a);
  }
  attention_as<float>(a);
}

void attention_backward(const Attention& a, const AttentionGradients& gradients) {
  if constexpr (has_pairs) {
    if (a.q.dtype() == DType::bf16) {
      AttentionGradients g = gradients;
      if (!pairs_up(g.out, 3)) g.out = g.out.contiguous().clone();
      return attention_backward_as<BFloat16>(a, g);
    }
  }
  attention_backward_as<float>(a, gradients);
}

}  // namespace weft::cpu::gemm
