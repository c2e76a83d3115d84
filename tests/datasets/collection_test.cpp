#include <sys/stat.h>

#include "tests/support/pictures.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

struct Tree : TemporaryFolder {
  explicit Tree(const Names& files) {
    for (const std::string& file : files) {
      fs::create_directories(fs::path(*this / file).parent_path());
      write_file(*this / file, file.ends_with("nameless") ? "\xFF\xD8\xFF\xE0" : "");
    }
  }

  /// "train: a.jpg=cat b.jpg; test: ...", and then the notes.
  std::string found(const std::string& inside = "",
                    datasets::Wanted wanted = datasets::Wanted::labelled,
                    const datasets::LabelOptions& options = {}) const {
    const datasets::Collection data = datasets::discover(*this / inside, wanted, options);
    std::string text;
    for (const auto& [images, labels] : {data.train, data.test}) {
      for (std::int64_t i = 0; i < images.size(); ++i) {
        const auto label = labels.defined() ? labels.to_vector<std::int64_t>()[i] : -1;
        text += images.name(i).substr(path().size() + 1) +
                (label < 0 ? "" : "=" + data.classes.at(label)) + " ";
      }
      text += "| ";
    }
    for (const std::string& note : data.notes) text += note;
    return text;
  }

  std::string table(const std::string& text, const datasets::LabelOptions& options = {},
                    const std::string& data = "labels.csv") const {
    write_file(*this / "labels.csv", text);
    try {
      return found(data, datasets::Wanted::labelled, options);
    } catch (const InputError& error) {
      return std::string("refused: ") + error.what();
    }
  }
};

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = text.find(from); at != std::string::npos;
       at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

}  // namespace

TEST_CASE("a folder is flat, nested, of classes or of splits") {
  CHECK(Tree({"b.PNG", "a.JPeG", "nameless"}).found() == "a.JPeG b.PNG nameless | | ");
  CHECK(Tree({"2024/05/a.jpg", "2025/b.jpg"}).found() ==
        has("2024/05/a.jpg 2025/b.jpg | | The folders are not taken for classes"));
  CHECK(Tree({"x/train/a.jpg", "x/bus/a.jpg"}).found() ==
        "x/bus/a.jpg=bus x/train/a.jpg=train | | ");
  CHECK(Tree({"Train/a/1.jpg", "Train/b/more/2.jpg", "VAL/b/3.jpg"}).found() ==
        "Train/a/1.jpg=a Train/b/more/2.jpg=b | VAL/b/3.jpg=b | ");
  CHECK(Tree({"seg_train/seg_train/a/1.jpg", "seg_train/seg_train/train/2.jpg",
              "val2017/images/a/3.jpg", "unlabeled/x/4.jpg"})
            .found() ==
        "seg_train/seg_train/a/1.jpg=a seg_train/seg_train/train/2.jpg=train unlabeled/x/4.jpg | "
        "val2017/images/a/3.jpg=a | ");
  CHECK(Tree({"a/1.jpg", "b/1.jpg", "c/1.jpg", "test/1.jpg", "train/1.jpg", "weft-preview.png"})
            .found() == has("test/1.jpg=test train/1.jpg=train | |"));
  const Tree contest({"train/a/1.jpg", "train/b/2.jpg", "val/c/3.jpg", "test/4.jpg"});
  CHECK(contest.found() ==
        has("| val/c/3.jpg=c |", "test/4.jpg", "1 class with no training image, such as 'c'"));
  CHECK(contest.found("", datasets::Wanted::all_images) ==
        "test/4.jpg train/a/1.jpg train/b/2.jpg val/c/3.jpg | | ");
}

TEST_CASE("whatever a folder holds beside images is counted and named") {
  const Tree tree({"a.jpg", "b.AVIF", "c.avif", "d.gif", "._a.jpg", ".thumbnails/a.jpg", "README"});
  const Tree elsewhere({"e.jpg"});
  fs::create_directory_symlink(".", tree / "loop");
  fs::create_directory_symlink(elsewhere.path(), tree / "linked");
  fs::create_symlink("gone", tree / "f.jpg");
  mkfifo((tree / "pipe.jpg").c_str(), 0600);
  CHECK(tree.found() == has("a.jpg linked/e.jpg | |", "2 .avif files (such as", "b.AVIF",
                            "1 .gif file", "1 hidden file", "1 hidden folder", "1 broken link",
                            "1 repeating link", "2 other files"));
  CHECK(error_of<InputError>([] { Tree({"a.avif"}).found(); }) ==
        has("no JPEG, PNG", "1 .avif file"));
  std::string deep;
  for (int i = 0; i < 101; ++i) deep += "d/";
  CHECK(error_of<InputError>([&] { Tree({deep + "a.jpg"}).found(); }) == has("100 folders deep"));
}

