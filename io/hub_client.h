// The files of one model on a Hugging Face hub. An error gives only the cause, and leaves it to the
// caller to name the model.
#pragma once

#include <optional>

#include "io/http.h"

namespace weft::io {

/// An environment variable, or `otherwise` if that is unset or empty.
std::string variable_or(const char* name, const std::string& otherwise = "");

/// Whether the text is so many hexadecimal digits, in lower case.
bool is_hash(std::string_view text, std::size_t digits);

/// What the hub says of a file. The hashes have been checked to be hashes.
struct RemoteFile {
  std::string name;
  std::string commit = {};
  /// The SHA-256 of a large file, or git's SHA-1 of a small one. It is empty if there is no file.
  std::string etag = {};
  std::optional<std::int64_t> size = {};
};

class HubClient {
 public:
  /// `model` is OWNER/NAME. The endpoint and the token come from the environment.
  explicit HubClient(std::string model);

  /// `revision` is a branch, a tag or a commit.
  RemoteFile find(const std::string& revision, const std::string& name) const;
  /// Completes the file at `path`, whose first bytes may be there, and verifies its checksum.
  void download(const RemoteFile& file, const std::filesystem::path& path) const;

 private:
  /// Follows redirects, until `is_enough` says that a response needs no more.
  HttpResponse follow(HttpRequest request,
                      const std::function<bool(const HttpResponse&)>& is_enough = {}) const;
  /// Appends to `path` what one request brings.
  HttpResponse resume(const RemoteFile& file, const std::filesystem::path& path) const;
  /// Resumes until the file is complete, or several requests in a row bring nothing.
  void complete(const RemoteFile& file, const std::filesystem::path& path) const;
  [[noreturn]] void refuse(const HttpResponse& response) const;
  std::string url_of(const std::string& revision, const std::string& name) const;

  std::string model_;
  std::string endpoint_;
  std::string origin_;  // the endpoint up to the end of its port, with a '/'
  std::string host_;    // for messages, so without any password
  std::string token_;
};

}  // namespace weft::io
