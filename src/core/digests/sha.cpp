#include "core/digests/sha.hpp"

#include <fmt/format.h>

namespace tensorkeep {

std::string Sha::finish() { return as_hex(finish_raw()); }

// RFC 2104 over `Sha`, since libcrypto's own `HMAC` would link all of it.
std::string hmac_sha256(std::string key, std::string_view message) {
  constexpr std::size_t block_bytes = 64;
  const auto hash = [](std::string_view bytes) {
    Sha sha(Sha::Kind::sha256);
    sha.add(std::as_bytes(std::span(bytes)));
    return sha.finish_raw();
  };
  if (key.size() > block_bytes) key = hash(key);
  key.resize(block_bytes);
  const auto masked = [&](char mask) {
    std::string block = key;
    for (char& each : block) each = static_cast<char>(each ^ mask);
    return block;
  };
  return hash(masked(0x5c) + hash(masked(0x36).append(message)));
}

std::string as_hex(std::string_view bytes) {
  std::string hex;
  for (const char each : bytes) hex += fmt::format("{:02x}", static_cast<unsigned char>(each));
  return hex;
}

}  // namespace tensorkeep
