// `weft similar`.
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>

#include <numeric>

#include "autograd/engine/tape.h"
#include "dist/collectives/long_timeout.h"
#include "io/text.h"
#include "tensor/compute.h"
#include "tensor/fail.h"
#include "training/eval/pretrained_features.h"
#include "training/loop/stopwatch.h"
#include "training/run/progress.h"
#include "training/run/run_data.h"
#include "training/similar/outputs.h"
#include "training/similar/search.h"
#include "training/similar/threshold.h"

namespace weft::training {
namespace {

void check_numbers(const SimilarOptions& options) {
  if (options.threshold && !(std::abs(*options.threshold) <= 1))
    fail<InputError>("--threshold is {}; give a cosine similarity from -1 to 1, such as 0.95",
                     *options.threshold);
  if (options.count < 1) fail<InputError>("--count is {}; give 1 or more", options.count);
}

/// The stages of a search. All are collectives.
class Search {
 public:
  Search(const SimilarOptions& options, const dist::Group& group)
      : options_(options),
        group_(group),
        model_(load_pretrained(options.weights, options.pretrained)) {
    datasets::Collection data =
        datasets::discover(options.data, datasets::Wanted::all_images, {},
                           range_for(model_, options.pretrained.value_range));
    findings_.images = data.train.images;
    if (const auto& used = findings_.images.range()) data.notes.push_back(note_on_range(*used));
    const Device device = options.device ? *options.device : group.device();
    model_.to(device);
    print(fmt::format("Embedding {} with '{}', on {}",
                      io::counted(findings_.images.size(), "image"), model_.model, device));
    for (const std::string& sentence : data.notes) note(sentence);
  }

  void find_nearest() {
    const Tensor queries = embed_queries();  // first, so that a bad one wastes no work
    const Tensor embeddings = embed_readable(findings_.images);
    findings_.matches = nearest_rows(queries, embeddings, options_.count, group_);
    if (!options_.threshold) return;
    for (std::vector<Match>& matches : findings_.matches) {
      std::erase_if(matches, [&](const Match& match) {
        return match.similarity < *options_.threshold - cosine_rounding;
      });
    }
  }

  void find_duplicates() {
    const Tensor embeddings = embed_readable(findings_.images);
    const double threshold =
        options_.threshold ? *options_.threshold
                           : duplicate_threshold(model_, findings_.images, embeddings, group_);
    findings_.matches =
        duplicate_groups(embeddings, threshold, group_, progress_of("pairs compared"));
    std::int64_t grouped = 0;
    for (const std::vector<Match>& rows : findings_.matches) grouped += std::ssize(rows);
    note(fmt::format("At a cosine similarity of {} or more, {} of {} are in {} of near-duplicates.",
                     threshold, grouped, io::counted(findings_.images.size(), "image"),
                     io::counted(std::ssize(findings_.matches), "group")));
  }

  std::vector<SimilarSet> finish() const {
    std::vector<SimilarSet> sets = named_sets(findings_);
    if (group_.rank() == 0) {
      print_sets(sets);
      if (!options_.out.empty()) write_outputs(options_, findings_, sets);
    }
    dist::barrier(group_);  // so that every rank returns to finished files
    return sets;
  }

 private:
  void print(const std::string& line) const {
    if (group_.rank() == 0) put(stdout, "{}\n", line);
  }

  void note(const std::string& sentence) {
    print(sentence);
    findings_.notes.push_back(sentence);
  }

  /// Prints the progress of a stage every ten seconds, given the fraction that is done.
  std::function<void(double)> progress_of(const char* stage) const {
    return
        [this, stage, since_start = Stopwatch(), since_printed = Stopwatch()](double done) mutable {
          if (since_printed.seconds() < 10) return;
          since_printed.lap();
          print(fmt::format("{:.0f}% of the {}, {} left", 100 * done, stage,
                            clock_time(since_start.seconds() * (1 - done) / done)));
        };
  }

