#include <algorithm>
#include <cmath>

#include "training/report/report.h"

namespace weft::training {
namespace {

/// At most 400 points, each the mean of some consecutive ones.
std::vector<Point> downsampled(const std::vector<Point>& points) {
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

void add_chart(PageData& charts, Curve curve) {
  std::erase_if(curve.points,
                [&](Point p) { return !std::isfinite(p.y) || (curve.is_logarithmic && p.y <= 0); });
  if (curve.points.empty()) return;
  std::vector<Point> points = downsampled(curve.points);
  for (Point& point : points) point.y = curve.is_logarithmic ? std::log10(point.y) : point.y;
  const auto [lowest, highest] = std::ranges::minmax(points, {}, &Point::y);
  const Axis x_axis(curve.points.front().x, curve.points.back().x, true);
  const Axis y_axis = curve.is_logarithmic ? Axis(std::floor(lowest.y), std::ceil(highest.y), true)
                                           : Axis(lowest.y, highest.y, false);
  // These are the coordinates of chart.html's viewBox.
  const auto x = [&](double value) { return 52 + 272 * x_axis.fraction(value); };
  const auto y = [&](double value) { return 150 - 140 * y_axis.fraction(value); };

  PageData chart{{"title", curve.title}, {"x_label", curve.x_label}};
  for (const double tick : y_axis.ticks)
    chart["y_ticks"].push_back(
        {{"y", y(tick)}, {"value", curve.is_logarithmic ? std::pow(10, tick) : tick}});
  for (const double tick : x_axis.ticks)
    chart["x_ticks"].push_back({{"x", x(tick)}, {"value", tick}});
  for (const Point& point : points)
    chart["points"].push_back({{"x", x(point.x)}, {"y", y(point.y)}});
  if (points.size() <= 20) chart["marks_points"] = true;
  charts.push_back(std::move(chart));
}

}  // namespace weft::training
