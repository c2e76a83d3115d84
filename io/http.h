// What a download needs: HTTP requests through libcurl, and digests through OpenSSL's libcrypto.
// Both are opened on first use.
#pragma once

#include <weft/tensor/api.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

namespace weft::io {

/// Throws an `InputError` that names the library that is missing, if one is.
WEFT_API void load_download_libraries();

struct HttpRequest {
  std::string url;
  std::string bearer_token = {};
  /// The transfer fails if it stalls for so many seconds.
  int timeout = 30;
  /// Asks for the body from this byte on. A server that ignores it answers with status 200.
  std::int64_t offset = 0;
  /// Takes the pieces of a successful response's body. Without it, this is a HEAD request.
  std::function<void(int status, std::string_view bytes)> receive = {};
};

struct HttpResponse {
  /// The value of a header, by its name in lower case. It is empty if there is none.
  std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }

  int status = 0;
  std::map<std::string, std::string> headers = {};
  std::string redirect = {};  ///< the absolute URL, if this is a redirect
  std::string failure = {};   ///< why the connection failed or was cut, if it was
};

/// Makes one request, and follows no redirect.
HttpResponse send(const HttpRequest& request);

/// The digest, in hexadecimal, of `prefix` and then a file's bytes. `algorithm` is OpenSSL's name.
std::string file_digest(const char* algorithm, std::string_view prefix,
                        const std::filesystem::path& path);

}  // namespace weft::io