  /// Like `embed_share`, but ranks take whole chunks that do not depend on their number. A batch's
  /// size changes the rounding of its embeddings, which would reorder nearly equal matches.
  Embedded embed_chunks(const datasets::Images& images, UnreadableImages& unreadable) {
    const std::int64_t count = images.size();
    const std::int64_t chunk = std::clamp<std::int64_t>(count / 64, 32, 1024);
    const auto [first, last] = group_.share((count + chunk - 1) / chunk);
    const std::int64_t begin = std::min(first * chunk, count);
    const std::int64_t end = std::min(last * chunk, count);
    const Preprocessing& input = model_.preprocessing;
    const Device device = model_.encoder.parameters().front().device();
    const Array features = Array::empty({end - begin, model_.features}, DType::f32, device);
    const auto progress = progress_of("images embedded");
    std::vector<std::int64_t> samples;
    for (std::int64_t start = begin; start < end; start += chunk) {
      std::vector<std::int64_t> indices(std::min(chunk, end - start));
      std::iota(indices.begin(), indices.end(), start);
      const datasets::Images part = images.select(indices);
      const auto report = [&](std::int64_t done) {
        progress(static_cast<double>(start - begin + done) / static_cast<double>(end - begin));
      };
      const Embedded found = embed_images(model_.encoder, part, input.shape, input.statistics,
                                          device, report, input.resizing);
      unreadable.add(part, found.unreadable);
      const std::int64_t row = std::ssize(samples);
      for (const std::int64_t i : found.samples.to_vector<std::int64_t>())
        samples.push_back(start + i);
      copy_into(array_of(found.features), features.slice(0, row, std::ssize(samples)));
    }
    return {constant(features.slice(0, 0, std::ssize(samples))), tensor(samples), {}};
  }

  /// This rank's embeddings. Leaves in `images` those that any rank could read.
  Tensor embed_readable(datasets::Images& images) {
    UnreadableImages unreadable;
    const Embedded found = embed_chunks(images, unreadable);
    const std::vector<std::string> warnings = unreadable.share(group_);
    if (warnings.empty()) return found.features;
    unreadable.check_few(std::ssize(warnings), images.size());
    for (const std::string& warning : warnings) {
      if (group_.rank() == 0) put(stderr, "weft: {}\n", warning);
    }
    note(fmt::format("Skipped {} that could not be read.",
                     io::counted(std::ssize(warnings), "image")));
    images = images.select(dist::all_gather(found.samples, group_).to_vector<std::int64_t>());
    return found.features;
  }

  /// All the queries' embeddings. They are read in the value range of the data.
  Tensor embed_queries() {
    datasets::RangeChoice range = range_for(model_, options_.pretrained.value_range);
    if (findings_.images.range()) range.of_encoder = findings_.images.range();
    std::vector<Tensor> parts;
    for (const std::string& path : options_.to) {
      try {
        datasets::Images& images = findings_.queries.emplace_back(
            datasets::discover(path, datasets::Wanted::all_images, {}, range).train.images);
        parts.push_back(dist::all_gather(embed_readable(images), group_));
      } catch (const TooManyUnreadable& error) {
        fail<InputError>("--to: {}", error.what());
      } catch (const InputError& error) {
        fail<InputError>("--to: {}", error.what());
      }
    }
    return cat(parts);
  }

  const SimilarOptions& options_;
  const dist::Group& group_;
  Pretrained model_;
  Findings findings_;
};

}  // namespace

std::vector<SimilarSet> find_similar(const SimilarOptions& options, const dist::Group& group) {
  check_numbers(options);
  if (!options.out.empty()) check_outputs(options);
  const dist::LongTimeout timeout(group);
  Search search(options, group);
  if (options.to.empty()) {
    search.find_duplicates();
  } else {
    search.find_nearest();
  }
  return search.finish();
}

}  // namespace weft::training
