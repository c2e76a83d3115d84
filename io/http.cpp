#include "io/http.h"

#include "optional_libraries.h"
#include "tensor/runtime/dynamic_library.h"

#if WEFT_HAS_CURL

#include <curl/curl.h>
#include <openssl/evp.h>

#include <array>
#include <span>

#include "io/files.h"
#include "io/text.h"
#include "tensor/on_exit.h"

namespace weft::io {
namespace {

struct LibCurl {
  LibCurl() { curl_global_init(CURL_GLOBAL_DEFAULT); }

  DynamicLibrary library{"libcurl.so.4"};
  WEFT_IMPORT(curl_global_init);
  WEFT_IMPORT(curl_easy_init);
  WEFT_IMPORT(curl_easy_cleanup);
  WEFT_IMPORT(curl_easy_setopt);
  WEFT_IMPORT(curl_easy_perform);
  WEFT_IMPORT(curl_easy_getinfo);
  WEFT_IMPORT(curl_easy_nextheader);
  WEFT_IMPORT(curl_easy_strerror);
};

struct LibCrypto {
  DynamicLibrary library{"libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION)};
  WEFT_IMPORT(EVP_MD_CTX_new);
  WEFT_IMPORT(EVP_MD_CTX_free);
  WEFT_IMPORT(EVP_get_digestbyname);
  WEFT_IMPORT(EVP_DigestInit);
  WEFT_IMPORT(EVP_DigestUpdate);
  WEFT_IMPORT(EVP_DigestFinal);
};

class Transfer {
 public:
  explicit Transfer(const HttpRequest& request) : request_(request) {
    if (!handle_) throw std::bad_alloc();
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "weft");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, 10L);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.timeout));
    set(CURLOPT_NOBODY, request.receive ? 0L : 1L);
    set(CURLOPT_WRITEFUNCTION, &on_bytes);
    set(CURLOPT_WRITEDATA, this);
    if (request.offset > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.offset).c_str());
    if (!request.bearer_token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
    }
    for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
      if (const char* file = std::getenv(name); file != nullptr && is_file(file))
        set(CURLOPT_CAINFO, file);
    }
  }

  HttpResponse perform() {
    const CURLcode result = curl_.curl_easy_perform(handle_.get());
    if (thrown_) std::rethrow_exception(thrown_);
    HttpResponse response{status()};
    for (curl_header* header = nullptr;
         (header = curl_.curl_easy_nextheader(handle_.get(), CURLH_HEADER, -1, header)) != nullptr;)
      response.headers.emplace(lowercase(header->name), header->value);
    if (const char* url = info<const char*>(CURLINFO_REDIRECT_URL)) response.redirect = url;
    if (result != CURLE_OK) response.failure = curl_.curl_easy_strerror(result);
    return response;
  }

 private:
  // The parentheses keep curl's macros of the same names from expanding.
  void set(CURLoption option, auto value) {
    (curl_.curl_easy_setopt)(handle_.get(), option, value);
  }
  template <class Value>
  Value info(CURLINFO what) const {
    Value value{};
    (curl_.curl_easy_getinfo)(handle_.get(), what, &value);
    return value;
  }
  int status() const { return static_cast<int>(info<long>(CURLINFO_RESPONSE_CODE)); }

  static std::size_t on_bytes(const char* bytes, std::size_t /*one*/, std::size_t count,
                              void* transfer) {
    auto& self = *static_cast<Transfer*>(transfer);
    try {
      if (self.status() / 100 == 2) self.request_.receive(self.status(), {bytes, count});
      return count;
    } catch (...) {
      self.thrown_ = std::current_exception();
      return 0;
    }
  }

  const HttpRequest& request_;
  const LibCurl& curl_ = loaded<LibCurl>();
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{curl_.curl_easy_init(), curl_.curl_easy_cleanup};
  std::exception_ptr thrown_;
};

}  // namespace

void load_download_libraries() {
  loaded<LibCurl>();
  loaded<LibCrypto>();
}

HttpResponse send(const HttpRequest& request) { return Transfer(request).perform(); }

std::string file_digest(const char* algorithm, std::string_view prefix,
                        const std::filesystem::path& path) {
  const auto& crypto = loaded<LibCrypto>();
  EVP_MD_CTX* state = crypto.EVP_MD_CTX_new();
  const OnExit cleanup([&] { crypto.EVP_MD_CTX_free(state); });
  if (state == nullptr || crypto.EVP_DigestInit(state, crypto.EVP_get_digestbyname(algorithm)) != 1)
    fail("OpenSSL cannot compute {}", algorithm);
  crypto.EVP_DigestUpdate(state, prefix.data(), prefix.size());
  for (InputFile file(path); file.remaining() > 0;) {
    const std::string piece = file.read(std::min<std::uint64_t>(file.remaining(), 1 << 16));
    crypto.EVP_DigestUpdate(state, piece.data(), piece.size());
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  crypto.EVP_DigestFinal(state, digest.data(), &size);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(size), ""));
}

}  // namespace weft::io

#else

namespace weft::io {

void load_download_libraries() { built_without("libcurl", "curl"); }
HttpResponse send(const HttpRequest& /*request*/) { built_without("libcurl", "curl"); }
std::string file_digest(const char* /*algorithm*/, std::string_view /*prefix*/,
                        const std::filesystem::path& /*path*/) {
  built_without("libcurl", "curl");
}

}  // namespace weft::io

#endif
