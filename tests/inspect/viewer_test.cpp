// The page that steps through backward, in Chromium.
#include "tests/tools/browser.h"

namespace weft::test {
namespace {

const std::string controls = R"js(
  const press = (key, times = 1) => {
    while (times--) page.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
  };
  const texts = (query) => all(query).map((element) => element.textContent);)js";

}  // namespace

TEST_CASE("stepping shows the engine's values, forwards and back" * needs_chromium()) {
  const Workspace here;
  inspect::Recorder recorder;
  const Tensor x = variable(full({}, 2, {.dtype = DType::f64}));
  const Tensor u = x * x;
  recorder.name(x, "x");
  recorder.name(u, "u");
  backward(u * u + u);
  recorder.finish().save(here / "tape.html");

  const Json seen = seen_in(here, "tape.html", controls + R"js(
    const now = () => ({gradients: texts(".row .gradient"), runs: texts(".row.now .what"),
      rule: texts(".rule div"), sums: texts(".sum code"), shared: all(".buffer.shared").length,
      freed: texts(".saves.freed").filter(Boolean), memory: texts(".memory span.saved")[0]});
    const seen = {start: now()};
    press("ArrowRight", 2); seen.add = now();
    press("ArrowRight"); seen.square = now();
    press("End"); seen.end = now();
    press("ArrowLeft", 3); seen.back = now();
    all("#first")[0].click(); seen.home = now();
    all(".row")[2].click(); seen.clicked = now();
    return seen;)js");
  CHECK(seen["start"]["gradients"] == Json{"", "", "", ""});
  CHECK(seen["add"]["runs"] == Json{"#4 add(#3, u)"});
  CHECK(seen["add"]["gradients"] == Json{"", "1 + …", "1", "1"});
  CHECK(seen["add"]["shared"] == 3);
  CHECK(seen["add"]["memory"] == "8 B saved");
  CHECK(seen["square"]["rule"] == Json::array({"da = g·b", "db = g·a"}));
  CHECK(seen["square"]["sums"] == Json{"1", "5", "5", "9"});
  CHECK(seen["square"]["shared"] == 0);
  CHECK(seen["end"]["gradients"] == Json{"36", "9", "1", "1"});
  CHECK(seen["back"] == seen["add"]);
  CHECK(seen["home"] == seen["start"]);
  CHECK(seen["clicked"] == seen["add"]);
}

TEST_CASE("names with <, & and quotes stay text" * needs_chromium()) {
  const Workspace here;
  const std::string name = "</script><img src=x onerror=alert(1)><!--\"'&amp;\\";
  inspect::Recorder recorder;
  const Tensor x = variable(ones({}));
  recorder.name(x, name);
  backward(custom_op(
      name, {x}, [](const auto& in) { return in[0] + 1; },
      [](const auto&, const Tensor&, const Tensor& g) { return std::vector{g}; }));
  recorder.finish().save(here / "tape.html");
  const Json seen = seen_in(here, "tape.html", controls + R"js(
    press("ArrowRight", 2);
    return {rows: texts(".what"), heading: texts("h3")[0], scripts: all("script").length,
            active: all("img, link, [onerror], [href], [src]").length};)js");
  CHECK(seen["rows"][0] == "#1 " + name + " = variable");
  CHECK(seen["heading"] == "#2 = " + name + "(" + name + ")");
  CHECK(seen["scripts"] == 2);
  CHECK(seen["active"] == 0);
}

TEST_CASE("ranks' tapes of different lengths line up at their collectives" * needs_chromium()) {
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor w = variable(ones({}));
    dist::replicate({w}, world);
    inspect::Recorder recorder(world);
    const Tensor s = dist::all_reduce(world.rank() == 0 ? w * 1 : w * 2 + w, world);
    backward(world.rank() == 0 ? square(s) / 4 : square(s / 2) + 0 * s);
    const inspect::Tape tape = recorder.finish();
    if (world.rank() > 0) return;
    const Workspace here;
    tape.save(here / "tape.html");
    const Json seen = seen_in(here, "tape.html", controls + R"js(
      const tops = (n) => all(`.rank:nth-child(${n}) .collective`).map((row) => row.offsetTop);
      const seen = {tops: [tops(1), tops(2)], headings: []};
      for (let i = 0; i < 20 && !all(".collective.now").length; ++i, press("ArrowRight"))
        seen.headings.push(texts("h3")[0]);
      seen.together = all(".collective.now").length;
      seen.contributions = texts(".contribution code");
      press("End");
      seen.results = texts(".contribution code");
      return seen;)js");
    CHECK(seen["tops"][0].size() == 2);  // the all-reduce and the bucket
    CHECK(seen["tops"][0] == seen["tops"][1]);
    CHECK(seen["headings"].back() == "It waits for the other ranks");
    CHECK(seen["together"] == 2);
    CHECK(seen["contributions"] == Json::array({"2", "2"}));
    CHECK(seen["results"] == Json::array({"8", "8"}));
  });
}

TEST_CASE("the page marks global tensors, and lists the implicit gathers" * needs_chromium()) {
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor w = variable(ones({}));
    inspect::Recorder recorder(world);
    const int line = __LINE__ + 1;
    backward(sum(cumsum(w * dist::distribute(ones({3}), world), 0)));
    const inspect::Tape tape = recorder.finish();
    if (world.rank() > 0) return;
    const Workspace here;
    tape.save(here / "tape.html");
    const Json seen = seen_in(here, "tape.html", controls + R"js(
      return {gathers: texts(".contribution"), global: all(".badge.global").length,
              rows: texts(".row").join()};)js");
    CHECK(seen["gathers"][0] ==
          "An implicit gather of f32 [3] at viewer_test.cpp:" + std::to_string(line));
    CHECK(seen["global"] == 4);  // the product and the sums, on each rank
    CHECK(seen["rows"].get<std::string>() == has("f32 [1] of global [3]", "implicit gather(#2)"));
  });
}

TEST_CASE("a ResNet-18 opens folded, unfolds, and frees its memory" * needs_chromium()) {
  const Workspace here;
  nn::ResNet model = nn::resnet18();
  inspect::Recorder recorder;
  backward(sum(model(randn({2, 3, 64, 64}))));
  recorder.finish().save(here / "tape.html");
  const Json seen = seen_in(here, "tape.html", controls + R"js(
    const seen = {rows: all(".row").length, calls: texts(".call .what").join("\n"),
      cut: all(".what").filter((what) => what.scrollWidth > what.clientWidth).length,
      memory: texts(".memory span.saved")};
    all(".row.call").at(-2).click(); seen.clicked = all(".row").length;
    press("+", 9); seen.convolutions = texts(".what").filter((text) => text.includes("conv2d(")).length;
    press("-", 9); seen.folded = all(".row").length;
    press("End"); seen.memory.push(...texts(".memory span.saved"));
    return seen;)js");
  CHECK(seen["rows"] <= 100);
  CHECK(seen["calls"].get<std::string>() == has("layer4.1"));
  CHECK(seen["cut"] == 0);
  CHECK(seen["clicked"] > seen["rows"]);
  CHECK(seen["convolutions"] == 20);
  CHECK(seen["folded"] == 2);
  CHECK(seen["memory"][0].get<std::string>() == has("MiB"));
  CHECK(seen["memory"][1] == "96.0 KiB saved");  // the images, which the caller still held
}

}  // namespace weft::test
