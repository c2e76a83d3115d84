// What the lessons share: short ways to make tensors, and to print them.
#pragma once

#include <weft/weft.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>

using namespace weft;

/// A tensor of one number.
inline Tensor number(double value) { return full({}, value, {.dtype = DType::f64}); }

/// A vector.
inline Tensor numbers(const std::vector<double>& values) { return tensor(values); }

/// Prints a label, and then the elements to four digits. Only rank 0 prints.
inline void show(const char* words, const Tensor& x, const dist::Group& world = {}) {
  if (world.rank() > 0) return;
  std::printf("%-44s", words);
  for (const double value : x.to_vector<double>()) std::printf(" %.4g", value + 0.0);
  std::printf("\n");
}

/// Writes NAME.html, which steps through backward, and NAME.dot for Graphviz.
inline void draw(const inspect::Tape& tape, const std::string& name) {
  tape.save(name + ".html");
  tape.save(name + ".dot");
}

/// Joins the process group, and exits unless it has two ranks.
inline dist::Group two_ranks(dist::InitOptions options = {}) {
  dist::Group world = dist::init(options);
  if (world.size() == 2) return world;
  std::cerr << "This needs two ranks: put `weft run -n 2` before the command.\n";
  std::exit(2);
}
