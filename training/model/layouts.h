// The architectures of ResNets and ViTs, as numbers by name. They are options of `Settings`, so
// `--set` changes them, and a run stores those of its starting weights with its other settings.
#pragma once

#include <weft/datasets/loader.h>
#include <weft/nn/resnet.h>
#include <weft/nn/vit.h>
#include <weft/training/plan.h>

namespace weft::training {

using Options = std::map<std::string, double>;

/// The `--model` names of ResNets and ViTs, each with all its options.
const std::vector<std::pair<std::string, Options>>& layouts();

/// The model's layout, as any of the `options` change it. It is empty for other kinds of model.
Options layout_of(const std::string& model, const Options& options = {});
/// The same, for a model that is being built. It checks the options, and marks them as read.
Options read_layout(Plan& plan);
/// Those of the options that are part of the model's layout.
Options layout_options(const std::string& model, Options options);
/// The name for a whole layout, and the options in which it differs from that model's.
std::pair<std::string, Options> named(Options layout);

nn::ViTLayout vit_layout(const Options& layout);
nn::ResNetLayout resnet_layout(const Options& layout);
/// It has up to four stages.
Options options_of(const nn::ResNetLayout& layout);

// How images are resized for evaluation is stored in the same way.

Options options_of(const datasets::Resizing& resizing);
datasets::Resizing resizing_in(const Options& options);
/// Checks those options and those of the kNN, and marks them as read.
void read_scoring_options(Plan& plan);

}  // namespace weft::training
