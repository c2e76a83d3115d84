#include "io/hub_client.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <thread>

#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::io {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

std::optional<std::int64_t> number_in(std::string_view text) {
  std::int64_t number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number >= 0 ? std::optional(number) : std::nullopt;
}

/// The hash in an ETag such as W/"41653022...", or nothing if it holds something else.
std::string hash_in(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return is_hash(etag, 40) || is_hash(etag, 64) ? etag : "";
}

std::int64_t bytes_in(const fs::path& path) {
  return is_file(path) ? static_cast<std::int64_t>(fs::file_size(path)) : 0;
}

bool has_checksum(const fs::path& path, const std::string& etag) {
  if (etag.size() == 64) return file_digest("SHA256", "", path) == etag;
  return file_digest("SHA1", fmt::format("blob {}{}", bytes_in(path), '\0'), path) == etag;
}

/// On standard error: a line that redraws itself on a terminal, or a line every ten seconds.
class DownloadProgress {
 public:
  DownloadProgress(std::string name, std::int64_t size) : name_(std::move(name)), size_(size) {}
  DownloadProgress(const DownloadProgress&) = delete;
  DownloadProgress& operator=(const DownloadProgress&) = delete;
  ~DownloadProgress() {
    if (is_terminal_ && next_ != Clock::time_point()) std::fputs("\n", stderr);
  }

  void show(std::int64_t done) {
    constexpr double megabyte = 1e6;
    if (static_cast<double>(size_) < megabyte || (Clock::now() < next_ && done < size_)) return;
    next_ = Clock::now() + (is_terminal_ ? 200ms : 10s);
    std::fprintf(stderr, "%sDownloading %s: %.1f of %.1f MB%s", is_terminal_ ? "\r" : "",
                 name_.c_str(), static_cast<double>(done) / megabyte,
                 static_cast<double>(size_) / megabyte, is_terminal_ ? "" : "\n");
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::string name_;
  std::int64_t size_;
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point next_;
};

}  // namespace

std::string variable_or(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? otherwise : value;
}

