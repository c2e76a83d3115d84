// libFuzzer's way in, for the parser that WEFT_FUZZ names. Its seeds go to corpus/.
#include <weft/tensor/error.h>

#include <cstdint>
#include <fstream>

#include "tests/fuzz/parsers.h"

namespace {

weft::test::Parser chosen;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* name = std::getenv("WEFT_FUZZ");
  for (const weft::test::Parser& parser : weft::test::parsers()) {
    if (name != nullptr && parser.name == name) chosen = parser;
  }
  if (!chosen.read) throw weft::Error("WEFT_FUZZ names no parser");
  for (std::size_t i = 0; i < chosen.seeds.size(); ++i)
    std::ofstream("corpus/" + std::to_string(i)) << chosen.seeds[i];
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    chosen.read({data, data + size});
  } catch (const weft::InputError&) {  // a refusal is a right answer
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
