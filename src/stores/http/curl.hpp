#pragma once

#include <curl/curl.h>

namespace tensorkeep::remote {

// clang-format off
#define TENSORKEEP_CURL_FUNCTIONS(X) \
  X(global_init) X(getdate) X(slist_append) X(slist_free_all) \
  X(easy_init) X(easy_reset) X(easy_cleanup) X(easy_setopt) X(easy_getinfo) X(easy_strerror) \
  X(multi_init) X(multi_cleanup) X(multi_add_handle) X(multi_remove_handle) X(multi_perform) \
  X(multi_wait) X(multi_info_read)
// clang-format on

struct Curl {
#define TENSORKEEP_MEMBER(name) decltype(&::curl_##name) name = nullptr;
  TENSORKEEP_CURL_FUNCTIONS(TENSORKEEP_MEMBER)
#undef TENSORKEEP_MEMBER
};

/// The system's libcurl, which knows the system's certificates. It is loaded at the first call.
const Curl& curl();

/// A handle on loan from a pool, with the connections that it keeps open.
class Connection {
 public:
  Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  CURL* easy() const;
  CURLM* multi() const;

  struct Handles;

 private:
  Handles* handles_ = nullptr;
};

}  // namespace tensorkeep::remote
