#pragma once

#include <weft/tensor/device.h>
#include <weft/tensor/dtype.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace weft::training {

/// The hyperparameters of a run. The names are the flags of `weft train`. The defaults are the
/// quick start's; `defaults_for` gives another method's.
struct Settings {
  std::string method = "barlow";
  std::string model = "small";
  std::int64_t epochs = 12;
  /// If set, it takes the place of `epochs`.
  std::optional<std::int64_t> steps = {};
  /// The global batch size, over all ranks. An epoch drops its last batch if that is not full.
  std::int64_t batch = 128;
  double lr = 6e-3;  ///< the peak learning rate
  std::uint64_t seed = 0;
  /// bf16 means `MixedPrecision` (autocast), with the weights in f32.
  DType dtype = DType::f32;
  /// By default, the group's.
  std::optional<Device> device = {};
  /// "replicate" (DDP), "shard" (FSDP), or "diloco" for workers that synchronise only in rounds.
  std::string parallel = "replicate";
  /// The most images that a rank takes through the encoder at a time (GradCache).
  std::optional<std::int64_t> micro_batch = {};
  /// Or "group", with which micro-batches are exact.
  std::string norm = "batch";
  /// Or "per-chunk", which lets batch norms use each micro-batch's statistics.
  std::string batch_norm = "global";
  /// Or "sgd", "lars" or "muon".
  std::string optimizer = "adamw";
  /// Parameters of one dimension get none, and LARS does not adapt them.
  double weight_decay = 0.2;
  /// The fraction of the steps for learning rate warmup. A cosine decay to 0 follows.
  double warmup = 0.05;
  /// If set, the gradient is clipped to this norm.
  std::optional<double> clip = {};
  /// `--set`: the options that the method, its views, the model and the optimizer read from `Plan`.
  std::map<std::string, double> options = {};
  /// Each rank's local batch size. By default they are as even as possible.
  std::vector<std::int64_t> shares = {};
  /// The side of the encoder's input. By default an array's own, or files' typical one up to 224.
  std::optional<std::int64_t> size = {};
  /// The augmentation: "plain" for the quick start's, or "photo" for `photo_augmentation`. By
  /// default, "photo" for colour images.
  std::string views = {};
  /// The mean and standard deviation that normalise pixels in [0, 1]. By default, ImageNet's for
  /// colour images, and else the images' own.
  std::vector<double> mean = {};
  std::vector<double> deviation = {};
  /// Unless empty, the path of pretrained weights for the encoder.
  std::string init = {};
  /// Adds these to every view's augmentation, for aerial and microscope images.
  bool vertical_flips = false;
  bool quarter_turns = false;

  // For "diloco". The workers share each batch. `optim::RoundOptions` explains the rounds.

  std::int64_t sync_every = 50;
  std::int64_t fragments = 1;
  std::int64_t sync_delay = 0;
  std::optional<double> blend = {};
  bool sync_bf16 = false;
  bool anchor_on_host = false;
  /// Of the outer Nesterov SGD. These suit the quick start; the paper's are 0.7 and 0.9.
  double outer_lr = 1;
  double outer_momentum = 0.5;
  /// By default 1, or what the launcher of elastic workers says.
  std::optional<int> worker_ranks = {};
  /// How a worker's ranks hold the model: "replicate" or "shard".
  std::string worker_parallel = "replicate";

  // For distillation, which is the method "distil".

  /// The teacher's weights, as `load_pretrained` takes them.
  std::string teacher = {};
  /// Its architecture, unless the weights name it.
  std::string teacher_model = {};
  /// The side of its input. By default its own, or for small images about three times theirs.
  std::optional<std::int64_t> teacher_size = {};
  /// "once" for each image's centre crop, or "every-step" for the student's own views. By default
  /// "once", unless the run has at most one epoch or uses DiLoCo.
  std::string teacher_features = {};
};

}  // namespace weft::training
