#include "stores/http/curl.hpp"

#include <array>
#include <atomic>
#include <memory>

#include "core/base/fail.hpp"
#include "core/platform/libraries.hpp"
#include "core/platform/process.hpp"

namespace tensorkeep::remote {

struct Connection::Handles {
  std::unique_ptr<CURLM, decltype(Curl::multi_cleanup)> multi{curl().multi_init(),
                                                              curl().multi_cleanup};
  std::unique_ptr<CURL, decltype(Curl::easy_cleanup)> easy{curl().easy_init(), curl().easy_cleanup};
  std::int64_t process = platform::process_id();
};

namespace {

// No lock guards it, so `fork` cannot strand one.
std::array<std::atomic<Connection::Handles*>, 64> idle;

Curl load() {
  void* library = nullptr;
  for (const char* name : platform::curl_libraries) {
    if (library == nullptr) library = platform::load_library(name);
  }
  if (library == nullptr)
    fail(ErrorCode::unavailable, "URLs need libcurl. {}", platform::how_to_get_curl);
  Curl table;
#define TENSORKEEP_BIND(name)                                                                \
  table.name =                                                                               \
      reinterpret_cast<decltype(table.name)>(platform::find_symbol(library, "curl_" #name)); \
  if (table.name == nullptr) fail(ErrorCode::unavailable, "libcurl is too old. Upgrade it");
  TENSORKEEP_CURL_FUNCTIONS(TENSORKEEP_BIND)
#undef TENSORKEEP_BIND
  if (table.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
    fail(ErrorCode::unavailable, "libcurl cannot start. Reinstall it");
  return table;
}

}  // namespace

const Curl& curl() {
  static const Curl table = load();
  return table;
}

Connection::Connection() {
  for (auto& slot : idle) {
    handles_ = slot.exchange(nullptr);
    // A parent's handle is left as it is: closing it would end the parent's TLS sessions.
    if (handles_ != nullptr && handles_->process == platform::process_id()) return;
  }
  auto made = std::make_unique<Handles>();
  if (!made->multi || !made->easy) throw std::bad_alloc();
  handles_ = made.release();
}

Connection::~Connection() {
  curl().multi_remove_handle(multi(), easy());
  curl().easy_reset(easy());
  for (auto& slot : idle) {
    if (Handles* none = nullptr; slot.compare_exchange_strong(none, handles_)) return;
  }
  delete handles_;
}

CURL* Connection::easy() const { return handles_->easy.get(); }
CURLM* Connection::multi() const { return handles_->multi.get(); }

}  // namespace tensorkeep::remote
