// `weft predict`.
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>

#include "dist/collectives/long_timeout.h"
#include "io/csv.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"
#include "training/classify/checks.h"
#include "training/eval/pretrained_features.h"
#include "training/run/progress.h"
#include "training/run/run_data.h"

namespace weft::training {
namespace {

constexpr std::string_view header = "path,label,confidence\n";

/// Gives each row of logits its likeliest class and that class's probability. As an encoder's last
/// layer, it leaves two numbers in memory for each image.
struct TopClass : nn::Module {
  Tensor forward(const Tensor& logits) override {
    return stack({argmax(logits, 1).to(logits.dtype()), max(softmax(logits, 1), {1})}, 1);
  }
};

Pretrained load_classifier(const PredictOptions& options) {
  Pretrained model = load_pretrained(options.weights, options.pretrained);
  if (!model.head) {
    fail<InputError>("{} has no classifier; run `weft fit` on it, and give that --out as --weights",
                     io::printable(options.weights.string()));
  }
  return model;
}

datasets::Collection images_for(const Pretrained& model, const PredictOptions& options) {
  return datasets::discover(options.data, datasets::Wanted::all_images, {},
                            range_for(model, options.pretrained.value_range));
}

void check_out(const PredictOptions& options) {
  if (options.out.extension() != ".csv")
    fail<InputError>("--out is '{}'; give a file whose name ends in .csv",
                     io::printable(options.out.string()));
  io::check_output({"--out", options.out, "an earlier output of `weft predict`",
                    io::first_bytes(options.out, header.size()) == header},
                   {options.data, options.weights});
  io::check_writable("--out", options.out);
}

/// `top` has the two numbers of `TopClass` for each of the `samples`.
void write_csv(const std::filesystem::path& path, const datasets::Images& images,
               const std::vector<std::string>& classes, const Tensor& samples, const Tensor& top) {
  const std::vector<double> numbers = top.to_vector<double>();
  std::string text(header);
  for (std::size_t row = 0; const std::int64_t sample : samples.to_vector<std::int64_t>()) {
    text += fmt::format("{},{},{:.6f}\n", io::csv_cell(images.name(sample)),
                        io::csv_cell(classes.at(static_cast<std::size_t>(numbers[2 * row]))),
                        numbers[2 * row + 1]);
    ++row;
  }
  std::error_code ignored;  // creating the file reports it
  std::filesystem::create_directories(path.parent_path(), ignored);
  io::write_atomically(path, text);
}

}  // namespace

void check_predict(const PredictOptions& options) {
  check_out(options);
  images_for(load_classifier(options), options);
}

void write_predictions(const PredictOptions& options, const dist::Group& group) {
  const dist::LongTimeout timeout(group);
  if (group.rank() == 0) check_out(options);
  Pretrained model = load_classifier(options);
  const datasets::Collection data = images_for(model, options);
  const datasets::Images& images = data.train.images;
  const Device device = options.device ? *options.device : group.device();
  if (group.rank() == 0) {
    const Shape& shape = model.preprocessing.shape;
    put(stdout, "Classifying {} with '{}' at {} × {}, on {}\n", io::counted(images.size(), "image"),
        model.model, shape[3], shape[2], device);
    for (const std::string& note : data.notes) put(stdout, "Note: {}\n", note);
    if (images.range()) put(stdout, "Note: {}\n", note_on_range(*images.range()));
  }

  model.encoder.add(model.head->clone());
  model.encoder.add(TopClass());
  model.to(device);
  UnreadableImages unreadable;
  const Embedded own = embed_share(model, images, group, unreadable);
  const std::vector<std::string> warnings = unreadable.share(group);
  const Tensor samples = dist::gather(own.samples, group);
  const Tensor top = dist::gather(own.features.to(Device::cpu()), group);
  if (group.rank() == 0) {
    for (const std::string& warning : warnings) put(stderr, "weft: {}\n", warning);
    write_csv(options.out, images, model.classes, samples, top);
    put(stdout, "Wrote {} to {}{}\n", io::counted(samples.size(), "prediction"),
        io::printable(options.out.string()),
        warnings.empty() ? "" : "; skipped " + io::counted(std::ssize(warnings), "image"));
  }
  dist::barrier(group);  // so that any rank may read it next
}

}  // namespace weft::training
