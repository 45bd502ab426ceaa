#pragma once

#include <filesystem>
#include <string>

#include "stores/http/service.hpp"
#include "stores/hub/address.hpp"

namespace tensorkeep::remote {

/// The Hub as a plain web server, with no token.
class HubWebService : public Service {
 protected:
  bool is_resolver(const std::string& url) const override;
  /// Waits for the end of a rate limit that any thread has run into.
  Reply ask(const std::string& url, const Request& request, const Credentials& sent) const override;
};

/// One repository, with the user's token. A target is a path on the endpoint.
class HubService final : public HubWebService {
 public:
  explicit HubService(const HubAddress& address);

  bool is_immutable() const override { return !is_bucket_; }
  /// Equal for services that get the same replies. It holds the token.
  std::string identity() const;

 private:
  std::string url_of(const std::string& target) const override { return endpoint_ + target; }
  Credentials credentials() const override;
  std::string describe(const Reply& reply, const Credentials& sent) const override;
  [[noreturn]] void fail_with(const Reply& reply, const Credentials& sent) const override;

  std::string repository_;
  bool is_bucket_;
  std::string endpoint_;
  std::string token_;
  /// If no variable has the token. It is read for each request, as `huggingface_hub` renews it.
  std::filesystem::path token_file_;
};

}  // namespace tensorkeep::remote
