// What `weft similar` prints and writes. docs/formats.md describes the CSV file.
#pragma once

#include <weft/datasets/images.h>
#include <weft/training/similar.h>

namespace weft::training {

/// The result of a search.
struct Findings {
  datasets::Images images;
  /// The queries that could be read, from each of `SimilarOptions::to`.
  std::vector<datasets::Images> queries = {};
  /// The matches of each query in turn, or else the groups. Their rows index `images`.
  std::vector<std::vector<Match>> matches = {};
  /// Sentences for the top of the page.
  std::vector<std::string> notes = {};
};

std::vector<SimilarSet> named_sets(const Findings& findings);

/// Throws an `InputError` unless both files may be written.
void check_outputs(const SimilarOptions& options);

/// Writes the CSV file and the page.
void write_outputs(const SimilarOptions& options, const Findings& findings,
                   const std::vector<SimilarSet>& sets);

/// Prints the first images of the first sets.
void print_sets(const std::vector<SimilarSet>& sets);

}  // namespace weft::training
