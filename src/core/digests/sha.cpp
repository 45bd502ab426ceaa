#include "core/digests/sha.hpp"

// These calls link 25 kB of libcrypto, and their successors all of it.
#define OPENSSL_API_COMPAT 10101
#include <fmt/format.h>
#include <openssl/md5.h>
#include <openssl/sha.h>

#include <array>

namespace tensorkeep {

struct Sha::State {
  Kind kind;
  SHA_CTX sha1;
  SHA256_CTX sha256;
};

Sha::Sha(Kind kind) : state_(std::make_unique<State>(State{kind})) {
  SHA1_Init(&state_->sha1);
  SHA256_Init(&state_->sha256);
}

Sha::~Sha() = default;

void Sha::add(std::span<const std::byte> bytes) {
  if (state_->kind == Kind::sha1) {
    SHA1_Update(&state_->sha1, bytes.data(), bytes.size());
  } else {
    SHA256_Update(&state_->sha256, bytes.data(), bytes.size());
  }
}

std::string Sha::finish() { return as_hex(finish_raw()); }

std::string Sha::finish_raw() {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  const bool is_short = state_->kind == Kind::sha1;
  if (is_short) {
    SHA1_Final(digest.data(), &state_->sha1);
  } else {
    SHA256_Final(digest.data(), &state_->sha256);
  }
  return {digest.begin(), is_short ? digest.begin() + SHA_DIGEST_LENGTH : digest.end()};
}

// RFC 2104 over libcrypto's SHA-256, since its own `HMAC` would link all of it.
std::string hmac_sha256(std::string key, std::string_view message) {
  const auto hash = [](std::string_view bytes) {
    Sha sha(Sha::Kind::sha256);
    sha.add(std::as_bytes(std::span(bytes)));
    return sha.finish_raw();
  };
  if (key.size() > SHA256_CBLOCK) key = hash(key);
  key.resize(SHA256_CBLOCK);
  const auto masked = [&](char mask) {
    std::string block = key;
    for (char& each : block) each = static_cast<char>(each ^ mask);
    return block;
  };
  return hash(masked(0x5c) + hash(masked(0x36).append(message)));
}

std::string md5_of(std::span<const std::byte> bytes) {
  MD5_CTX state;
  std::array<unsigned char, MD5_DIGEST_LENGTH> digest{};
  MD5_Init(&state);
  MD5_Update(&state, bytes.data(), bytes.size());
  MD5_Final(digest.data(), &state);
  return {digest.begin(), digest.end()};
}

std::string as_hex(std::string_view bytes) {
  std::string hex;
  for (const char each : bytes) hex += fmt::format("{:02x}", static_cast<unsigned char>(each));
  return hex;
}

}  // namespace tensorkeep
