// Pieces of HTML and SVG.
#pragma once

#include "training/report/geometry.h"

namespace weft::training {

/// Any bytes as text, for between tags or inside an attribute's quotes.
WEFT_API std::string escaped(std::string_view text);

/// An <img> that holds its picture.
std::string picture(const std::string& png, std::string_view description);

struct Curve {
  std::string title;
  std::string along;  ///< what x counts
  std::vector<Point> points = {};
  bool is_logarithmic = false;
};

/// A <figure>, or nothing without points. A long curve is drawn as the means of its stretches.
std::string chart(Curve curve);

}  // namespace weft::training
