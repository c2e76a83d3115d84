// Writes what the script make-stored needs the library for, in the working folder.
// Usage: make-stored-parts            checkpoint/, data/ and sparse.safetensors
//        make-stored-parts ENCODER    takes from that file the metadata that weft 0.3 did not write
#include <weft/weft.h>

using namespace weft;

namespace {

void write_checkpoint() {
  nn::Sequential model{nn::Linear(2, 1), nn::BatchNorm(1)};
  model.load_state_dict({{"0.weight", tensor<float>({1, 2}, {1, 2})}, {"0.bias", full({1}, 3)}},
                        {.strict = false});
  optim::AdamW optimizer(model.parameters(), {.lr = 0.25, .weight_decay = 0});
  optimizer.step(backward(sum(model[0](tensor<float>({10, -20}, {1, 2})))));
  NamedTensors dtypes;
  for (const DType dtype :
       {DType::f32, DType::f64, DType::bf16, DType::i64, DType::u8, DType::boolean})
    dtypes.add(to_string(dtype), tensor<double>({0, 1, 2, 100}, {2, 2}).to(dtype));
  io::save_checkpoint("checkpoint", {.step = 1,
                                     .parts = {{"model", model.state_dict()},
                                               {"optimizer", optimizer.state_dict()},
                                               {"dtypes", dtypes}},
                                     .notes = R"({"mine":[1]})"});
}

/// Noisy images of two classes, one of which is brighter.
void write_data() {
  for (const char* split : {"train", "test"}) {
    for (const int label : {0, 1}) {
      const auto folder = std::filesystem::path("data") / split / std::to_string(label);
      std::filesystem::create_directories(folder);
      for (int i = 0; i < 8; ++i) {
        datasets::save_png(folder / std::to_string(i).append(".png"),
                           randint(0, 128 << label, {1, 8, 8}).to(DType::u8));
      }
    }
  }
}

/// The encoder `small` with only four channels of each layer alive. The others get no gradient, so
/// their weights and the optimizer's state stay zero, and a run's folder compresses to little.
void write_sparse_encoder() {
  NamedTensors weights;
  for (auto [name, value] : nn::small_encoder(3, 8).state_dict()) {
    for (int dim = 0; dim < std::min(value.ndim(), 2); ++dim) {
      const std::int64_t dead = value.shape()[dim] - 4;
      if (dead > 0) value = pad(slice(value, dim, 0, 4), dim, 0, dead);
    }
    weights.add(name, value);
  }
  io::save_safetensors("sparse.safetensors", weights);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1) {
    io::Metadata metadata = io::load_safetensors_metadata(argv[1]);
    metadata.erase("norm");
    metadata["weft_version"] = "0.3.0";
    io::save_safetensors(argv[1], io::load_safetensors(argv[1]), metadata);
    return 0;
  }
  write_checkpoint();
  write_data();
  write_sparse_encoder();
}
