// The page that steps through backward: viewer/'s files, around the transcript.
#include "inspect/transcript.h"
#include "tensor/fail.h"

namespace weft::inspect {
namespace {

#include "inspect/viewer.h"

/// Within a script element, only a `<` can end the text.
std::string inert(std::string_view json) {
  std::string safe;
  for (const char c : json) c == '<' ? safe += "\\u003c" : safe += c;
  return safe;
}

}  // namespace

std::string Tape::html(FoldOptions options) const {
  const Transcript& transcript = *transcript_;
  return fmt::format(
      "{}<style>\n{}</style>\n"
      "<script id=\"transcript\" type=\"application/json\">"
      "{{\"title\":{},\"shows_lines\":{},\"depth\":{},\"lanes\":{}}}</script>\n"
      "<script>\n{}{}{}{}</script>\n",
      page_html, page_css, inert(json_of(transcript.title)), transcript.shows_lines,
      depth_of(transcript, options), inert(json_of(transcript.lanes)), replay_js, lanes_js,
      story_js, page_js);
}

}  // namespace weft::inspect