TEST_CASE("a label file means the same in any encoding, delimiter and line ending") {
  const Tree tree({"in/a.jpg", "in/b c.jpg", "in/d.png"});
  const std::string rows = "in/b c.jpg,dog,train\nin/a.jpg,cat,train\nin/d.png,dog,test\n";
  const std::string plain = "path,label,split\n" + rows;
  const std::string expected = "in/a.jpg=cat in/b c.jpg=dog | in/d.png=dog | ";
  std::string utf16 = "\xFF\xFE";
  for (const char letter : replaced(plain, ",", "\t")) utf16 += std::string{letter, 0};
  std::string utf32{0, 0, '\xFE', '\xFF'};
  for (const char letter : plain) utf32 += std::string{0, 0, 0, letter};
  for (const std::string& text :
       {plain, rows, utf16, utf32, "\xEF\xBB\xBF" + rows, replaced(plain, ",", ";"),
        replaced(rows, ",", "|"), replaced(plain, ",", " , "), replaced(plain, "\n", "\r\n"),
        replaced(plain, "\n", "\r"), replaced(plain, "\n", ",\n\n,,\n"),
        replaced(plain, "in/", "IN\\"), "FILE,Class,SPLIT\n" + replaced(rows, "train", "Train"),
        replaced(plain, "in/", tree / "in/"), replaced(plain, "dog", "\"dog\""),
        ",width,path,label,split\n" + replaced(rows, "in/", "7,640,in/"),
        plain.substr(0, plain.size() - 1)}) {
    CAPTURE(text);
    CHECK(tree.table(text) == expected);
  }
  for (const std::string& text : {"My pets, by kind\n\n" + plain, "My pets,,\n" + rows,
                                  "sep=;\n" + replaced(plain, ",", ";")})
    CHECK(tree.table(text) == has(expected + "Left out 1 title line (line 1: "));
  CHECK(tree.table("in/a.jpg 3\nin/d.png   4\n") ==
        has("in/a.jpg=3 in/d.png=4 | | Left out 1 unlisted image", "in/b c.jpg", "--labels"));
  CHECK(tree.table("in/a.jpg,\"a, \"\"b\"\"\"\nin/d.png,\n") ==
        has("in/a.jpg=a, \"b\" in/d.png | | "));
  CHECK(tree.table("in/b c.jpg\nin/a.jpg\n") == has("in/a.jpg in/b c.jpg | | "));
}

TEST_CASE("ambiguous entries in a label file are named") {
  const Tree tree({"a.jpg", "b.jpg", "c.gif"});
  CHECK(tree.table("gone.jpg,x\na.jpg,x\na.jpg,x\nb.jpg,X\nc.gif,y\n") ==
        has("a.jpg=x b.jpg=X | |", "1 missing file (line 1: gone.jpg)", "1 repeated row",
            "1 .gif file", "only in letter case"));
  CHECK(tree.table("a.jpg,x\na.jpg,y\n") == has("refused", "labels.csv", "lines 1 and 2"));
  CHECK(tree.table("file,breed,colour\na.jpg,x,y\n") ==
        has("refused", "'breed'", "'colour'", "name one 'label'"));
  CHECK(tree.table("file,label\na.jpg,x\nb.jpg,x,y\n") == has("refused", "line 3 has 3 cells"));
  CHECK(tree.table("a.jpg,x\nb.jpg,\"y\n") == has("refused", "line 2", "quote"));
  CHECK(tree.table("file,label,split\na.jpg,x,holdout\n") == has("refused", "line 2", "'holdout'"));
  CHECK(tree.table("file,label,split,origin\na.jpg,x,train,train\nb.jpg,-1,test,train\n") ==
        has("a.jpg=x | b.jpg=-1 |", "'-1' counts as a class"));
  CHECK(tree.table("file,label,width\ngone.gif,,1\na.jpg,,640\n") == has("a.jpg | |"));
  CHECK(tree.table("file,ID\na.jpg,7\n") == has("a.jpg=7 | |", "'ID' is taken for the labels"));
  CHECK(tree.table("id,label\n1,x\n") == has("refused", "path of a file"));
  CHECK(tree.table(std::string{'a', '.', 'j', 0, 'p'}) == has("refused", "zero bytes"));
}

