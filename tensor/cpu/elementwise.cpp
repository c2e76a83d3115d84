// Elementwise kernels. They walk arrays of one shape and any strides together, a row at a time.
#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/simd.h"
#include "tensor/kernels/dispatch.h"
#include "tensor/kernels/loops.h"
#include "tensor/kernels/unary.h"

namespace weft::cpu {
namespace {

/// The same evenly strided range of up to three arrays.
struct Row {
  Index size;
  std::array<std::byte*, 3> starts;
  std::array<Index, 3> strides;

  template <class T>
  T* start(std::size_t operand) const {
    return reinterpret_cast<T*>(starts[operand]);
  }
};

/// Calls `body` on rows that cover the operands once, in the memory order of the first, and on
/// several threads if there is enough to do. `cost` is that of an element, relative to a copy.
void for_each_row(std::initializer_list<const Array*> operands, Index cost,
                  const std::function<void(const Row&)>& body) {
  const Loops loops(operands);
  std::array<std::byte*, 3> bases{};
  Loops::Steps widths{};
  for (std::size_t i = 0; const Array* operand : operands) {
    bases[i] = operand->data();
    widths[i++] = size_of(operand->dtype());
  }

  parallel_ranges((*operands.begin())->size(), cost, [&](Index begin, Index end) {
    std::array<Index, 8> position{};
    Loops::Steps offsets{};
    const auto move = [&](int loop, Index distance) {
      position[loop] += distance;
      for (std::size_t i = 0; i < 3; ++i) offsets[i] += distance * loops.strides[loop][i];
    };
    for (Index loop = 0, rest = begin; rest > 0; rest /= loops.sizes[loop++]) {
      move(static_cast<int>(loop), rest % loops.sizes[loop]);
    }
    while (begin < end) {
      Row row{std::min(loops.sizes[0] - position[0], end - begin), {}, loops.strides[0]};
      for (std::size_t i = 0; i < 3; ++i) row.starts[i] = bases[i] + offsets[i] * widths[i];
      body(row);
      begin += row.size;
      move(0, -position[0]);
      for (int loop = 1; loop < loops.depth; ++loop) {
        move(loop, 1);
        if (position[loop] < loops.sizes[loop]) break;
        move(loop, -position[loop]);
      }
    }
  });
}

// The loops are spelled out for the common strides, since those are the ones that vectorise.

template <class Out, class In>
void map_row(const auto& formula, const Row& row) {
  auto* out = row.start<Out>(0);
  const In* x = row.start<In>(1);
  const Index size = row.size;
  const auto [out_step, step, unused] = row.strides;
  if (out_step == 1 && step == 1) {
    for (Index i = 0; i < size; ++i) out[i] = formula(x[i]);
  } else if (out_step == 1 && step == 0) {
    std::fill_n(out, size, formula(*x));
  } else {
    for (Index i = 0; i < size; ++i) out[i * out_step] = formula(x[i * step]);
  }
}

template <class To, class From>
void convert_row(const Row& row) {
  map_row<To, From>([](Computed<From> value) { return formulas::convert<To>(value); }, row);
}

template <class Out, class T>
void zip_row(const auto& formula, const Row& row) {
  auto* out = row.start<Out>(0);
  const T* a = row.start<T>(1);
  const T* b = row.start<T>(2);
  const Index size = row.size;
  const auto [out_step, a_step, b_step] = row.strides;
  if (out_step == 1 && a_step == 1 && b_step == 1) {
    for (Index i = 0; i < size; ++i) out[i] = formula(a[i], b[i]);
  } else if (out_step == 1 && a_step == 1 && b_step == 0) {
    const T right = *b;
    for (Index i = 0; i < size; ++i) out[i] = formula(a[i], right);
  } else if (out_step == 1 && a_step == 0 && b_step == 1) {
    const T left = *a;
    for (Index i = 0; i < size; ++i) out[i] = formula(left, b[i]);
  } else {
    for (Index i = 0; i < size; ++i) out[i * out_step] = formula(a[i * a_step], b[i * b_step]);
  }
}

/// `for_each_row`, where `body` sees each bf16 operand as f32. The first operand is the result.
void for_each_computed_row(std::initializer_list<const Array*> operands, Index cost,
                           const std::function<void(const Row&)>& body) {
  const auto is_narrow = [](const Array* x) { return x->dtype() == DType::bf16; };
  if (std::none_of(operands.begin(), operands.end(), is_narrow))
    return for_each_row(operands, cost, body);
  for_each_row(operands, cost, [&](const Row& whole) {
    constexpr Index chunk = 1024;
    std::array<std::array<float, chunk>, 3> buffers;
    for (Index begin = 0; begin < whole.size; begin += chunk) {
      Row stored{std::min(chunk, whole.size - begin), {}, whole.strides};
      Row wide = stored;
      for (std::size_t i = 0; i < operands.size(); ++i) {
        const Array* x = operands.begin()[i];
        wide.starts[i] = stored.starts[i] =
            whole.starts[i] + begin * whole.strides[i] * size_of(x->dtype());
        if (!is_narrow(x)) continue;
        wide.starts[i] = reinterpret_cast<std::byte*>(buffers[i].data());
        wide.strides[i] = 1;
        if (i > 0)
          convert_row<float, BFloat16>(
              {wide.size, {wide.starts[i], stored.starts[i]}, {1, stored.strides[i]}});
      }
      body(wide);
      if (is_narrow(*operands.begin()))
        convert_row<BFloat16, float>(
            {wide.size, {stored.starts[0], wide.starts[0]}, {stored.strides[0], 1}});
    }
  });
}

/// In whole blocks, so that an element's rounding does not depend on its index in a range.
template <Distribution Kind, class T>
[[gnu::flatten]] void draw_range(RandomKey key, Index first, Index begin, Index end, T* out) {
  constexpr Index size = 64;
  for (std::array<T, size> block; begin < end; begin += size) {
    for (Index i = 0; i < size; ++i) block[i] = draw<T>(Kind, key.bits(first + begin + i));
    std::copy_n(block.data(), std::min(size, end - begin), out + begin);
  }
}

}  // namespace

void CpuBackend::fill(double value, const Array& out) {
  with_type(out.dtype(), [&]<class T>(T) {
    const T element = formulas::convert<T>(value);
    parallel_ranges(out.size(), 1, [&](Index begin, Index end) {
      std::fill(out.data<T>() + begin, out.data<T>() + end, element);
    });
  });
}

void CpuBackend::copy(const Array& x, const Array& out) {
  with_type(out.dtype(), [&]<class To>(To) {
    with_type(x.dtype(), [&]<class From>(From) {
      for_each_row({&out, &x}, 1, convert_row<To, From>);
    });
  });
}

void CpuBackend::map(const formulas::Unary& formula, const Array& x, const Array& out) {
  with_formula(formula, computed(x.dtype()), [&]<class Formula, class T>(const Formula& apply, T) {
    if constexpr (std::is_base_of_v<formulas::Transcendental, Formula>) {
      for_each_computed_row({&out, &x}, 4, [&](const Row& row) {
        map_simd(apply, row.start<const T>(1), row.strides[1], row.start<T>(0), row.size);
      });
    } else {
      for_each_computed_row({&out, &x}, 1, [&](const Row& row) { map_row<T, T>(apply, row); });
    }
  });
}

void CpuBackend::map(const formulas::Binary& formula, const Array& a, const Array& b,
                     const Array& out) {
  with_formula(formula, computed(a.dtype()), [&]<class Formula, class T>(const Formula& apply, T) {
    for_each_computed_row({&out, &a, &b}, 1, [&](const Row& row) {
      zip_row<formulas::ResultOf<Formula, T>, T>(apply, row);
    });
  });
}

void CpuBackend::copy_where(const Array& mask, const Array& x, const Array& out) {
  with_type(out.dtype(), [&]<class T>(T) {
    for_each_row({&out, &mask, &x}, 1, [](const Row& row) {
      T* to = row.start<T>(0);
      const auto* chosen = row.start<const std::uint8_t>(1);
      const T* from = row.start<T>(2);
      const auto [out_step, mask_step, step] = row.strides;
      for (Index i = 0; i < row.size; ++i) {
        const std::array both{to[i * out_step], from[i * step]};  // a branch would mispredict
        to[i * out_step] = both[chosen[i * mask_step]];
      }
    });
  });
}

void CpuBackend::random(Distribution distribution, RandomKey key, std::int64_t first,
                        const Array& out) {
  with_floating_type(out.dtype(), [&]<class T>(T) {
    parallel_ranges(out.size(), 32, [&](Index begin, Index end) {
      if (distribution == Distribution::normal)
        return draw_range<Distribution::normal>(key, first, begin, end, out.data<T>());
      draw_range<Distribution::uniform>(key, first, begin, end, out.data<T>());
    });
  });
}

}  // namespace weft::cpu
