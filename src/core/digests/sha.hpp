#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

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

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorkeep
