#include "training/similar/outputs.h"

#include "io/csv.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"
#include "training/report/report.h"
#include "training/run/progress.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view nearest_header = "query,rank,path,similarity\n";
constexpr std::string_view groups_header = "group,path,similarity\n";

// These keep the page under about 10 MB.
constexpr std::size_t most_pictures = 400;
constexpr std::size_t most_in_a_set = 20;

fs::path page_beside(fs::path table) { return table.replace_extension(".html"); }

void write_rows(io::OutputFile& file, const std::vector<SimilarSet>& sets, bool has_queries) {
  std::string text(has_queries ? nearest_header : groups_header);
  for (std::size_t set = 0; set < sets.size(); ++set) {
    for (std::size_t rank = 1; const auto& [path, similarity] : sets[set].images) {
      const std::string start = has_queries
                                    ? fmt::format("{},{}", io::csv_cell(sets[set].query), rank++)
                                    : std::to_string(set + 1);
      text += fmt::format("{},{},{:.6f}\n", start, io::csv_cell(path), similarity);
      if (text.size() > 1 << 20) file.write(std::exchange(text, {}));
    }
  }
  file.write(text);
}

/// An image that can no longer be read has only its name.
PageData picture_of(const std::string& path, std::int64_t index,
                    const std::map<std::int64_t, std::string>& thumbnails) {
  PageData picture{{"description", io::excerpt(path)},
                   {"caption", io::excerpt(fs::path(path).filename().string())}};
  if (thumbnails.contains(index)) picture["png"] = thumbnails.at(index);
  return picture;
}

/// The pictures of the first queries.
PageData query_pictures(const std::vector<datasets::Images>& queries, std::size_t count) {
  PageData pictures = PageData::array();
  for (const datasets::Images& part : queries) {
    std::set<std::int64_t> shown;
    while (std::ssize(shown) < part.size() && pictures.size() + shown.size() < count)
      shown.insert(std::ssize(shown));
    if (shown.empty()) continue;
    const auto thumbnails = thumbnails_of(part, shown);
    for (const std::int64_t i : shown) pictures.push_back(picture_of(part.name(i), i, thumbnails));
  }
  return pictures;
}

PageData page_of(const std::string& data, const Findings& findings,
                 const std::vector<SimilarSet>& sets) {
  const bool has_queries = !findings.queries.empty();
  std::set<std::int64_t> shown;
  std::size_t count = 0;
  for (std::size_t pictures = 0; count < sets.size(); ++count) {
    const std::size_t size = std::min(sets[count].images.size(), most_in_a_set);
    pictures += size + (has_queries ? 1 : 0);
    if (pictures > most_pictures) break;
    for (std::size_t i = 0; i < size; ++i) shown.insert(findings.matches[count][i].row);
  }
  std::map<std::int64_t, std::string> thumbnails;
  if (!shown.empty()) thumbnails = thumbnails_of(findings.images, shown);
  const PageData queries = query_pictures(findings.queries, count);

  PageData page{{"title", (has_queries ? "Nearest images in " : "Near-duplicates in ") + data},
                {"notes", findings.notes}};
  page["notes"].push_back(fmt::format(
      "The numbers are cosine similarities to the first picture. Point at one for its path.{}",
      count < sets.size()
          ? fmt::format(" This page shows the first {} of {} {}; the CSV file has all.", count,
                        sets.size(), has_queries ? "queries" : "groups")
          : ""));
  for (std::size_t set = 0; set < count; ++set) {
    const std::vector<SimilarImage>& images = sets[set].images;
    PageData pictures = has_queries ? PageData::array({queries[set]}) : PageData::array();
    for (std::size_t i = 0; i < std::min(images.size(), most_in_a_set); ++i) {
      pictures.push_back(picture_of(images[i].path, findings.matches[set][i].row, thumbnails));
      if (pictures.size() > 1) pictures.back()["cosine"] = images[i].similarity;
    }
    std::string heading =
        has_queries ? io::excerpt(sets[set].query) : fmt::format("Group {}", set + 1);
    if (images.size() > most_in_a_set)
      heading += fmt::format(": the first {} of {} images", most_in_a_set, images.size());
    page["sets"].push_back({{"heading", heading}, {"pictures", pictures}});
  }
  return page;
}

}  // namespace

std::vector<SimilarSet> named_sets(const Findings& findings) {
  std::vector<SimilarSet> sets(findings.matches.size());
  for (std::size_t set = 0; const datasets::Images& part : findings.queries) {
    for (std::int64_t i = 0; i < part.size(); ++i) sets[set++].query = part.name(i);
  }
  for (std::size_t set = 0; set < sets.size(); ++set) {
    for (const auto& [row, similarity] : findings.matches[set])
      sets[set].images.push_back({findings.images.name(row), similarity});
  }
  return sets;
}

void check_outputs(const SimilarOptions& options) {
  const fs::path& table = options.out;
  if (table.extension() != ".csv")
    fail<InputError>("--out is '{}'; give a file whose name ends in .csv",
                     io::printable(table.string()));
  std::vector<fs::path> inputs{options.data, options.weights};
  inputs.insert(inputs.end(), options.to.begin(), options.to.end());
  const std::string start = io::first_bytes(table, nearest_header.size());
  const std::string kind = "an earlier output of `weft similar`";
  io::check_output(
      {"--out", table, kind, start == nearest_header || start.starts_with(groups_header)}, inputs);
  const fs::path page = page_beside(table);
  io::check_output({"--out", page, kind, io::has_signature(page, R"(content="weft similar")")},
                   inputs);
  io::check_writable("--out", table);
}

void write_outputs(const SimilarOptions& options, const Findings& findings,
                   const std::vector<SimilarSet>& sets) {
  std::error_code ignored;  // creating the file reports it
  fs::create_directories(options.out.parent_path(), ignored);
  io::AtomicFile table(options.out);  // so that a full disk leaves no new page beside old rows
  write_rows(table, sets, !findings.queries.empty());
  const fs::path page = page_beside(options.out);
  io::write_atomically(page,
                       render_template("similar.html", page_of(options.data, findings, sets)));
  table.commit();
  put(stdout, "The results are in {}, and their pictures in {}\n",
      io::printable(options.out.string()), io::printable(page.string()));
}

void print_sets(const std::vector<SimilarSet>& sets) {
  constexpr std::size_t most_sets = 5;
  constexpr std::size_t most_images = 10;
  for (std::size_t set = 0; set < std::min(sets.size(), most_sets); ++set) {
    const auto& [query, images] = sets[set];
    put(stdout, "\n{}\n",
        query.empty() ? fmt::format("Group {}", set + 1) : "Nearest to " + io::printable(query));
    for (std::size_t i = 0; i < std::min(images.size(), most_images); ++i)
      put(stdout, "{:>8.4f}  {}\n", images[i].similarity, io::printable(images[i].path));
    if (images.size() > most_images) put(stdout, "  and {} more\n", images.size() - most_images);
  }
  if (sets.size() > most_sets)
    put(stdout, "\nThese are the first {} of {}.", most_sets, sets.size());
  put(stdout, "\n");
}

}  // namespace weft::training
