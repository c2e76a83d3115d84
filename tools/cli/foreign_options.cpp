#include "tools/cli/foreign_options.h"

#include <set>

#include "training/model/encoders.h"

namespace weft::tools {

bool is_for_other_model(const std::string& option, const std::string& model) {
  const std::set<std::string> of_resnets{"small_stem", "zero_residual", "uniform_stem",
                                         "uniform_convolutions", "lecun"};
  const std::set<std::string> of_vits{
      "patch",     "stochastic_depth", "uniform_depth", "sincos",   "token_std",
      "patch_std", "position_offset",  "layer_decay",   "patch_lr", "xavier"};
  if (option.starts_with("resnet_") || of_resnets.contains(option))
    return !training::is_resnet(model);
  return (option.starts_with("vit_") || of_vits.contains(option)) && !training::is_vit(model);
}

bool is_for_other_optimizer(const std::string& option, const std::string& optimizer) {
  if (option == "trust" || option.starts_with("lars_")) return optimizer != "lars";
  return option == "beta2" && optimizer != "adamw";
}

}  // namespace weft::tools
