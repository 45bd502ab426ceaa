#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace tensorkeep {

class Sha {
 public:
  enum class Kind : std::uint8_t { sha1, sha256 };

  explicit Sha(Kind kind);
  Sha(const Sha&) = delete;
  Sha& operator=(const Sha&) = delete;
  ~Sha();

  void add(std::span<const std::byte> bytes);
  /// In lower-case hex. Nothing may be added afterwards.
  std::string finish();
  /// The same, as bytes.
  std::string finish_raw();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// As bytes.
std::string hmac_sha256(std::string key, std::string_view message);

/// As bytes. Only for servers that check it.
std::string md5_of(std::span<const std::byte> bytes);

/// In lower case.
std::string as_hex(std::string_view bytes);

}  // namespace tensorkeep
