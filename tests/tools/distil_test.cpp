#include "tests/support/pictures.h"
#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

const std::string distil =
    "weft train --data data --teacher teacher.safetensors --model small --batch 16 --no-report ";

/// A workspace with a small ViT as the teacher, for colour images of 128 × 128.
struct WithTeacher : Workspace {
  WithTeacher() { save_teacher("teacher.safetensors", 1); }

  void save_teacher(const std::string& name, std::uint64_t seed) const {
    manual_seed(seed);
    training::Pretrained teacher;
    teacher.encoder.add(
        nn::ViT({.width = 128, .depth = 3, .heads = 4}, {.classes = 0, .size = 128, .patch = 32}));
    teacher.model = "vit_mini";
    teacher.norm = "batch";
    teacher.preprocessing = {{0, 3, 128, 128}, datasets::imagenet_statistics()};
    training::save_pretrained(*this / name, teacher);
  }
};

}  // namespace

TEST_CASE("--teacher alone chooses a distillation, whose run opens without the teacher") {
  const WithTeacher here;
  CHECK(here.succeeds("weft train --data data --teacher teacher.safetensors --steps 2 --out run")
            .out == has("'convnet' with 'distil'", "teacher.safetensors at 64 × 64",
                        "The teacher's features took", "Untrained encoder"));
  CHECK(read_file(here / "run/report.html") == has("teacher.safetensors", "s features"));
  here.succeeds("rm teacher.safetensors run/teacher.features");
  CHECK(here.succeeds("weft eval run").out == has("Untrained encoder"));
  CHECK(here.succeeds("weft train --resume --out run").out == has("finished already"));
  here.succeeds("weft embed --weights run --data data --size 200 --out run.npy");
  CHECK(io::load_npy(here / "run.npy").shape()[1] == 256);
}

TEST_CASE("a few images are distilled for 500 steps, unless --epochs is given") {
  const WithTeacher here;
  write_file(here / "my.toml", "teacher = 'teacher.safetensors'\nmodel = 'small'\nsize = 4\n");
  const std::string train = "weft train --config my.toml --data data --batch 4 --no-eval ";
  CHECK(here.succeeds(train + "--no-report").out == has("512 steps of 4 images"));
  CHECK(here.succeeds(train + "--no-report --epochs 2").out == has("32 steps of 4 images"));
}

TEST_CASE("a teacher's features are kept, repaired, and never used for other inputs") {
  const WithTeacher here;
  write_photos(here / "photos", 8);
  write_dataset(here / "many", 300);
  const std::string train = distil + "--no-eval --dtype f64 --teacher-size 32 --steps 2 " +
                            "--teacher-features once --overwrite --out run ";
  here.succeeds(train + "--data many && cp run/teacher.features intact");
  const std::string again = "weft train --resume --extend --out run --steps ";
  CHECK(here.succeeds(again + "3").out == has("300/300 are saved already"));
  CHECK(here.succeeds("truncate -s -9 run/teacher.features && " + again + "4 --ranks 2").out ==
        has("256/300 are saved already", "features took"));
  here.succeeds("cmp intact run/teacher.features");
  here.succeeds("printf damage | dd of=run/teacher.features bs=1 seek=999 conv=notrunc && " +
                again + "5 && cmp intact run/teacher.features");

  here.save_teacher("other.safetensors", 2);
  CHECK(refusal(here, again + "6 --teacher other.safetensors") ==
        has("cannot resume", "teacher.safetensors", "other.safetensors"));
  CHECK(refusal(here, again + "6 --teacher-size 64") == has("--teacher-size 32"));
  here.succeeds("cp teacher.safetensors moved && " + again + "6 --teacher moved");

  const auto reuses = [&](const std::string& flags) {
    return here.succeeds(train + flags).out.find("saved already") != std::string::npos;
  };
  const std::string photos = "--data photos --batch 4 --size 8 ";
  CHECK_FALSE(reuses(photos));
  CHECK(reuses(photos + "--lr 0.1"));
  here.succeeds("cp photos/100.jpg photos/101.jpg");
  CHECK_FALSE(reuses(photos));
  here.succeeds("touch -d 2001-01-01 photos/102.jpg");  // as if replaced by a file of its size
  CHECK_FALSE(reuses(photos));
  CHECK_FALSE(reuses(photos + "--teacher-size 64"));
  CHECK_FALSE(reuses(photos + "--teacher-size 64 --teacher other.safetensors"));
}

TEST_CASE("an image that can be read again gets its teacher's features") {
  const WithTeacher here;
  write_photos(here / "photos", 200);  // so that the run's fingerprint does not read 101.jpg
  const std::string train = distil +
                            "--data photos --size 8 --no-eval --teacher-size 32 --steps 1 " +
                            "--teacher-features once --overwrite --out ";
  here.succeeds(train + "whole && cp -p photos/101.jpg intact");
  here.succeeds(
      "printf damage | dd of=photos/101.jpg conv=notrunc && touch -r intact photos/101.jpg");
  here.succeeds(train + "run && ! cmp whole/teacher.features run/teacher.features");
  CHECK(here.succeeds(train + "run").out == has("200/200 are saved already"));
  here.succeeds("cp -p intact photos/101.jpg && " + train + "run");
  here.succeeds("cmp whole/teacher.features run/teacher.features");
}

TEST_CASE("DiLoCo's workers run the teacher at every step") {
  const WithTeacher here;
  CHECK(here.succeeds(distil + "--no-eval --steps 6 --parallel diloco --sync-every 3 --ranks 2")
            .out == has("at every step", "round 2 after step 6"));
}

TEST_CASE("flags that conflict with --teacher are refused before anything is written") {
  const WithTeacher here;
  CHECK(refusal(here, distil + "--method simclr") == has("simclr", "takes no --teacher"));
  CHECK(refusal(here, "weft train --data data --method distil") == has("give --teacher"));
  for (const std::string flag : {"size 32", "model small", "features once"})
    CHECK(refusal(here, "weft train --data data --teacher-" + flag) == has("without --teacher"));
  CHECK(refusal(here, distil + "--parallel diloco --teacher-features once") == has("DiLoCo"));
  CHECK(refusal(here, distil + "--teacher-size 33 --ranks 2") == has("--teacher-size"));
  CHECK(refusal(here, distil + "--teacher none") == has("--teacher", "none"));
  CHECK_FALSE(std::filesystem::exists(here / "runs"));

  here.succeeds("mkdir mine && echo notes > mine/teacher.features");
  CHECK(refusal(here, distil + "--out mine --overwrite") == has("teacher.features exists"));
  here.succeeds("weft train --data data --steps 1 --no-eval --no-report --out first");
  CHECK(refusal(here, distil + "--teacher first --out first --overwrite") == has("is an input"));
}

}  // namespace weft::test
