// Finding similar images by the cosine similarity of their embeddings: nearest-neighbour search,
// and groups of near-duplicates.
//
// Both searches are exact, and compare a block of rows at a time. With a group they are
// collectives: each rank passes embeddings of its own, or none, and every rank gets the result for
// all of them. Rows are numbered through the ranks, in order.
#pragma once

#include <weft/dist/group.h>
#include <weft/training/pretrained.h>

namespace weft::training {

/// A row of the embeddings, and its cosine similarity to a query or to the first row of its group.
struct Match {
  std::int64_t row = 0;
  double similarity = 0;

  friend bool operator==(const Match&, const Match&) = default;
};

/// For each row of `queries`, the `count` most similar rows of `embeddings`, starting with the most
/// similar. Of equally similar rows the first come first. Every rank passes the same queries.
WEFT_API std::vector<std::vector<Match>> nearest_rows(const Tensor& queries,
                                                      const Tensor& embeddings, std::int64_t count,
                                                      const dist::Group& group = {});

/// The connected components, of two rows or more, of the graph that joins rows whose similarity
/// reaches the threshold. The largest come first, and each has its rows in order.
WEFT_API std::vector<std::vector<Match>> duplicate_groups(const Tensor& embeddings,
                                                          double threshold,
                                                          const dist::Group& group = {});

/// The names are the flags of `weft similar`.
struct SimilarOptions {
  /// Anything that `load_pretrained` loads.
  std::filesystem::path weights = {};
  std::string data = {};
  /// The queries: image files, or anything that `data` may be. With none, near-duplicates are
  /// found.
  std::vector<std::string> to = {};
  /// The number of images for each query.
  std::int64_t count = 10;
  /// The least cosine similarity. By default queries have none, and for near-duplicates it is
  /// measured on altered copies of a sample of the images.
  std::optional<double> threshold = {};
  /// Unless it is empty, FILE.csv gets all the results, and FILE.html shows the first.
  std::filesystem::path out = {};
  PretrainedOptions pretrained = {};
  /// By default, the group's.
  std::optional<Device> device = {};
};

struct SimilarImage {
  std::string path;  ///< or its index, in an array
  double similarity = 0;
};

/// A query's nearest images, or a group of near-duplicates, which has no `query`.
struct SimilarSet {
  std::string query;
  std::vector<SimilarImage> images;
};

/// Embeds the images and searches them. Every rank calls this and gets the result, and rank 0
/// prints and writes.
WEFT_API std::vector<SimilarSet> find_similar(const SimilarOptions& options,
                                              const dist::Group& group = {});

}  // namespace weft::training
