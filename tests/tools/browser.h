#pragma once

#include "tests/tools/workspace.h"

namespace weft::test {

/// Ubuntu has Chromium only as a snap, which cannot read the tests' files.
inline doctest::skip needs_chromium() {
  return {std::system("command -v chromium | grep -qv /snap/") != 0};
}

/// Opens a page in Chromium, offline and 1200 pixels wide, and returns what the body of a
/// JavaScript function returns. That may use `page`, and `all(query)` for the elements that match.
inline Json seen_in(const Workspace& here, const std::string& page, const std::string& body) {
  write_file(here / "look.html", "<meta charset=utf-8><iframe src='" + page +
                                     R"js(' width=1200 height=800></iframe>
    <pre></pre><script>onload = () => {
      const page = frames[0].document, all = (query) => [...page.querySelectorAll(query)];
      const look = () => {)js" + body +
                                     R"js(};
      let seen;
      try { seen = look(); } catch (error) { seen = {error: error.stack}; }
      document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify(seen));
    }</script>)js");
  const std::string dom = here.succeeds(
                                  "HOME=$PWD timeout 120 chromium --headless --no-sandbox "
                                  "--disable-gpu --disable-background-networking --no-proxy-server "
                                  "--host-resolver-rules='MAP * ~NOTFOUND' "
                                  "--allow-file-access-from-files --dump-dom look.html")
                              .out;
  std::string text;
  for (std::size_t i = dom.find("<pre>") + 5; dom.at(i) != '<'; i += dom[i] == '%' ? 3 : 1)
    text +=
        dom[i] == '%' ? static_cast<char>(std::stoi(dom.substr(i + 1, 2), nullptr, 16)) : dom[i];
  Json seen = Json::parse(text);
  REQUIRE(seen.value("error", "") == std::string());
  return seen;
}

}  // namespace weft::test