TEST_CASE("unlabelled/ is not a class") {
  CHECK(Tree({"cat/1.jpg", "ship/2.jpg", "unlabelled/3.jpg", "unlabelled/more/4.jpg"}).found() ==
        "cat/1.jpg=cat ship/2.jpg=ship unlabelled/3.jpg unlabelled/more/4.jpg | | ");
  CHECK(Tree({"labelled/cat/1.jpg", "labelled/ship/2.jpg", "Unlabeled/3.jpg"}).found() ==
        "Unlabeled/3.jpg labelled/cat/1.jpg=cat labelled/ship/2.jpg=ship | | ");
  CHECK(Tree({"train/cat/1.jpg", "train/unlabelled/2.jpg", "test/cat/3.jpg"}).found() ==
        "train/cat/1.jpg=cat train/unlabelled/2.jpg | test/cat/3.jpg=cat | ");
}

TEST_CASE("row numbers and labels are not taken for the ids of numbered images") {
  const Tree tree({"photos/0.jpg", "photos/1.jpg"});
  for (const char* rows : {",id,label\n0,1,7\n1,0,8\n", "index,id,label\n0,1,7\n1,0,8\n"})
    CHECK(tree.table(rows) == "photos/0.jpg=8 photos/1.jpg=7 | | ");
  CHECK(tree.table("label,id\n0,1\n1,0\n") == "photos/0.jpg=1 photos/1.jpg=0 | | ");
  CHECK(tree.table("row,id,label\n0,1,7\n1,0,8\n") == has("refused", "columns 1 and 2"));
}

TEST_CASE("thousands of linked folders are each read once") {
  constexpr int count = 4000;
  const Tree tree({"links/a.jpg"});
  for (int i = 0; i < count; ++i) {
    const std::string name = std::to_string(i);
    fs::create_directory(tree / name);
    write_file(tree / name + "/a.jpg", "");
    fs::create_directory_symlink(tree / name, tree / "links/" + name);
  }
  fs::create_directory_symlink(tree / "7", tree / "links/again");
  CHECK(datasets::discover(tree / "links").train.images.size() == count + 1);
}

TEST_CASE("a label file beside a folder labels some of its images, by path, name or id") {
  const Tree tree({"photos/a.jpg", "photos/more/b.jpg", "photos/c.png"});
  const datasets::LabelOptions beside{.file = tree / "labels.csv"};
  for (const char* rows : {"a.jpg,x\nmore/b.jpg,y\n", "photos/a.jpg,x\nphotos/more/b.jpg,y\n",
                           "id,label\na,x\nb,y\n"}) {
    CAPTURE(rows);
    CHECK(tree.table(rows, beside, "photos") ==
          "photos/a.jpg=x photos/c.png photos/more/b.jpg=y | | ");
  }
  CHECK(tree.table("b.jpg,y\n", beside, "photos") == has("photos/more/b.jpg=y"));
  // Among paths, a name that is missing is not taken for another folder's file.
  CHECK(tree.table("a.jpg,x\nb.jpg,y\n", beside, "photos") == has("b.jpg | |", "1 missing file"));
  CHECK(tree.table("id,label\na,x\nb,y\n") == has("photos/a.jpg=x photos/more/b.jpg=y |", "c.png"));
  CHECK(Tree({"1/a.jpg", "2/a.jpg"}).table("a,x\n") == has("refused", "could be"));
}

TEST_CASE("a column is taken for the labels only where one reading is possible") {
  const Tree tree({"a.jpg", "b.jpg"});
  const std::string located = "path,species,x,y\na.jpg,cat,1,2\nb.jpg,dog,3,4\n";
  CHECK(tree.table(located) == has("refused", "'species'", "'y'", "--label-column"));
  CHECK(tree.table(located, {.label_column = "Species"}) == "a.jpg=cat b.jpg=dog | | ");
  CHECK(tree.table(located, {.label_column = "kind"}) == has("refused", "path, species, x, y"));
  CHECK(tree.table("path,class,target\na.jpg,x,1\nb.jpg,x,2\n") == has("refused", "'target'"));
  CHECK(tree.table("path,label,class_id\na.jpg,x,1\nb.jpg,y,2\n") == "a.jpg=x b.jpg=y | | ");
  CHECK(tree.table("path,category,label\na.jpg,z,x\nb.jpg,z,y\n") == "a.jpg=x b.jpg=y | | ");
  CHECK(tree.table("a.jpg,0\nb.jpg,0.0\n") == "a.jpg=0 b.jpg=0 | | ");
  CHECK(tree.table("# path label\na.jpg x\nb.jpg y\n") == "a.jpg=x b.jpg=y | | ");
  for (const char* rows : {"a.jpg,caf\xE9\n", "a.jpg,x\ncaf\xE9.jpg,x\n", "caf\xE9.jpg,x\n"})
    CHECK(tree.table(rows) == has("refused", "not UTF-8", "save it as"));
}

