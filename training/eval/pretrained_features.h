// Running a `Pretrained` encoder over a data set, for the commands that take `--weights`.
#pragma once

#include <weft/datasets/collection.h>
#include <weft/dist/group.h>
#include <weft/training/pretrained.h>

#include <cstdio>

#include "datasets/value_range.h"
#include "training/eval/inference.h"
#include "training/run/unreadable.h"

namespace weft::training {

/// How `datasets::discover` must read pixels for this model. `given` is `--value-range`.
datasets::RangeChoice range_for(const Pretrained& model, const std::vector<double>& given);

/// A collective: each rank embeds its share of the images, on the encoder's device, and rank 0
/// prints the progress. The result has this rank's rows, and its `samples` index all the images.
/// Those that cannot be read are added to `unreadable`; too many are an error on every rank.
Embedded embed_share(Pretrained& model, const datasets::Images& images, const dist::Group& group,
                     UnreadableImages& unreadable, std::FILE* out = stdout);

}  // namespace weft::training
