// A tensor as text, by NumPy's rules: the fewest digits that tell a number from its neighbours, but
// at most 8 decimals; columns aligned at the point; and only the edges of a large tensor.
#include <weft/autograd/ops.h>

#include <cmath>
#include <ostream>

#include "autograd/engine/tape.h"
#include "tensor/fail.h"

namespace weft {
namespace {

constexpr std::int64_t most_shown = 1000;
constexpr std::int64_t edge = 3;
constexpr std::size_t line_width = 75;
constexpr int most_decimals = 8;

using Words = std::vector<std::string>;

struct Digits {
  std::string whole;
  std::string decimals;
  std::string exponent;  // with its sign, or empty

  template <class T>
  static Digits of(T value, bool scientific, int least = 0) {
    std::string text;
    for (int count = least; count <= most_decimals; ++count) {
      text = scientific ? fmt::format("{:#.{}e}", value, count)
                        : fmt::format("{:#.{}f}", value, count);
      if (static_cast<T>(std::strtod(text.c_str(), nullptr)) == value) break;
    }
    const std::size_t point = text.find('.');
    const std::size_t mark = std::min(text.find('e'), text.size());
    std::string decimals = text.substr(point + 1, mark - point - 1);
    decimals.erase(decimals.find_last_not_of('0') + 1);
    return {text.substr(0, point), decimals, text.substr(std::min(mark + 1, text.size()))};
  }
};

template <class T>
bool needs_exponents(const std::vector<T>& values) {
  double least = INFINITY;
  double most = 0;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    least = std::min(least, std::abs(value));
    most = std::max(most, std::abs(value));
  }
  constexpr double large = std::is_same_v<T, float> ? 1e6 : 1e8;
  return most >= large || (most > 0 && (T(least) < T(1e-4) || T(most / least) > 1000));
}

template <class T>
Words real_words(const std::vector<T>& values) {
  const bool scientific = needs_exponents(values);
  std::vector<Digits> all;
  std::size_t decimals = 0;
  std::size_t exponent = 0;
  for (const T value : values) {
    all.push_back(std::isfinite(value) ? Digits::of(value, scientific) : Digits{});
    decimals = std::max(decimals, all.back().decimals.size());
    exponent = std::max(exponent, all.back().exponent.size());
  }
  Words words;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Digits& digits = all[i];
    if (!std::isfinite(values[i])) {
      words.push_back(std::isnan(values[i]) ? "nan" : fmt::format("{}", values[i]));
    } else if (scientific) {
      const Digits full =
          Digits::of(values[i], true, static_cast<int>(decimals));  // real digits fill it up
      words.push_back(fmt::format("{}.{:0<{}}e{}{:0>{}}", full.whole, full.decimals, decimals,
                                  full.exponent[0], full.exponent.substr(1),
                                  std::max(exponent, full.exponent.size()) - 1));
    } else {
      words.push_back(fmt::format("{}.{:<{}}", digits.whole, digits.decimals, decimals));
    }
  }
  return words;
}

/// All of one width.
Words words_of(const Tensor& x) {
  Words words;
  if (is_floating(x.dtype())) {
    words = x.dtype() != DType::f64 ? real_words(x.to_vector<float>())
                                    : real_words(x.to_vector<double>());
  } else {
    for (const std::int64_t value : x.to_vector<std::int64_t>()) {
      words.push_back(x.dtype() != DType::boolean ? std::to_string(value)
                      : value != 0                ? " True"
                                                  : "False");
    }
  }
  std::size_t width = 0;
  for (const std::string& word : words) width = std::max(width, word.size());
  for (std::string& word : words) word.insert(0, width - word.size(), ' ');
  return words;
}

/// Lays out the words of a tensor whose long dimensions may have lost their middles.
class Layout {
 public:
  Layout(const Shape& whole, const Tensor& shown)
      : whole_(whole), shown_(shown.shape()), words_(words_of(shown)) {}

  std::string text(int dim = 0) {
    const bool is_row = dim + 1 == whole_.size();
    const std::string indent(dim + 1, ' ');
    std::string lines = "[";
    std::size_t column = indent.size();
    const auto append = [&](const std::string& item) {
      if (lines.size() > 1 && !is_row) {
        lines += std::string(whole_.size() - dim - 1, '\n') + indent;
      } else if (lines.size() > 1 && column + 1 + item.size() > line_width - whole_.size()) {
        lines.erase(lines.find_last_not_of(' ') + 1);
        lines += '\n' + indent;
        column = indent.size();
      } else if (lines.size() > 1) {
        lines += ' ';
        ++column;
      }
      lines += item;
      column += item.size();
    };
    for (std::int64_t i = 0; i < shown_[dim]; ++i) {
      if (i == edge && shown_[dim] < whole_[dim]) append("...");
      append(is_row ? words_[next_++] : text(dim + 1));
    }
    return lines + "]";
  }

 private:
  Shape whole_;
  Shape shown_;
  Words words_;
  std::size_t next_ = 0;
};

/// Without the middles of its long dimensions from `dim` on. Only what is left is copied.
Tensor edges_of(const Tensor& x, int dim) {
  if (dim == x.ndim()) return x;
  const std::int64_t size = x.shape()[dim];
  if (size <= 2 * edge) return edges_of(x, dim + 1);
  return cat({edges_of(slice(x, dim, 0, edge), dim + 1),
              edges_of(slice(x, dim, size - edge, size), dim + 1)},
             dim);
}

std::string scalar_text(const Tensor& x) {
  if (x.dtype() == DType::boolean) return x.item<bool>() ? "True" : "False";
  if (!is_floating(x.dtype())) return std::to_string(x.item<std::int64_t>());
  if (const double size = std::abs(x.item<double>());
      x.dtype() != DType::f64 && std::isfinite(size) && size > 0 && (size < 1e-4 || size >= 1e6)) {
    const Digits digits = Digits::of(x.item<float>(), true);
    return digits.whole + (digits.decimals.empty() ? "" : ".") + digits.decimals + "e" +
           digits.exponent;
  }
  const std::string text = x.dtype() != DType::f64 ? fmt::format("{}", x.item<float>())
                                                   : fmt::format("{}", x.item<double>());
  if (text == "-nan") return "nan";
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

}  // namespace

std::string to_string(const Tensor& x) {
  if (!x.defined()) return "undefined";
  if (x.ndim() == 0) return scalar_text(x);
  if (x.size() == 0) return "[]";
  return Layout(x.shape(), x.size() > most_shown ? edges_of(detach(x), 0) : detach(x)).text();
}

std::ostream& operator<<(std::ostream& out, const Tensor& x) { return out << to_string(x); }

}  // namespace weft
