#include "stores/http/exchange.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/environment.hpp"
#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "core/platform/numbers.hpp"
#include "core/platform/paths.hpp"
#include "stores/http/curl.hpp"
#include "stores/http/signature.hpp"
#include "tensorkeep/version.hpp"

namespace tensorkeep::remote {
namespace {

/// `when` is a number of seconds or a date. libcurl reads it by itself only from 7.66.
double seconds_until(const std::string& when) {
  if (when.find_first_not_of("0123456789") == std::string::npos)
    return std::strtod(when.c_str(), nullptr);
  return std::max(0.0, std::difftime(curl().getdate(when.c_str(), nullptr), std::time(nullptr)));
}

using Clock = std::chrono::steady_clock;

constexpr std::uint64_t max_listing_bytes = 100 * mib;
constexpr std::uint64_t max_error_bytes = 4 * mib;

[[noreturn]] void fail_with(CURLcode code) {
  const std::string cause = curl().easy_strerror(code);
  switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
      throw Transient("cannot reach the server or the proxy: " + cause, 0, true);
    case CURLE_PARTIAL_FILE:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_FAIL_REWIND:
      throw Transient("the connection broke: " + cause);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      fail(ErrorCode::unavailable,
           "the server's certificate is not trusted. If you trust its authority, name that one's "
           "certificate in SSL_CERT_FILE");
    case CURLE_URL_MALFORMAT:
      fail(ErrorCode::invalid_argument,
           "this is not a valid URL. Write a space as %20, and other such characters likewise");
    case CURLE_OUT_OF_MEMORY:
      throw std::bad_alloc();
    default:
      fail(ErrorCode::unavailable, "the request failed: {}. Check the URL", cause);
  }
}

class Exchange {
 public:
  Exchange(const std::string& url, const Request& request, const Credentials& credentials)
      : request_(request) {
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_PATH_AS_IS, 1L);
    // Streams of HTTP/2 would share the rate of one connection.
    set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    set(CURLOPT_BUFFERSIZE, static_cast<long>(256 * kib));
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_EXPECT_100_TIMEOUT_MS, 200L);
    set(CURLOPT_USERAGENT, (std::string("tensorkeep/") + version).c_str());
    set(CURLOPT_HEADERFUNCTION, &call<&Exchange::take_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &call<&Exchange::take_body>);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_TIMEOUT_MS, static_cast<long>(std::ceil(request.timeout_seconds * 1000)));
    if (request.skips_proxies) set(CURLOPT_PROXY, "");
    std::vector<std::string> headers = request.headers;
    if (request.method == "PUT" || request.method == "POST") {
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
      set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : as_text(request.body).data());
      const auto is_type = [](const std::string& line) {
        return line.starts_with("Content-Type:");
      };
      if (std::ranges::none_of(headers, is_type))
        headers.emplace_back("Content-Type: application/octet-stream");
    }
    if (request.method == "HEAD") set(CURLOPT_NOBODY, 1L);
    set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
    headers.emplace_back("Accept-Encoding: identity");
    headers.insert(headers.end(), credentials.headers.begin(), credentials.headers.end());
    for (const std::string& header : headers) add_header(header);
    if (!credentials.key_id.empty()) {
      for (const std::string& header :
           signing_headers(request.method, url, headers, request.body, credentials,
                           std::chrono::system_clock::now()))
        add_header(header);
    }
    set(CURLOPT_HTTPHEADER, headers_.get());
    trust_authorities(credentials.authorities);
  }

  Reply run() {
    const CURLcode code = perform();
    if (failure_) std::rethrow_exception(failure_);
    if (code != CURLE_OK) fail_with(code);
    begin_body();
    char* location = nullptr;
    curl().easy_getinfo(connection_.easy(), CURLINFO_REDIRECT_URL, &location);
    if (location != nullptr) reply_.location = location;
    reply_.retry_after_seconds = seconds_until(reply_.header("retry-after"));
    return std::move(reply_);
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    const CURLcode code = curl().easy_setopt(connection_.easy(), option, value);
    if (code != CURLE_OK) fail_with(code);
  }

  void add_header(const std::string& header) {
    if (header.find_first_of("\r\n") != std::string::npos)
      fail(ErrorCode::invalid_argument, "a token or a key has a line break in it. Set it again");
    curl_slist* longer = curl().slist_append(headers_.get(), header.c_str());
    if (longer == nullptr) throw std::bad_alloc();
    if (!headers_) headers_.reset(longer);
  }

  /// libcurl itself reads the variables for proxies, but none of these.
  void trust_authorities(const std::string& preferred) {
#ifdef _WIN32  // where not every libcurl asks the system by itself
    set(CURLOPT_SSL_OPTIONS, long{CURLSSLOPT_NATIVE_CA});
#endif
    for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
      const std::string file(environment_variable(variable));
      if (!file.empty()) set(CURLOPT_CAINFO, file.c_str());
    }
    if (!preferred.empty()) set(CURLOPT_CAINFO, preferred.c_str());
    const std::string folder(environment_variable("SSL_CERT_DIR"));
    // Windows's own TLS takes no such folder, and conda sets the variable all the same.
    if (!folder.empty() && !platform::has_windows_names) set(CURLOPT_CAPATH, folder.c_str());
  }

  CURLcode perform() {
    const double timeout = setting("TENSORKEEP_TIMEOUT", 30);
    CURLM* multi = connection_.multi();
    if (curl().multi_add_handle(multi, connection_.easy()) != CURLM_OK) throw std::bad_alloc();
    Clock::time_point polled = Clock::now();
    Clock::time_point moved = polled;
    for (std::uint64_t seen = 0;;) {
      int count = 0;
      if (curl().multi_perform(multi, &count) != CURLM_OK) return CURLE_FAILED_INIT;
      if (const CURLMsg* end = curl().multi_info_read(multi, &count)) return end->data.result;
      const Clock::time_point now = Clock::now();
      if (now - polled >= std::chrono::milliseconds(interruption_milliseconds)) {
        polled = now;
        InterruptionScope::poll();
        curl_off_t sent = 0;
        curl().easy_getinfo(connection_.easy(), CURLINFO_SIZE_UPLOAD_T, &sent);
        const std::uint64_t total = received_ + static_cast<std::uint64_t>(sent);
        if (std::exchange(seen, total) != total) moved = now;
        if (std::chrono::duration<double>(now - moved).count() > timeout)
          throw Transient(fmt::format("the server was silent for {} s", timeout));
      }
      curl().multi_wait(multi, nullptr, 0, interruption_milliseconds, nullptr);
    }
  }

  /// No exception may pass through libcurl.
  template <void (Exchange::*Take)(std::string_view)>
  static std::size_t call(char* data, std::size_t /*one*/, std::size_t size, void* context) {
    auto& self = *static_cast<Exchange*>(context);
    try {
      self.received_ += size;
      (self.*Take)({data, size});
      return size;
    } catch (...) {
      self.failure_ = std::current_exception();
      return size + 1;
    }
  }

  void take_header(std::string_view line) {
    if (received_ > max_error_bytes && !has_begun_)
      fail(ErrorCode::unavailable, "the server's headers have no end. Check the URL");
    if (has_begun_) return;
    if (line.starts_with("HTTP/")) reply_.headers.clear();  // of an interim reply
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    std::string& value = reply_.headers[lower_case(line.substr(0, colon))];
    value += (value.empty() ? "" : ", ") + std::string(trimmed(line.substr(colon + 1)));
  }

  void begin_body() {
    if (std::exchange(has_begun_, true)) return;
    curl().easy_getinfo(connection_.easy(), CURLINFO_RESPONSE_CODE, &reply_.status);
    if (!reply_.is_success()) return;
    if (const std::string coding = lower_case(reply_.header("content-encoding"));
        request_.method == "GET" && !coding.empty() && coding != "identity" &&
        coding != "aws-chunked") {
      fail(ErrorCode::unavailable,
           "the server sends it compressed as {}, so parts of it cannot be read. Turn that off, or "
           "download the file",
           quote(coding));
    }
    if (request_.receive) request_.receive(reply_, {});
  }

  void take_body(std::string_view piece) {
    begin_body();
    if (reply_.is_success() && request_.receive)
      return request_.receive(reply_, std::as_bytes(std::span(piece)));
    reply_.body += piece;
    if (reply_.body.size() > (reply_.is_success() ? max_listing_bytes : max_error_bytes))
      fail(ErrorCode::unavailable, "the server's reply of status {} has no end. Check the URL",
           reply_.status);
  }

  const Request& request_;
  std::unique_ptr<curl_slist, decltype(Curl::slist_free_all)> headers_{nullptr,
                                                                       curl().slist_free_all};
  Reply reply_;
  std::uint64_t received_ = 0;
  bool has_begun_ = false;
  std::exception_ptr failure_;
  /// Last, so that it lets go of the others before they end.
  Connection connection_;
};

}  // namespace

std::string Reply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

Reply exchange(const std::string& url, const Request& request, const Credentials& credentials) {
  return Exchange(url, request, credentials).run();
}

double setting(const char* variable, double absent) {
  const std::string_view text = trimmed(environment_variable(variable));
  if (text.empty()) return absent;
  double value = -1;
  if (platform::parse_double(text, value).ptr == text.end() && value >= 0) return value;
  fail(ErrorCode::invalid_argument, "{} must be a number, not {}", variable, quote(text));
}

}  // namespace tensorkeep::remote
