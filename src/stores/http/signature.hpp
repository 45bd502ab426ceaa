#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "stores/http/exchange.hpp"

namespace tensorkeep::remote {

/// The headers that sign a request with AWS's Signature Version 4, `Host` among them. `headers`
/// are those that the request has already, each as "Name: value". For S3, the body is not signed.
///
/// libcurl can sign too, but its releases disagree on how a path and a query are encoded.
std::vector<std::string> signing_headers(std::string_view method, std::string_view url,
                                         const std::vector<std::string>& headers,
                                         std::span<const std::byte> body,
                                         const Credentials& credentials,
                                         std::chrono::system_clock::time_point now);

}  // namespace tensorkeep::remote
