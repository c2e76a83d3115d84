// Published models, against what timm and transformers compute from the same files.
#include "tests/support/pictures.h"
#include "tests/support/published.h"

namespace weft::test {
namespace {

using training::load_pretrained;
using training::Pretrained;

const std::vector<std::string> all_models{
    "resnet",    "basic resnet", "vit",      "vit with pooler", "dinov2",
    "registers", "timm resnet",  "timm vit", "timm dinov2",     "timm registers"};

Tensor features_of(Pretrained& model, const Tensor& pixels) {
  model.to(device());
  return training::embed(model.encoder, pixels, model.preprocessing.statistics);
}

std::string refusal_of(const PublishedModel& files) {
  return error_of<InputError>([&] { load_pretrained(files.path()); });
}

}  // namespace

TEST_CASE("a published model gives its library's features and logits, also at another size") {
  for (const std::string& name : all_models) {
    CAPTURE(name);
    const PublishedModel files(name);
    const NamedTensors& expected = files.expected;
    Pretrained model = load_pretrained(files.path());
    CHECK(gap(features_of(model, expected.at("pixels")), expected.at("features")) < 1e-5);
    REQUIRE(model.head.has_value() == expected.contains("logits"));
    if (model.head)
      CHECK(gap(model(expected.at("pixels").to(device())), expected.at("logits")) < 1e-5);

    Pretrained other = load_pretrained(files.path(), {.size = 14});
    CHECK(gap(features_of(other, expected.at("other pixels")), expected.at("other features")) <
          1e-5);
  }
}

TEST_CASE("a published model's photo is resized and cropped as by its library" * cpu_only()) {
  for (const std::string& name : all_models) {
    CAPTURE(name);
    const PublishedModel files(name);
    const training::Preprocessing input = load_pretrained(files.path()).preprocessing;
    Tensor pixels;
    datasets::centre_crops(datasets::Images(unsqueeze(files.photo, 0)),
                           {.size = {input.shape[2], input.shape[3]}, .resizing = input.resizing},
                           [&](const datasets::Crops& crops) { pixels = crops.pixels; });
    // The libraries also round between their two passes.
    CHECK(levels_apart(pixels, files.expected.at("pixels")) <= 1);
  }
}

TEST_CASE("images that have the input's size are still cropped by the fraction" * cpu_only()) {
  const Tensor image = unsqueeze(scene(0, 8, 8), 0);
  Tensor pixels;
  datasets::centre_crops(datasets::Images(image), {.size = 8, .resizing = {.crop_fraction = 0.5}},
                         [&](const datasets::Crops& crops) { pixels = crops.pixels; });
  CHECK(levels_apart(pixels, slice(slice(resize(image.to(DType::f32), 16), 2, 4, 12), 3, 4, 12)) <=
        1);
}

TEST_CASE("a saved model comes back whole, without the files that it came from" * cpu_only()) {
  const TemporaryFolder folder;
  for (const std::string& name : all_models) {
    CAPTURE(name);
    Pretrained model = load_pretrained(PublishedModel(name).path());
    training::save_pretrained(folder / "model.safetensors", model);
    Pretrained again = load_pretrained(folder.path());
    const Tensor pixels = rand({2, 3, model.preprocessing.shape[2], model.preprocessing.shape[3]});
    CHECK(gap(again(pixels), model(pixels)) == 0);
    CHECK(again.classes == model.classes);
    CHECK(again.layout == model.layout);
    CHECK(again.preprocessing.resizing == model.preprocessing.resizing);
  }
  Pretrained model = load_pretrained(PublishedModel("vit").path());
  CHECK(model.classes == std::vector<std::string>{"zebra", "ant", "cat, tabby"});
  model.classes = {"a\nb", "caf\xE9", "café"};
  training::save_pretrained(folder / "w", model);
  CHECK(load_pretrained(folder / "w").classes ==
        std::vector<std::string>{"a\nb", "caf\\xe9", "café"});

  io::Metadata metadata = io::load_safetensors_metadata(folder / "w");
  metadata["format_version"] = "2";
  io::save_safetensors(folder / "w", io::load_safetensors(folder / "w"), metadata);
  CHECK(error_of<InputError>([&] { load_pretrained(folder / "w"); }) == has("format version 2"));
  model.classes.pop_back();
  CHECK(error_of([&] { training::save_pretrained(folder / "w", model); }) ==
        has("[classes, features]"));
}

TEST_CASE("what weft would compute wrongly is refused by name" * cpu_only()) {
  struct Case {
    std::string model, file, from, to, message;
  };
  const std::string config = "config.json";
  const std::string processor = "preprocessor_config.json";
  const std::string arguments = R"("model_args": {)";
  // clang-format off
  for (const Case& one : std::vector<Case>{
      {"vit", config, R"("vit")", R"("swin")", "unknown architecture 'swin'"},
      {"vit", config, R"("gelu")", R"("quick_gelu")", R"(hidden_act = "quick_gelu")"},
      {"vit", config, R"("hidden_size": 8)", R"("hidden_size": "8")", "hidden_size"},
      {"vit", config, R"(attention_heads": 2)", R"(attention_heads": 3)", "heads must divide"},
      {"vit", config, R"(hidden_layers": 2)", R"(hidden_layers": 3)", "missing (blocks.2."},
      {"vit", config, R"(hidden_layers": 2)", R"(hidden_layers": 9999)", "the limit is 256"},
      {"vit", config, "}", "", "cannot read"},
      {"vit", processor, R"("resample": 2)", R"("resample": 1)", "resample = 1"},
      {"vit", processor, R"("do_rescale": true)", R"("do_rescale": false)", "do_rescale"},
      {"vit", processor, "ViTImage", "DPTImage", "DPTImageProcessor"},
      {"dinov2", processor, R"(edge": 19)", R"(edge": 12)", "crop_size"},
      {"dinov2", processor, R"(center_crop": true)", R"(center_crop": false)", "do_center_crop"},
      {"resnet", config, R"(bottleneck": false)", R"(bottleneck": true)", "downsample_in_bottleneck"},
      {"resnet", config, R"(first_stage": false)", R"(first_stage": true)", "downsample_in_first_stage"},
      {"registers", "model.safetensors.index.json", R"(: "model-)", R"(: "../model-)", "beside their index"},
      {"registers", "model.safetensors.index.json", R"(: "model-)", R"(: "gone-)", "gone-0000"},
      {"timm resnet", config, "resnet50", "resnet50d", "unknown architecture 'resnet50d'"},
      {"timm resnet", config, arguments, arguments + R"("output_stride": 8,)", "output_stride = 8"},
      {"timm resnet", config, R"("center")", R"("border")", "crop_mode"},
      {"timm vit", config, "patch16_224", "patch16_clip_224", "vit_tiny_patch16_clip_224"},
      {"timm vit", config, R"("token")", R"("avg")", "global_pool"}}) {
    // clang-format on
    const PublishedModel files(one.model);
    files.edit(one.file, one.from, one.to);
    CHECK(refusal_of(files) == has(one.message));
  }
}

TEST_CASE("a model's preprocessing is never guessed, and its name is never overridden" *
          cpu_only()) {
  const PublishedModel files("vit");
  std::filesystem::remove(files / "preprocessor_config.json");
  CHECK(refusal_of(files) == has("preprocessor_config.json", "--mean"));
  Pretrained model = load_pretrained(files.path(), {.mean = {0.5}, .deviation = {0.5}});
  CHECK(gap(model(files.expected.at("pixels")), files.expected.at("logits")) < 1e-5);
  CHECK(error_of<InputError>([&] { load_pretrained(files.path(), {.model = "vit_base"}); }) ==
        has("those of --model vit,"));
}

TEST_CASE("LayerScale, registers and SwiGLU train alike on one rank and on three sharded ones") {
  on_ranks({3}, [](const dist::Group& world) {
    const PublishedModel files("registers");
    const datasets::Images images(
        stack({scene(0, 9, 9), scene(1, 9, 9), scene(2, 9, 9), scene(3, 9, 9)}));
    for (const char* method : {"simclr", "mae"}) {
      training::Settings settings = training::defaults_for(method);
      settings.model = "vit";
      settings.init = files.path();
      settings.steps = 2;
      settings.batch = 4;
      settings.dtype = DType::f64;
      settings.device = device();
      settings.options["encoder_lr"] = 1;
      training::Trainer alone(images, settings);
      settings.parallel = "shard";
      training::Trainer split(images, settings, world);
      const NamedTensors before = alone.encoder().state_dict();
      alone.run(2, {});
      split.run(2, {});
      const NamedTensors after = alone.encoder().state_dict();
      CHECK(gap(split.encoder().state_dict(), after) < 1e-9);
      for (const char* name : {"0.blocks.0.ls1.gamma", "0.blocks.1.ls2.gamma"})
        CHECK(gap(before.at(name), after.at(name)) > 1e-5);  // they have no weight decay
    }
  });
}

}  // namespace weft::test
