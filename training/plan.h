#pragma once

#include <weft/datasets/augmentation.h>
#include <weft/nn/sequential.h>
#include <weft/training/settings.h>

#include <set>

namespace weft::training {

/// The layers of a head from `Plan::mlp`.
struct HeadLayout {
  std::int64_t hidden = 512;
  std::int64_t width = 256;
  /// Linear layers, of which all but the last have `hidden` outputs.
  std::int64_t layers = 2;
  bool bias = false;  ///< of the hidden layers
  bool output_bias = false;
  bool norm = true;   ///< after each hidden layer
  bool gelu = false;  ///< in place of ReLU
  bool output_norm = false;
  bool output_affine = true;  ///< whether that norm has parameters
  /// Unless 0, the weights start normal with this standard deviation, and the biases at 0.
  double weight_std = 0;
};

/// The builder that a method is constructed from: its hyperparameters, the shape of the images, and
/// the standard views and heads. It exists only while the method is constructed.
class WEFT_API Plan {
 public:
  /// `images` is [n, channels, height, width].
  Plan(Settings settings, const Shape& images, std::int64_t teacher_width = 0);

  const Settings& settings() const { return settings_; }
  const Shape& images() const { return images_; }
  /// The width of `Step::targets`, or 0 without a teacher.
  std::int64_t teacher_width() const { return teacher_width_; }

  // Each reads the settings' option of that name, whose default is `usual`. An invalid value is an
  // `InputError`, and so is an option that nothing has read when training starts.

  /// An option that is a number from 0 up, with the default `usual`.
  double number(const std::string& name, double usual);
  /// An option that is above 0.
  double positive(const std::string& name, double usual);
  /// An option from 0 to 1.
  double fraction(const std::string& name, double usual);
  /// An option that is a whole number, from `least` up.
  std::int64_t count(const std::string& name, std::int64_t usual, std::int64_t least = 1);
  /// An option that is 0 or 1.
  bool flag(const std::string& name, bool usual = false);
  /// An option that is a number from 0 up, and has no default.
  std::optional<double> given(const std::string& name);
  /// Gives an option that is read elsewhere, such as one of the encoder, another default.
  void set_default(const std::string& name, double value);

  /// Every option that has been read, with its value, except the flags that are off by default.
  const std::map<std::string, double>& options() const { return read_; }
  /// The names of all options that have been asked for.
  const std::set<std::string>& option_names() const { return names_; }

  /// Two views of the kind that the settings name, as the options change them.
  std::vector<datasets::Views> views();
  /// A method's own views, as the options change them.
  std::vector<datasets::Views> views(const datasets::Views& usual);
  /// Multi-crop: the global views, and then as many smaller ones as the option `local_views` says.
  std::vector<datasets::Views> multi_crop(std::int64_t globals = 2);

  /// Linear layers, by default without biases, and with a norm and a ReLU between each two.
  nn::Sequential mlp(std::int64_t inputs, HeadLayout layout) const;
  /// `mlp`, as the options change it: `hidden`, `width`, `layers` and those in docs/recipes.md.
  nn::Sequential projector(std::int64_t inputs, HeadLayout usual = {});
  /// Two layers like those of the last projector, from its outputs to as many. With no `hidden`
  /// units it is the identity.
  nn::Sequential predictor(std::int64_t hidden);
  /// The output width of the last projector.
  std::int64_t width() const { return projector_.width; }
  /// Adds the norm that the settings name.
  void add_norm(nn::Sequential& layers, std::int64_t channels, bool affine = true) const;

 private:
  double option(const std::string& name, double usual, datasets::Range valid,
                const std::string& kind, bool is_whole = false);

  Settings settings_;
  Shape images_;
  std::int64_t teacher_width_;
  std::map<std::string, double> read_;
  std::set<std::string> names_;
  HeadLayout projector_{.width = 0};
};

}  // namespace weft::training
