#include "training/report/template.h"

#include <fmt/format.h>

#include "io/text.h"

namespace weft::training {
namespace {

#include "training/report_files.h"

std::string render(std::string_view text, const PageData& data) {
  std::string html;
  for (std::size_t open = 0; (open = text.find("{{")) != std::string_view::npos;) {
    const std::string tag(text.substr(open + 2, text.find("}}", open) - open - 2));
    html += text.substr(0, open);
    text.remove_prefix(open + tag.size() + 4);
    const std::size_t start = tag.find(' ') + 1;  // after a keyword, or 0
    const std::size_t colon = std::min(tag.find(':'), tag.size());
    const std::string name = tag.substr(start, colon - start);
    if (tag.starts_with("include ")) {
      html += render_template(name, data);
    } else if (start == 0) {
      const PageData& value = name == "." ? data : data.at(name);
      html += value.is_string()
                  ? escaped(value.get<std::string>())
                  : fmt::format(fmt::runtime("{" + tag.substr(colon) + "}"), value.get<double>());
    } else {
      const std::string end = "{{end " + tag + "}}";
      const std::string_view body = text.substr(0, text.find(end));
      text = text.substr(body.size() + end.size());
      const PageData value = name == "." ? data : data.value(name, PageData());
      if (tag.starts_with("for ")) {
        for (const PageData& element : value) html += render(body, element);
      } else if (!value.empty()) {
        html += render(body, data);
      }
    }
  }
  return html.append(text);
}

}  // namespace

std::string render_template(const std::string& file, const PageData& data) {
  static const std::map<std::string, std::string_view> files{
      {"chart.html", chart_html},   {"evaluation.html", evaluation_html},
      {"head.html", head_html},     {"image.html", image_html},
      {"report.css", report_css},   {"report.html", report_html},
      {"scores.html", scores_html}, {"similar.html", similar_html}};
  return render(files.at(file), data);
}

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : io::printable(text)) {
    const bool is_markup = c == '<' || c == '>' || c == '&' || c == '"' || c == '\'';
    safe += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return safe;
}

}  // namespace weft::training
