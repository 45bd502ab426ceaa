#include "core/digests/sha.hpp"

// These calls link 25 kB of libcrypto, and their successors all of it.
#define OPENSSL_API_COMPAT 10101
#include <fmt/format.h>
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

std::string Sha::finish() {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  const bool is_short = state_->kind == Kind::sha1;
  if (is_short) {
    SHA1_Final(digest.data(), &state_->sha1);
  } else {
    SHA256_Final(digest.data(), &state_->sha256);
  }
  return fmt::format(
      "{:02x}",
      fmt::join(std::span(digest).first(is_short ? SHA_DIGEST_LENGTH : digest.size()), ""));
}

}  // namespace tensorkeep