bool is_hash(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

HubClient::HubClient(std::string model)
    : model_(std::move(model)),
      endpoint_(variable_or("HF_ENDPOINT", "https://huggingface.co")),
      token_(variable_or("HF_TOKEN")) {
  load_download_libraries();
  if (!endpoint_.ends_with('/')) endpoint_ += '/';
  if (!endpoint_.starts_with("https://") && !endpoint_.starts_with("http://"))
    fail("HF_ENDPOINT must start with https:// or http://");
  origin_ = endpoint_.substr(0, endpoint_.find('/', endpoint_.find("//") + 2) + 1);
  host_ = origin_.substr(0, origin_.size() - 1);
  host_ = printable(host_.substr(host_.find_last_of("/@") + 1));

  token_.erase(token_.find_last_not_of(" \t\r\n") + 1);
  token_.erase(0, token_.find_first_not_of(" \t\r\n"));
  if (std::ranges::any_of(token_, [](unsigned char c) { return c <= ' ' || c > '~'; }))
    fail("HF_TOKEN has a character that no token has; set it again");
}

std::string HubClient::url_of(const std::string& revision, const std::string& name) const {
  return fmt::format("{}{}/resolve/{}/{}", endpoint_, model_, revision, name);
}

HttpResponse HubClient::follow(HttpRequest request,
                               const std::function<bool(const HttpResponse&)>& is_enough) const {
  constexpr int max_redirects = 10;
  request.timeout = static_cast<int>(std::clamp<std::int64_t>(
      number_in(variable_or("HF_HUB_DOWNLOAD_TIMEOUT")).value_or(request.timeout), 1, 3600));
  for (int redirects = 0; redirects <= max_redirects; ++redirects) {
    request.bearer_token = request.url.starts_with(origin_) ? token_ : "";
    HttpResponse response = send(request);
    if ((is_enough && is_enough(response)) || response.redirect.empty()) return response;
    request.url = response.redirect;
  }
  fail("{} redirects more than {} times", host_, max_redirects);
}

// No text of the server's is quoted, since it might repeat the token.
void HubClient::refuse(const HttpResponse& response) const {
  if (!response.failure.empty())
    fail("{} cannot be reached ({}); check the network and HF_ENDPOINT", host_, response.failure);
  const std::string code = response.header("x-error-code");
  const char* remedy = token_.empty() ? "set HF_TOKEN" : "check that HF_TOKEN is valid for it";
  if (code == "GatedRepo")
    fail("it is gated; accept its terms at {}/{}, and {}", host_, model_, remedy);
  if (code == "RevisionNotFound") fail("it has no such branch, tag or commit");
  if (response.status == 401 || response.status == 404)
    fail("it was not found on {} (HTTP {}); check its name or, if it is private or gated, {}",
         host_, response.status, remedy);
  if (response.status == 403)
    fail("{} denies access (HTTP 403); if it is private or gated, {}", host_, remedy);
  fail("{} answers with HTTP {}; try again later", host_, response.status);
}

// The hub describes a large file in the redirect to its storage, whose own ETag is another hash.
RemoteFile HubClient::find(const std::string& revision, const std::string& name) const {
  RemoteFile file{name, is_hash(revision, 40) ? revision : ""};
  const HttpResponse last = follow({url_of(revision, name)}, [&](const HttpResponse& response) {
    const std::string commit = response.header("x-repo-commit");
    if (file.commit.empty() && is_hash(commit, 40)) file.commit = commit;
    if (file.etag.empty()) file.etag = hash_in(response.header("x-linked-etag"));
    if (file.etag.empty()) file.etag = hash_in(response.header("etag"));
    if (!file.size) file.size = number_in(response.header("x-linked-size"));
    if (!file.size && response.status == 200)
      file.size = number_in(response.header("content-length"));
    return !file.commit.empty() && !file.etag.empty() && file.size;
  });
  const std::string code = last.header("x-error-code");
  if (last.status == 404 && !file.commit.empty() && (code.empty() || code == "EntryNotFound"))
    return {name, file.commit};
  if (!last.failure.empty() || last.status >= 400) refuse(last);
  if (file.commit.empty() || file.etag.empty())
    fail("{} gives no commit or checksum for {}, as a hub would; check HF_ENDPOINT", host_, name);
  return file;
}

HttpResponse HubClient::resume(const RemoteFile& file, const fs::path& path) const {
  const std::int64_t offset = bytes_in(path);
  std::int64_t done = offset;
  std::optional<OutputFile> out;
  DownloadProgress progress(model_ + "/" + file.name, file.size.value_or(0));
  const auto receive = [&](int status, std::string_view bytes) {
    if (!out) {
      done = status == 206 ? offset : 0;
      out.emplace(path, done);
    }
    done += std::ssize(bytes);
    if (file.size && done > *file.size)
      fail("{} is longer than the {} bytes that {} announced", file.name, *file.size, host_);
    out->write(bytes);
    progress.show(done);
  };
  return follow({.url = url_of(file.commit, file.name), .offset = offset, .receive = receive});
}

void HubClient::complete(const RemoteFile& file, const fs::path& path) const {
  constexpr int max_failures = 3;
  std::int64_t most = bytes_in(path);
  for (int failures = 0; bytes_in(path) != file.size;) {
    const HttpResponse response = resume(file, path);
    const bool has_ended = response.failure.empty() && response.status / 100 == 2;
    constexpr int range_not_satisfiable = 416;
    if ((has_ended && !file.size) || response.status == range_not_satisfiable) return;
    if (response.status / 100 == 4 && response.status != 429) refuse(response);
    failures = bytes_in(path) > most ? 0 : failures + 1;
    most = std::max(most, bytes_in(path));
    if (failures == max_failures) {
      if (response.status >= 400) refuse(response);
      fail("the connection was cut after {} bytes of {} ({}); try again to resume", bytes_in(path),
           file.name, has_ended ? "the response ended early" : response.failure);
    }
    std::this_thread::sleep_for(failures * 250ms);
  }
}

void HubClient::download(const RemoteFile& file, const fs::path& path) const {
  // The bytes of an earlier download may be the wrong ones, so that gets a second try.
  for (int tries = bytes_in(path) > 0 ? 2 : 1; tries > 0; --tries) {
    OutputFile(path, bytes_in(path)).write("");  // an empty file needs no request
    complete(file, path);
    if (has_checksum(path, file.etag)) return sync_to_disk(path);
    fs::remove(path);
  }
  fail("{} does not match its checksum, and was discarded; try again, or check any proxy or mirror",
       file.name);
}

}  // namespace weft::io
