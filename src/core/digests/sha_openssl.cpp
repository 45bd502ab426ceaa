// macOS has the same calls in CommonCrypto.
#ifdef __APPLE__
#define COMMON_DIGEST_FOR_OPENSSL
#include <CommonCrypto/CommonDigest.h>
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#else
// These calls link 25 kB of libcrypto, and their successors all of it.
#define OPENSSL_API_COMPAT 10101
#include <openssl/md5.h>
#include <openssl/sha.h>
#endif

#include <array>

#include "core/digests/in_pieces.hpp"
#include "core/digests/sha.hpp"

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
  in_pieces(bytes, [&](const std::byte* data, std::uint32_t size) {
    state_->kind == Kind::sha1 ? SHA1_Update(&state_->sha1, data, size)
                               : SHA256_Update(&state_->sha256, data, size);
  });
}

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

std::string md5_of(std::span<const std::byte> bytes) {
  MD5_CTX state;
  std::array<unsigned char, MD5_DIGEST_LENGTH> digest{};
  MD5_Init(&state);
  in_pieces(bytes,
            [&](const std::byte* data, std::uint32_t size) { MD5_Update(&state, data, size); });
  MD5_Final(digest.data(), &state);
  return {digest.begin(), digest.end()};
}

}  // namespace tensorkeep
