// `weft export`. tests/io/onnx_test.cpp checks what the graphs compute.
#include "optional_libraries.h"
#include "tests/tools/command.h"

namespace weft::test {

TEST_CASE("weft export writes features or logits, and replaces only its own files") {
  const TemporaryFolder here;
  write_dataset(here / "data", 32);
  const std::string train = "weft train --data data --batch 16 --steps 1 --no-eval --no-report";
  REQUIRE(shell(here, train + " --out run && echo mine > mine.onnx").status == 0);
  const std::string command = "weft export --weights run --out ";
  CHECK(refusal(here, command + "mine.onnx") == has("exists, and is not an ONNX file that weft"));
  CHECK(read_file(here / "mine.onnx") == "mine\n");
  CHECK(refusal(here, command + "model.pt") == has("ends in .onnx"));
  CHECK(refusal(here, command + "mine.onnx/model.onnx") ==
        has("cannot write mine.onnx/model.onnx"));
#if WEFT_HAS_ONNX
  CHECK(shell(here, command + "new/model.onnx").out ==
        has("images [batch, 1, 12, 12]", "features [batch, 256]"));
  CHECK(read_file(here / "new/model.onnx") == has("input_shape", "[1, 12, 12]", "crop_fraction"));

  training::Pretrained model = training::load_pretrained(here / "run");
  model.classes = {"left", "right"};
  model.head.emplace(model.features, 2);
  training::save_pretrained(here / "classifier.safetensors", model);
  CHECK(shell(here, "weft export --weights classifier.safetensors --out new/model.onnx").out ==
        has("logits [batch, 2]"));
  CHECK(read_file(here / "new/model.onnx") == has(R"(["left","right"])"));
  CHECK(shell(here, "weft export --weights classifier.safetensors --features --out f.onnx").out ==
        has("features [batch, 256]"));
#else
  CHECK(refusal(here, command + "model.onnx") == has("libonnx-dev"));
#endif
}

}  // namespace weft::test