TEST_CASE("a column of splits is honoured or refused") {
  const Tree tree({"a.jpg", "b.jpg"});
  const auto with = [&](const std::string& name, const std::string& a, const std::string& b) {
    return tree.table("path,label," + name + "\na.jpg,x," + a + "\nb.jpg,x," + b + "\n");
  };
  for (const std::string& found :
       {with("is_valid", "False", "True"), with("is_training_img", "1", "0"),
        with("inTest", "no", "yes"), with("holdout", "0", "1"),
        with("Usage", "Training", "PublicTest")})
    CHECK(found == has("a.jpg=x | b.jpg=x | ", "is taken for the splits"));
  for (const std::string& found :
       {with("usage", "commercial", "editorial"), with("invalid", "0", "1")})
    CHECK(found == "a.jpg=x b.jpg=x | | ");
  CHECK(with("valid", "True", "True") == has("refused", "'valid' is mostly true"));
  CHECK(with("split", "val", "test") == has("refused", "none to train on"));
  const Tree both({"train/x/a.jpg", "train/y/a.jpg", "val/x/b.jpg", "test/x/c.jpg"});
  CHECK(both.found() == has("| test/x/c.jpg=x |"));
  CHECK(both.found("", datasets::Wanted::labelled, {.test_split = "val"}) ==
        has("| val/x/b.jpg=x |"));
}

TEST_CASE("CIFAR's binaries are read, with the fine labels of CIFAR-100") {
  const Tensor image = scene(1, 32, 32);
  const auto planes = image.to_vector<std::uint8_t>();
  const std::string pixels(planes.begin(), planes.end());
  const Tree ten({"cifar-10-batches-bin/readme.html"});
  const std::string folder = ten / "cifar-10-batches-bin/";
  for (const char batch : {'1', '2', '3', '4', '5'})
    write_file(folder + "data_batch_" + batch + ".bin", char(batch - '0') + pixels);
  write_file(folder + "test_batch.bin", "\x09" + pixels);
  write_file(folder + "batches.meta.txt", "airplane\r\nautomobile\r\n");
  const datasets::Collection data = datasets::discover(ten.path());
  CHECK(values(data.train.labels) == Values{1, 2, 3, 4, 5});
  CHECK(gap(data.test.images.pixels(), unsqueeze(image, 0)) == 0);
  CHECK(data.classes[1] == "automobile");
  write_file(folder + "test_batch.bin", pixels);
  CHECK(error_of<InputError>([&] { datasets::discover(folder); }) ==
        has("test_batch.bin", "3072 bytes"));

  const TemporaryFolder hundred;
  write_file(hundred / "train.bin", "\x13\x63" + pixels);
  CHECK(values(datasets::discover(hundred.path()).train.labels) == Values{99});
  CHECK(gap(datasets::discover(hundred.path()).train.images.pixels(), unsqueeze(image, 0)) == 0);
}

TEST_CASE("an array's channels may be first, last or absent, and its maximum 1 or 255") {
  const TemporaryFolder folder;
  const auto read = [&](const Tensor& array) {
    io::save_npy(folder / "x.npy", array);
    return datasets::discover(folder / "x.npy").train.images.pixels();
  };
  const Tensor images = stack({scene(0, 6, 5), scene(1, 6, 5)});
  const Tensor last = permute(images, {0, 2, 3, 1});
  const Tensor opaque = cat({last, full({2, 6, 5, 1}, 255, {DType::u8})}, 3);
  for (const Tensor& array : {images, last, opaque, last.to(DType::i64), last.to(DType::f32),
                              images.to(DType::f64) / 255})
    CHECK(gap(read(array), images) == 0);
  CHECK(gap(read(select(images, 1, 0)), slice(images, 1, 0, 1)) == 0);
  CHECK(error_of<InputError>([&] { read(images.to(DType::f32) * NAN); }) == has("x.npy", "nan"));
  CHECK(error_of<InputError>([&] { read(zeros({2, 3, 5, 3})); }) == has("first or last"));
  CHECK(error_of<InputError>([&] {
          read(zeros({28, 28, 500}));
        }) == has("500 images", "transpose"));
  CHECK(error_of<InputError>([&] { read(zeros({28, 28, 3, 500})); }) == has("500 images"));
  for (const std::int64_t bands : {2, 4, 13, 200}) {
    const Tensor cube = randint(0, 256, {2, bands, 8, 8}).to(DType::u8);
    CHECK(gap(read(cube), cube) == 0);
    CHECK(gap(read(permute(cube, {0, 2, 3, 1})), cube) == 0);
  }
  CHECK(max(read((last > 128).to(DType::u8))).item<int>() == 255);
  CHECK(error_of<InputError>([&] { read(zeros({2, 784})); }) == has("[2, 784]"));
}

}  // namespace weft::test
