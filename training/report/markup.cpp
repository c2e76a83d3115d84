#include "training/report/markup.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "io/text.h"

namespace weft::training {
namespace {

std::string base64(const std::string& bytes) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); i += 3) {
    std::uint32_t three = 0;
    for (std::size_t j = i; j < i + 3; ++j)
      three = three << 8 | (j < bytes.size() ? static_cast<unsigned char>(bytes[j]) : 0);
    for (std::size_t j = 0; j < 4; ++j)
      text += i + j <= bytes.size() ? digits[three >> (18 - 6 * j) & 63] : '=';
  }
  return text;
}

std::vector<Point> thinned(const std::vector<Point>& points) {
  const std::size_t count = std::min<std::size_t>(points.size(), 400);
  std::vector<Point> means(count, {0, 0});
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t begin = points.size() * i / count;
    const std::size_t end = points.size() * (i + 1) / count;
    for (std::size_t j = begin; j < end; ++j) {
      means[i].x += points[j].x / static_cast<double>(end - begin);
      means[i].y += points[j].y / static_cast<double>(end - begin);
    }
  }
  return means;
}

/// A range of values, with round ticks.
struct Axis {
  Axis(double least, double most, bool is_whole) : low(least), high(most) {
    if (high - low <= 1e-6 * std::abs(high)) {
      const double margin = is_whole || high == 0 ? 1 : std::abs(high) / 10;
      low -= margin;
      high += margin;
    }
    const double rough = std::max((high - low) / 5, is_whole ? 1 : 0.0);
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    const double step = unit * (rough > 5 * unit   ? 10
                                : rough > 2 * unit ? 5
                                : rough > unit     ? 2
                                                   : 1);
    for (int i = 0; i < 7; ++i) {
      if (const double tick = (std::ceil(low / step) + i) * step; tick <= high)
        ticks.push_back(tick);
    }
  }

  double fraction(double value) const { return (value - low) / (high - low); }

  double low;
  double high;
  std::vector<double> ticks;
};

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : io::printable(text)) {
    const bool is_markup = c == '<' || c == '>' || c == '&' || c == '"' || c == '\'';
    safe += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return safe;
}

std::string picture(const std::string& png, std::string_view description) {
  return fmt::format(R"(<img alt="{0}" title="{0}" src="data:image/png;base64,{1}">)",
                     escaped(description), base64(png));
}

std::string chart(Curve curve) {
  std::erase_if(curve.points,
                [&](Point p) { return !std::isfinite(p.y) || (curve.is_logarithmic && p.y <= 0); });
  if (curve.points.empty()) return "";
  std::vector<Point> points = thinned(curve.points);
  for (Point& point : points) point.y = curve.is_logarithmic ? std::log10(point.y) : point.y;
  const auto [lowest, highest] = std::ranges::minmax(points, {}, &Point::y);
  const Axis across(curve.points.front().x, curve.points.back().x, true);
  const Axis up = curve.is_logarithmic ? Axis(std::floor(lowest.y), std::ceil(highest.y), true)
                                       : Axis(lowest.y, highest.y, false);
  const auto x = [&](double value) { return 52 + 272 * across.fraction(value); };
  const auto y = [&](double value) { return 150 - 140 * up.fraction(value); };

  std::string svg;
  for (const double tick : up.ticks) {
    svg += fmt::format(
        R"(<path class="grid" d="M52 {0:.1f}H324"/><text class="y" x="46" y="{0:.1f}">{1:.6g}</text>)",
        y(tick), curve.is_logarithmic ? std::pow(10, tick) : tick);
  }
  for (const double tick : across.ticks)
    svg += fmt::format(R"(<text x="{:.1f}" y="168">{:.0f}</text>)", x(tick), tick);
  std::string line;
  for (const Point& point : points) {
    line += fmt::format("{:.1f},{:.1f} ", x(point.x), y(point.y));
    if (points.size() <= 20)
      svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", x(point.x), y(point.y));
  }
  return fmt::format(
      R"(<figure class="chart"><figcaption>{0}</figcaption><svg viewBox="0 0 340 188" role="img" aria-label="{0}">{1}<polyline points="{2}"/><text x="188" y="184">{3}</text></svg></figure>)",
      escaped(curve.title), svg, line, escaped(curve.along));
}

}  // namespace weft::training
