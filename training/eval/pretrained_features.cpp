#include "training/eval/pretrained_features.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>

#include "dist/collectives/long_timeout.h"
#include "training/loop/stopwatch.h"
#include "training/run/progress.h"
#include "training/run/run_data.h"

namespace weft::training {

datasets::RangeChoice range_for(const Pretrained& model, const std::vector<double>& given) {
  return range_choice(given, model.preprocessing.value_range, model.preprocessing.rounds_to_bytes);
}

Embedded embed_share(Pretrained& model, const datasets::Images& images, const dist::Group& group,
                     UnreadableImages& unreadable) {
  const dist::LongTimeout timeout(group);
  const auto [begin, end] = group.share(images.size());
  const datasets::Images own =
      images.select(slice(arange(end), 0, begin, end).to_vector<std::int64_t>());
  const Stopwatch since_start;
  Stopwatch since_printed;
  const auto progress = [&](std::int64_t done) {
    if (group.rank() > 0 || since_printed.seconds() < 10) return;
    since_printed.lap();
    const double left = static_cast<double>(own.size() - done) / static_cast<double>(done);
    put(stdout, "{}/{} images, {} left\n", done * images.size() / own.size(), images.size(),
        clock_time(since_start.seconds() * left));
  };
  const Preprocessing& input = model.preprocessing;
  Embedded found =
      embed_images(model.encoder, own, input.shape, input.statistics,
                   model.encoder.parameters().front().device(), progress, input.resizing);
  unreadable.add(own, found.unreadable);
  const Tensor missing = tensor<std::int64_t>({std::ssize(found.unreadable)});
  unreadable.check_few(dist::all_reduce(missing, group).item<std::int64_t>(), images.size());
  found.samples = found.samples + begin;
  return found;
}

}  // namespace weft::training
