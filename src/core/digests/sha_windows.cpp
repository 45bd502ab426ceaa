#include <windows.h>
// After windows.h, which it needs.
#include <bcrypt.h>

#include "core/base/fail.hpp"
#include "core/digests/in_pieces.hpp"
#include "core/digests/sha.hpp"

namespace tensorkeep {
namespace {

void check_digest(NTSTATUS status) {
  if (status < 0) {
    fail(ErrorCode::unavailable, "Windows cannot compute a hash: status {:#x}",
         static_cast<std::uint32_t>(status));
  }
}

class Digest {
 public:
  Digest(const wchar_t* name, std::size_t size) : size_(size) {
    void* made = nullptr;
    check_digest(::BCryptOpenAlgorithmProvider(&made, name, nullptr, 0));
    algorithm_.reset(made);
    check_digest(::BCryptCreateHash(algorithm_.get(), &made, nullptr, 0, nullptr, 0, 0));
    hash_.reset(made);
  }

  void add(std::span<const std::byte> bytes) {
    in_pieces(bytes, [&](const std::byte* data, std::uint32_t size) {
      auto* start = reinterpret_cast<UCHAR*>(const_cast<std::byte*>(data));
      check_digest(::BCryptHashData(hash_.get(), start, size, 0));
    });
  }

  std::string finish() {
    std::string digest(size_, '\0');
    check_digest(::BCryptFinishHash(hash_.get(), reinterpret_cast<UCHAR*>(digest.data()),
                                    static_cast<ULONG>(size_), 0));
    return digest;
  }

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  std::size_t size_;
  Handle algorithm_{nullptr, [](void* handle) { ::BCryptCloseAlgorithmProvider(handle, 0); }};
  Handle hash_{nullptr, [](void* handle) { ::BCryptDestroyHash(handle); }};
};

}  // namespace

struct Sha::State {
  Digest digest;
};

Sha::Sha(Kind kind)
    : state_(new State{kind == Kind::sha1 ? Digest(BCRYPT_SHA1_ALGORITHM, 20)
                                          : Digest(BCRYPT_SHA256_ALGORITHM, 32)}) {}

Sha::~Sha() = default;

void Sha::add(std::span<const std::byte> bytes) { state_->digest.add(bytes); }

std::string Sha::finish_raw() { return state_->digest.finish(); }

std::string md5_of(std::span<const std::byte> bytes) {
  Digest digest(BCRYPT_MD5_ALGORITHM, 16);
  digest.add(bytes);
  return digest.finish();
}

}  // namespace tensorkeep
